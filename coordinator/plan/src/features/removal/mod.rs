//! Removing a member, and keeping one.

mod approval;
mod check;
pub(crate) mod findings;
mod proposals;
mod requests;
mod words;

pub use check::check_removal;
pub(crate) use proposals::propose;
pub(crate) use requests::{keep, remove};
