//! Where holds, findings, refusals and actions become words and commands. Nothing branches on what is written here.

mod actions;
mod drains;
mod fence;
mod finding_remedies;
mod findings;
mod holds;
mod learners;
mod refusals;
mod remedy;
mod space;
mod who;

pub use actions::{Event, Severity};
pub use remedy::{Command, Remedy};
