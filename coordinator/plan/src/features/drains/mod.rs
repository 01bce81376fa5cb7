//! The drain guard: which voters a drain may count on, and keeping the guard's Pods and budget in step with that.

mod check;
pub(crate) mod findings;
mod margin;
mod upkeep;
mod words;

pub use check::check_stop;
pub(crate) use margin::Margin;
pub use margin::spare_voters;
pub(crate) use upkeep::{actions, record};
