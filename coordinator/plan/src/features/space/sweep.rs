//! The next step of a [`Sweep`]: compact and defragment each voter in turn, and then disarm NOSPACE.
//!
//! It passes the gate's safety check, and calls only on probes as fresh as the gate's. A member that is being
//! defragmented answers none, so nobody who follows these rules starts on a second.

use std::time::Duration;

use muster_common::{
    names::MemberId,
    time::{Now, Time},
};

use crate::{
    model::{
        Alarm, Effects, Fault, Kind, Member, Mode, Policy, Safety, Shortage, Space, Sweep, SweepCall, SweepTrigger,
        View, World,
    },
    safety::{self, FRESH},
};

/// How long the other replicas leave a full etcd to the one that had the token.
const TAKEOVER_AFTER: Duration = Duration::from_mins(1);
/// Rest after this many failures. A member whose defragmentation fails, as on a full disk, may crash each time.
const MOST_FAILURES: u8 = 3;
const REST_AFTER_FAILURES: Duration = Duration::from_mins(15);
/// Each probe under NOSPACE brings a metrics page with it, so they are not asked for more often than this.
const BETWEEN_PAGES: Duration = Duration::from_millis(250);
/// Compact again after this long, because deletions work under NOSPACE but free nothing until they are compacted.
const COMPACT_AGAIN_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SweepStep {
    Call(SweepCall),
    Calling(SweepCall),
    /// The sweep needs probes that began at this time or later.
    Probing {
        since: Time,
    },
    Held(Vec<Safety>),
    Stuck(Obstacle),
    Done,
}

/// Why a sweep cannot end the alarm. Only a person can fix these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    LiveData {
        member: MemberId,
        space: Space,
    },
    /// etcd does not defragment learners.
    FullLearner(MemberId),
    UnknownQuota(MemberId),
    /// The request named another member.
    NotAskedFor(MemberId),
    NoRoom(Shortage),
    /// Its defragmentation has found the disk full.
    DiskFull(MemberId),
    /// It has restarted without getting smaller, as it does if a defragmentation crashes it.
    Restarted(MemberId),
    Failed(Fault),
}

/// What a replica knows about itself, to decide whether it should sweep.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaState {
    /// The leader key still has the token that this replica last put there.
    pub had_token: bool,
    /// The etcd that this replica sees has been shown to be the API's own.
    pub is_checked: bool,
    /// This replica's extra wait before a takeover, so that two standbys do not start together.
    pub stagger: Duration,
}

/// Why this replica may sweep now, if it may. The Lease cannot choose a replica, as a full etcd cannot renew it.
pub fn trigger(world: &World, policy: &Policy, now: Now, replica: ReplicaState) -> Option<SweepTrigger> {
    let sweep = world.sweep.as_ref()?;
    let stands_down = world.rival.as_ref().is_some_and(|rival| rival.leads);
    let is_automatic = policy.defragment && policy.mode == Mode::Enforce && !stands_down;
    match sweep.trigger {
        _ if is_automatic && replica.had_token => Some(SweepTrigger::Token),
        Some(SweepTrigger::Request(only)) => Some(SweepTrigger::Request(only)),
        // Don't take over a stuck sweep. The token's holder may be stuck too, and both would resume after the fix.
        _ if !is_automatic || matches!(next(world, policy, now), Some(SweepStep::Stuck(_))) => None,
        Some(SweepTrigger::Takeover) => Some(SweepTrigger::Takeover),
        _ if !replica.is_checked => None,
        _ => (sweep.quiet_for(now.time) >= TAKEOVER_AFTER + replica.stagger).then_some(SweepTrigger::Takeover),
    }
}

/// The sweep once a person has asked for one. Asking again disturbs nothing, and starts afresh only if it is stuck.
pub fn asked_for(world: &World, policy: &Policy, now: Now, only: Option<MemberId>) -> Sweep {
    // Naming one member must not hold up a recovery that would have happened anyway.
    let trigger = Some(SweepTrigger::Request(only.filter(|_| !policy.defragment)));
    let is_stuck = matches!(next(world, policy, now), Some(SweepStep::Stuck(_)));
    let mut sweep = world.sweep.clone().filter(|_| !is_stuck).unwrap_or_else(|| Sweep::new(None, now.time));
    sweep.trigger = trigger;
    sweep
}

/// The sweep's next step. `None` if there is no sweep, or no view of etcd.
pub fn next(world: &World, policy: &Policy, now: Now) -> Option<SweepStep> {
    step(&View::new(world, policy, now)?)
}

