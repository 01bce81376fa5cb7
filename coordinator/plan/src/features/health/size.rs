//! How many voters the cluster is meant to have.
//!
//! Some people want only one or two voters, so no size is expected of a cluster that has never had more. A cluster that
//! has had three is expected to keep three, since with fewer it cannot survive a failure. A higher count is not
//! remembered, because replacing machines passes through four, five or six voters on the way back to three.

use crate::model::{ClusterRecord, Mode, Records, View};

/// The fewest voters that keep their quorum when one fails.
const TOLERANT: usize = 3;

/// Updates `had_three_voters`. Call it while the record still lists the voters of the last plan.
pub(crate) fn track(view: &View, record: &mut ClusterRecord) {
    let is_in_lease = view.policy.mode == Mode::Observe && view.world.lease_had_three_voters;
    let had_enough = record.had_three_voters || is_in_lease || record.voters.len() >= TOLERANT;
    // Clear the flag in the record, because `status --direct` reads the record and does not know `--expected-voters`.
    let is_meant_to_be_small = view.policy.expected_voters.is_some_and(|expected| expected < TOLERANT);
    record.had_three_voters = view.cluster.voters().count() >= TOLERANT || (had_enough && !is_meant_to_be_small);
}

pub(crate) fn expected(view: &View, records: &Records) -> Option<usize> {
    view.policy.expected_voters.or(records.cluster.had_three_voters.then_some(TOLERANT))
}
