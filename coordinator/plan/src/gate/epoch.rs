//! Records the voters, in order to notice a restore, a shrinking cluster, or a voter that has become a learner.

use std::time::Duration;

use muster_common::names::MemberId;

use super::Draft;
use crate::{
    belief::looks_restored,
    model::{Epoch, Mode, Notice, Records, View},
};

/// A loop of deletions that takes less than this is judged as one batch.
const PEAK_LASTS: Duration = Duration::from_mins(10);

pub(crate) fn track(view: &View, draft: &mut Draft) {
    let voters = view.cluster.voter_ids();
    if looks_restored(view) {
        begin_epoch(view, draft);
    }
    let cluster = &mut draft.records.cluster;
    // Drop expired peaks from the record, because a new leader that knows no member's clock treats every recorded peak as recent.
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

fn begin_epoch(view: &View, draft: &mut Draft) {
    // Take the highest epoch in any record. The cluster record may have been lost while the Nodes' records survived.
    let latest = view.stored.nodes.values().map(|record| record.epoch).fold(view.stored.cluster.epoch, Epoch::max);
    draft.records.cluster.epoch = Epoch(latest.0.saturating_add(1));
    draft.notices.push(Notice::Restored);
    // A `remove` annotation carries no epoch, so assume that those present now date from before the restore.
    for (uid, record) in &view.stored.nodes {
        // Keep the annotation if its member has already gone: its author is waiting for `removed-node-name`.
        let is_fulfilled = record.binding.as_ref().is_some_and(|binding| view.has_left(binding));
        if !is_fulfilled {
            draft.void_annotation(view, uid);
        }
    }
}

fn is_recent(view: &View, voters: usize, unix: u64) -> bool {
    view.age(unix, view.store.ages.of_peak(voters, unix, view.now.time)) < PEAK_LASTS
}
