//! The state of the cluster as a whole: its quorum, its alarms, its size, and whatever else answers at its addresses.

pub(crate) mod findings;
pub(crate) mod size;
