//! What is remembered of a sweep: a round of defragmentation with no ledger.
//!
//! A full etcd can store no intent, and `defrag --direct` has no token to store one under. So this state is only in
//! memory, every call is safe to repeat, and `features::space::sweep` works out the rest from the members.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use muster_common::{
    names::MemberId,
    time::{Now, Time},
};

use super::{Cluster, Fault, Member, Outcome, Space, store::Revision};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// etcd works its start out from the wall clock at each request, so the figure moves by this many seconds.
const START_WOBBLES_BY: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sweep {
    /// `None` while this process only watches another's sweep.
    pub trigger: Option<SweepTrigger>,
    pub(crate) calling: Option<SweepCall>,
    /// Only probes begun from this time on count for the next call.
    pub(crate) after: Time,
    /// The revision to which each member has finished compacting, and when it had.
    pub(crate) compacted: BTreeMap<MemberId, (Revision, Time)>,
    /// The members that have been defragmented, by this process or any other.
    pub(crate) defragmented: BTreeSet<MemberId>,
    /// The calls that have failed since the last defragmentation that worked, and the last one's fault.
    pub(crate) failures: Option<(u8, Fault)>,
    /// The members whose defragmentation found the disk full.
    pub(crate) full_disks: BTreeSet<MemberId>,
    /// When each voter's process had started, as this sweep first saw it.
    started_at: BTreeMap<MemberId, u64>,
    seen: BTreeMap<MemberId, Space>,
    /// When a voter was last unsteady, defragmented or compacted. Any of these may mean that another process sweeps.
    stirred_at: Time,
}

/// Why this process sweeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SweepTrigger {
    /// `--defragment`, on the replica that had the token.
    Token,
    /// `--defragment`, on another replica, because no sweep has been seen at work for a while.
    Takeover,
    /// A person's request to a coordinator, for one member or for all. It ends with the alarm.
    Request(Option<MemberId>),
    /// `defrag --direct`, which needs no alarm.
    Direct(Option<MemberId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SweepCall {
    /// Compacting is for the whole cluster, but the call returns only when this member has done its own part.
    Compact {
        member: MemberId,
        revision: Revision,
    },
    Defragment(MemberId),
    /// Clears only NOSPACE, and only the alarm that `owner` raised.
    Disarm {
        owner: MemberId,
        through: MemberId,
    },
}

impl SweepCall {
    /// The member that is called.
    pub fn through(self) -> MemberId {
        let (Self::Compact { member, .. } | Self::Defragment(member) | Self::Disarm { through: member, .. }) = self;
        member
    }
}

impl Sweep {
    pub fn new(trigger: Option<SweepTrigger>, now: Time) -> Self {
        Self { trigger, after: now, stirred_at: now, ..Self::default() }
    }

    /// Call after each change in belief.
    pub fn watch(&mut self, cluster: &Cluster, now: Now) {
        for voter in cluster.voters() {
            // An older page could be from before a restart that had nothing to do with this sweep.
            let is_current = voter.is_healthy(now) && voter.vitals.read_at >= Some(self.after);
            if let Some(started_at) = voter.vitals.started_at.filter(|_| is_current) {
                self.started_at.entry(voter.id).or_insert(started_at);
            }
            let space = voter.details.space;
            let before = if voter.is_healthy(now) { self.seen.insert(voter.id, space) } else { None };
            // Only a defragmentation makes the file smaller.
            let has_shrunk = before.is_some_and(|before| space.size < before.size);
            // A routine defragmentation can end under the alarm. With no compaction before it, it must be done again. A
            // replica that only watches cannot see compactions, so it counts a defragmentation only for as long as the
            // member is well below its quota.
            let is_unproven = self.trigger.is_some() || space.is_low() || !space.has_room();
            let awaits_compaction = is_unproven && cluster.is_full() && !self.compacted.contains_key(&voter.id);
            if has_shrunk && !awaits_compaction {
                self.defragmented.insert(voter.id);
            } else if awaits_compaction && space.is_low() {
                self.defragmented.remove(&voter.id);
            }
            // Only a large drop counts as a compaction, because deletions go on under the alarm and free a few pages.
            let has_compacted = before.is_none_or(|before| Space { size: before.in_use, ..space }.has_gain());
            if !voter.is_steady(now) || has_shrunk || has_compacted {
                self.stirred_at = now.time;
            }
        }
    }

    /// Whether the voter has restarted while this sweep watched. Before 3.5.17 a failed defragmentation crashes etcd.
    pub(crate) fn saw_restart_of(&self, voter: &Member) -> bool {
        let starts = self.started_at.get(&voter.id).zip(voter.vitals.started_at);
        starts.is_some_and(|(before, now)| before.abs_diff(now) > START_WOBBLES_BY)
    }

    pub(crate) fn quiet_for(&self, now: Time) -> Duration {
        now.saturating_sub(self.stirred_at)
    }

    pub fn is_calling(&self) -> bool {
        self.calling.is_some()
    }

    pub fn begin(&mut self, call: SweepCall) {
        self.calling = Some(call);
    }

    pub fn finish(&mut self, call: SweepCall, outcome: &Outcome, now: Time) {
        (self.calling, self.after, self.stirred_at) = (None, now, now);
        match (outcome.fault(), call) {
            (None, SweepCall::Compact { member, revision }) => drop(self.compacted.insert(member, (revision, now))),
            (None, SweepCall::Defragment(member)) => {
                self.defragmented.insert(member);
                self.failures = None;
            }
            (None, SweepCall::Disarm { .. }) => {}
            (Some(Fault::DiskFull), _) => drop(self.full_disks.insert(call.through())),
            (Some(fault), _) => {
                // A slow call has not failed: etcd goes on with it.
                let counts = u8::from(!matches!(fault, Fault::Overtaken | Fault::StillRunning | Fault::SnapshotOpen));
                let so_far = self.failures.take().map_or(0, |(count, _)| count);
                self.failures = Some((so_far.saturating_add(counts), fault.clone()));
                self.after = now + PAUSE_AFTER_FAILURE;
            }
        }
    }
}
