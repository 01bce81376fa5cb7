//! Whether the records show that etcd has been restored since they were written.

use muster_common::names::MemberId;

use crate::model::View;

/// More entries than etcd commits while one probe is under way.
const FAR_BEHIND: u64 = 100_000;

/// When in doubt, this says yes. A false alarm costs one approval, but after a missed restore muster could remove the
/// only member that is left.
pub(crate) fn looks_restored(view: &View) -> bool {
    let (recorded, voters) = (&view.stored.cluster, view.cluster.voter_ids());
    // `--force-new-cluster` keeps the IDs, so its only sign is that all the other voters vanish at once, unasked.
    // Losing a single voter is no sign, since any tool can remove one. It does count if the survivor's own removal has
    // an intent, because that removal could be carried on. Without an intent, removing the last voter is refused
    // anyway.
    let lost: Vec<MemberId> = recorded.voters.iter().copied().filter(|id| !view.members().contains_key(id)).collect();
    let survivors: Vec<MemberId> = recorded.voters.intersection(&voters).copied().collect();
    let was_to_go = |id: &MemberId| recorded.ledger.is_leaving(*id) && recorded.ledger.has_intent(*id);
    let is_telling = lost.len() > 1 || survivors.iter().any(was_to_go);
    let lost_the_rest = survivors.len() <= 1 && is_telling && !lost.iter().all(was_to_go);
    // Restoring a snapshot can keep every ID and the revision, but it restarts the raft index. That shows the restore
    // even to a replica that was not running at the time.
    let log_began_again = view
        .raft_index()
        .is_some_and(|now| now < recorded.raft_index / 2 || now.saturating_add(FAR_BEHIND) < recorded.raft_index);
    // Treat a lost cluster record as a restore. It held the approval holds, and deleting it must not let the held
    // removals go ahead.
    let cluster_record_is_lost =
        recorded.cluster_id.is_none() && !view.stored.nodes.is_empty() && view.can_read_records();
    view.is_new_cluster() || lost_the_rest || log_began_again || cluster_record_is_lost || view.is_rewound()
}
