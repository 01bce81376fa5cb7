//! Which voters a drain may count on, and keeping the guard in step with that.

mod margin;
mod upkeep;

pub use margin::{Absence, Absentee};
pub(crate) use margin::{Margin, drained};
pub(crate) use upkeep::{actions, record};