pub(crate) fn step(view: &View) -> Option<SweepStep> {
    let sweep = view.world.sweep.as_ref()?;
    if let Some(call) = sweep.calling {
        return Some(SweepStep::Calling(call));
    }
    let wanted = match sweep.trigger {
        _ if view.cluster.is_full() => for_alarm(view, sweep),
        Some(SweepTrigger::Direct(_)) => for_request(view, sweep),
        _ => SweepStep::Done,
    };
    // A member may have restarted with another quota, so no step is taken on a page from before the last call.
    let mut answering = view.members().values().filter(|it| it.is_healthy(view.now) || it.is_answering(view.now));
    let lacks_pages = view.cluster.is_full() && answering.any(|member| member.vitals.read_at < Some(sweep.after));
    let any_voter = view.cluster.voters().next()?.id;
    let target = if let SweepStep::Call(call) = wanted { call.through() } else { any_voter };
    // Hold every step unless all voters are healthy, because each step depends on all their sizes.
    let holds = safety::holds(view, view.stored, (target, &Kind::Defragmentation), &Effects::new());
    let since = sweep.after.max(view.now.time.saturating_sub(FRESH));
    let is_fresh = |voter: &Member| voter.healthy_since(sweep.after.max(since.saturating_sub(voter.slack())));
    let has_given_up = |(count, _): &(u8, Fault)| {
        *count >= MOST_FAILURES && view.now.time < sweep.after + REST_AFTER_FAILURES && wanted != SweepStep::Done
    };
    Some(match sweep.failures.clone().filter(has_given_up) {
        Some((_, fault)) => SweepStep::Stuck(Obstacle::Failed(fault)),
        None if !holds.is_empty() => SweepStep::Held(holds),
        None if lacks_pages => SweepStep::Probing { since: since.max(view.now.time.saturating_sub(BETWEEN_PAGES)) },
        // A call needs probes from the last second. Any other step needs only probes since the last call.
        None if matches!(wanted, SweepStep::Call(_)) && !view.cluster.voters().all(is_fresh) => {
            SweepStep::Probing { since }
        }
        None if !view.cluster.voters().all(|voter| voter.healthy_since(sweep.after)) => SweepStep::Probing { since },
        None => wanted,
    })
}

/// The next step with no alarm. It does not compact: that is kube-apiserver's job, unless it cannot write.
fn for_request(view: &View, sweep: &Sweep) -> SweepStep {
    let is_left = |voter: &&Member| is_in_scope(sweep, voter) && !sweep.defragmented.contains(&voter.id);
    let next = view.cluster.leader_last().find(is_left);
    next.map_or(SweepStep::Done, |voter| {
        let call = SweepCall::Defragment(voter.id);
        obstacle_to(call, sweep, voter).map_or(SweepStep::Call(call), SweepStep::Stuck)
    })
}

fn for_alarm(view: &View, sweep: &Sweep) -> SweepStep {
    let voters = view.cluster.leader_last().filter(|voter| is_in_scope(sweep, voter));
    if let Some(step) = voters.into_iter().find_map(|voter| for_voter(view, sweep, voter)) {
        return step;
    }
    // A member with no room would raise the alarm again with the next write. A learner that is down applies none.
    let mut answering = view.members().values().filter(|member| !member.learner || member.is_answering(view.now));
    if let Some(member) = answering.find(|member| !member.details.space.has_room()) {
        return SweepStep::Stuck(match member.details.space.quota {
            None => Obstacle::UnknownQuota(member.id),
            Some(_) if member.learner => Obstacle::FullLearner(member.id),
            Some(_) => Obstacle::NotAskedFor(member.id),
        });
    }
    // An alarm outlives its member, so the owner need not be in the list.
    let owner = view.cluster.alarms.iter().find(|(_, alarm)| *alarm == Alarm::NoSpace).map(|(owner, _)| *owner);
    let disarm = owner.zip(view.cluster.voters().next());
    disarm.map_or(SweepStep::Done, |(owner, through)| SweepStep::Call(SweepCall::Disarm { owner, through: through.id }))
}

/// The next step for one voter. `None` once there is no more to be done for it.
fn for_voter(view: &View, sweep: &Sweep, voter: &Member) -> Option<SweepStep> {
    let (member, space, revision) = (voter.id, voter.details.space, view.cluster.revision);
    let compacted = sweep.compacted.get(&member);
    let call = if !sweep.defragmented.contains(&member) {
        // Try a full file even if it shows no gain: etcd may not count what compaction freed until the next write.
        let is_worth_it = space.is_low() || !space.has_room() || space.has_gain();
        if !is_worth_it {
            return None;
        }
        if compacted.is_some() { SweepCall::Defragment(member) } else { SweepCall::Compact { member, revision } }
    } else if space.has_room() || space.quota.is_none() {
        return None;
    } else if space.has_gain() && space.defragmented().has_room() {
        SweepCall::Defragment(member)
    } else if compacted.is_some_and(|&(to, at)| to < revision && at + COMPACT_AGAIN_AFTER <= view.now.time) {
        SweepCall::Compact { member, revision }
    } else {
        // Every member has the same data, so pausing the others would show nothing more.
        return Some(SweepStep::Stuck(Obstacle::LiveData { member, space }));
    };
    match obstacle_to(call, sweep, voter) {
        // A voter that has room is no reason for the alarm to stay.
        Some(_) if space.has_room() => None,
        Some(obstacle) => Some(SweepStep::Stuck(obstacle)),
        None => Some(SweepStep::Call(call)),
    }
}

/// Why a defragmentation should not be tried. A new request begins a new sweep, which tries once more.
fn obstacle_to(call: SweepCall, sweep: &Sweep, voter: &Member) -> Option<Obstacle> {
    let is_room_known = voter.vitals.free_disk.is_some();
    match safety::shortage(voter) {
        _ if call != SweepCall::Defragment(voter.id) => None,
        Some(shortage) => Some(Obstacle::NoRoom(shortage)),
        None if sweep.full_disks.contains(&voter.id) => Some(Obstacle::DiskFull(voter.id)),
        None => (sweep.saw_restart_of(voter) && !is_room_known).then_some(Obstacle::Restarted(voter.id)),
    }
}

fn is_in_scope(sweep: &Sweep, voter: &Member) -> bool {
    !matches!(sweep.trigger, Some(SweepTrigger::Request(Some(only)) | SweepTrigger::Direct(Some(only))) if only != voter.id)
}
