//! Keeps the voters on record, in order to notice a restore, a cluster that is shrinking, and a vote that is lost.

use std::{collections::BTreeSet, time::Duration};

use muster_common::names::MemberId;

use crate::{
    action::Notice,
    change::Epoch,
    policy::Mode,
    records::Records,
    view::{Draft, View},
};

/// A loop of deletions that takes less than this is judged as one batch.
const PEAK_LASTS: Duration = Duration::from_mins(10);
/// More entries than etcd commits while one probe is under way.
const FAR_BEHIND: u64 = 100_000;

pub(crate) fn track(view: &View, draft: &mut Draft) {
    let voters = voters(view);
    if looks_restored(view) {
        begin_epoch(view, draft);
    }
    let cluster = &mut draft.records.cluster;
    // Dropped as they expire, since to a new leader whatever is on record is recent.
    cluster.peaks.retain(|&voters, &mut unix| is_recent(view, voters, unix));
    if voters.len() < cluster.voters.len() {
        cluster.peaks.insert(cluster.voters.len(), view.now.unix);
    }
    let is_learner = |id: &MemberId| view.members().get(id).is_some_and(|member| member.learner);
    cluster.demoted = cluster.demoted.union(&cluster.voters).copied().filter(is_learner).collect();
    cluster.spared.retain(is_learner);
    cluster.cluster_id = Some(view.cluster.id);
    cluster.voters = voters;
    if let Some(period) = view.world.enforce_period.as_ref().filter(|_| view.policy.mode == Mode::Enforce) {
        cluster.enforce_period = Some(period.name.clone());
    }
}

/// The highest voter count of the last 10 minutes.
pub(crate) fn peak(view: &View, records: &Records) -> usize {
    let past = records.cluster.peaks.iter().filter(|&(&voters, &unix)| is_recent(view, voters, unix));
    past.map(|(&voters, _)| voters).fold(view.cluster.voters().count(), usize::max)
}

/// Whether the records were written in a cluster with another ID.
pub(crate) fn is_new_cluster(view: &View) -> bool {
    view.stored.cluster.cluster_id.is_some_and(|id| id != view.cluster.id)
}

/// A false alarm costs an approval, and a missed restore can cost the only member that is left.
pub(crate) fn looks_restored(view: &View) -> bool {
    let (recorded, voters) = (&view.stored.cluster, &voters(view));
    // `--force-new-cluster` keeps the IDs. It shows only as all the others going at once, unasked.
    // One voter going shows nothing, since any tool does that. Whatever was asked of the last voter is refused anyway,
    // unless it has an intent.
    let lost: Vec<MemberId> = recorded.voters.iter().copied().filter(|id| !view.members().contains_key(id)).collect();
    let survivors: Vec<MemberId> = recorded.voters.intersection(voters).copied().collect();
    let was_to_go = |id: &MemberId| recorded.ledger.is_leaving(*id) && recorded.ledger.has_intent(*id);
    let is_telling = lost.len() > 1 || survivors.iter().any(was_to_go);
    let lost_the_rest = survivors.len() <= 1 && is_telling && !lost.iter().all(was_to_go);
    // A snapshot's restore keeps every ID and may keep the revision, and this shows it to a replica that was not there.
    let log_began_again = view
        .raft_index()
        .is_some_and(|now| now < recorded.raft_index / 2 || now.saturating_add(FAR_BEHIND) < recorded.raft_index);
    // The holds were in that record, so deleting it must not let their removals go ahead.
    let cluster_record_is_lost =
        recorded.cluster_id.is_none() && !view.stored.nodes.is_empty() && view.can_read_records();
    is_new_cluster(view) || lost_the_rest || log_began_again || cluster_record_is_lost || view.is_rewound()
}

fn begin_epoch(view: &View, draft: &mut Draft) {
    // The Nodes' records may have outlived the cluster's, and the new epoch must be later than all of them.
    let latest = view.stored.nodes.values().map(|record| record.epoch).fold(view.stored.cluster.epoch, Epoch::max);
    draft.records.cluster.epoch = Epoch(latest.0.saturating_add(1));
    draft.notices.push(Notice::Restored);
    // An annotation has no stamp, so those that are there now are taken to be from before.
    for (uid, record) in &view.stored.nodes {
        // A request whose member has gone is fulfilled, and its author awaits `removed-node-name`.
        let is_fulfilled = record.binding.as_ref().is_some_and(|binding| view.has_left(binding));
        if !is_fulfilled {
            draft.void_annotation(view, uid);
        }
    }
}

fn voters(view: &View) -> BTreeSet<MemberId> {
    view.cluster.voters().map(|voter| voter.id).collect()
}

fn is_recent(view: &View, voters: usize, unix: u64) -> bool {
    view.store.ages.of_peak(voters, unix, view.now.time) < PEAK_LASTS
}
