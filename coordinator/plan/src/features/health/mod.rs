//! The state of the cluster as a whole: its quorum, its size, its members' vitals, and whatever else answers at its addresses.

pub(crate) mod findings;
pub(crate) mod size;
pub(crate) mod vitals;
