//! The safety check. It judges any change by its effect on the voters, in the worst case of what is in flight.

use std::time::Duration;

use muster_common::{
    address::{Endpoint, Host},
    names::MemberId,
    time::Time,
};

use crate::model::{
    Alarm, Contact, Effect, Effects, Kind, Member, Missing, NEWCOMER, Quorum, Records, Safety, Shortage, Unsteady,
    View, is_parking,
};

pub(crate) mod api_servers;
mod drained;
mod words;

pub(crate) use drained::{drained, is_drained, pod_on};

/// A change is sent only if the probes behind it are at most this old. A distant member is allowed its `slack` on top.
pub(crate) const FRESH: Duration = Duration::from_secs(1);

/// The holds on one member's change, once the changes in `before` have been made.
pub(crate) fn holds(view: &View, records: &Records, (id, kind): (MemberId, &Kind), before: &Effects) -> Vec<Safety> {
    // Without quorum, everything else that muster knows may be out of date, so this is the only hold to report.
    if let Some(outage) = view.cluster.outage(view.now) {
        return vec![Safety::NoQuorum(outage)];
    }
    if *kind == Kind::Defragmentation {
        return on_everything(view).chain(on_defragmenting(view, records, id)).collect();
    }
    let (is_corrupt, is_full) = (view.cluster.has_alarm(&Alarm::Corrupt), view.cluster.is_full());
    let last_api_address = api_servers::last_address(view, records, id, stopping(view, records, before));
    let own = [
        // A full etcd would accept the change, but could not store the intent that must come first.
        is_full.then_some(Safety::NoSpace { is_also_corrupt: is_corrupt }),
        view.members().get(&id).and_then(|member| unfit(view, member, kind, Time::ZERO)),
        kind.adds().and_then(|peer_url| other_learner(view, records, peer_url)),
        quorum_risk(view, records, (id, kind.effect()), before),
        // Never stop the last kube-apiserver: nobody could undo anything, and muster could not hold its Lease.
        last_api_address.filter(|_| kind.effect().stops_member()).map(|address| Safety::LastApiServer { address }),
    ];
    on_everything(view).chain(own.into_iter().flatten()).collect()
}

/// The holds on a change that is made without a record, as it must be under an alarm.
///
/// Nothing then tells two such changes of each other. So an alarm gives way only to the removal of a member that the
/// cluster is no worse without, and any number of those are safe together.
pub(crate) fn holds_unrecorded(view: &View, (id, kind): (MemberId, &Kind), before: &Effects) -> Vec<Safety> {
    let cluster = view.cluster;
    let leaving = view.members().get(&id).filter(|_| kind.removes());
    let is_dead_weight = leaving.is_some_and(|it| it.learner || it.is_silent(view.now) || cluster.has_diverged(it));
    let leaves_the_sound_data = is_dead_weight && cluster.sound_majority().is_some_and(|sound| !sound.contains(&id));
    let mut holds = holds(view, view.stored, (id, kind), before);
    holds.retain(|hold| match hold {
        Safety::NoSpace { .. } => !is_dead_weight,
        Safety::Corrupt => !leaves_the_sound_data,
        _ => true,
    });
    holds
}

/// Holds an addition while another learner exists or is asked for. etcd allows only one, and that one may belong to a
/// join that is under way.
fn other_learner(view: &View, records: &Records, peer_url: &Endpoint) -> Option<Safety> {
    let listed = view.members().values().find(|member| member.learner).map(|learner| learner.id);
    let is_another_asked_for =
        records.ledger().get(NEWCOMER).is_some_and(|change| change.kind.adds() != Some(peer_url));
    (listed.is_some() || is_another_asked_for).then_some(Safety::OtherLearner { member: listed })
}

/// The holds on a defragmentation. Its pause is short and ends by itself, so it may stall the last API address, or a
/// cluster too small to spare a voter. A person is warned of both, and the timer does neither. NOSPACE does not hold
/// it, because defragmenting is the cure.
fn on_defragmenting(view: &View, records: &Records, id: MemberId) -> Option<Safety> {
    // Don't wait for drains or other changes: under NOSPACE none can end, and writes have stopped already.
    if view.cluster.is_full() {
        return unsteady(view, Time::ZERO);
    }
    let earlier = view.in_flight(records).into_keys().find(|&other| other != id);
    let risk =
        || quorum_risk(view, records, (id, Effect::Pauses), &Effects::new()).filter(|_| view.cluster.has_margin());
    let no_room = view.members().get(&id).and_then(shortage).map(Safety::NoRoom);
    unsteady(view, Time::ZERO)
        .or(no_room)
        .or(earlier.map(|other| Safety::Unconfirmed(Missing::EndOf(other))))
        .or_else(risk)
}

/// Whether a member's disk is known to be too full to defragment on. Trying would fill it, and can crash the member.
pub(crate) fn shortage(member: &Member) -> Option<Shortage> {
    let needed = member.details.space.needed_for_a_copy();
    member.vitals.free_disk.filter(|&free| free < needed).map(|free| Shortage { member: member.id, free, needed })
}

/// Holds a defragmentation unless every voter is steady, even if a majority would be left. A voter that does not answer
/// may be defragmenting already, and two must never pause at once.
fn unsteady(view: &View, since: Time) -> Option<Safety> {
    let is_fit = |voter: &&Member| voter.is_steady(view.now) && voter.healthy_since(since);
    let unfit = view.cluster.voters().filter(|voter| !is_fit(voter));
    let state = |voter: &Member| match voter {
        _ if voter.is_healthy(view.now) => Unsteady::FailedLately,
        _ if voter.is_silent(view.now) || view.cluster.has_diverged(voter) => {
            Unsteady::Down { blocks_recovery: view.cluster.is_full().then(|| view.way()) }
        }
        _ => Unsteady::NotAnswering,
    };
    let worst = unfit.min_by_key(|voter| state(voter))?;
    Some(Safety::NotSteady { member: worst.id, state: state(worst) })
}

/// The holds that apply to every change, whatever its member.
pub(crate) fn on_everything(view: &View) -> impl Iterator<Item = Safety> {
    [
        // An unreadable record may contain an intent or a hold that this plan cannot see.
        view.store.unreadable.clone().pop_first().map(|(key, problem)| Safety::UnreadableRecord { key, problem }),
        // Under CORRUPT, the member that goes could be the last one with good data.
        view.cluster.has_alarm(&Alarm::Corrupt).then_some(Safety::Corrupt),
    ]
    .into_iter()
    .flatten()
}

/// Holds a change that could leave no healthy majority. etcd's own check would count a hung member as connected.
pub(crate) fn quorum_risk(
    view: &View,
    records: &Records,
    change: (MemberId, Effect),
    before: &Effects,
) -> Option<Safety> {
    let quorum = worst_quorum(view, records, change, before, |member| member.is_healthy(view.now));
    let others = || view.cluster.voters().filter(|voter| voter.id != change.0 && !before.contains_key(&voter.id));
    let drained = drained(view, records);
    let is_drained = |voter: &&Member| voter.is_healthy(view.now) && drained.contains_key(&voter.id);
    let is_unsteady =
        |voter: &&Member| voter.is_healthy(view.now) && !may_rely_on(view, voter, change) && !is_drained(voter);
    let is_out_of_reach = |voter: &&Member| matches!(voter.contact(view.now), Contact::OutOfReach { .. });
    (!quorum.has_majority()).then(|| Safety::QuorumRisk {
        effect: change.1,
        quorum,
        unsteady: others().filter(is_unsteady).count(),
        out_of_reach: others().filter(is_out_of_reach).count(),
        drained: others().filter(is_drained).count(),
        lacks_links: others().any(|voter| voter.vitals.unlinked.keys().any(|&other| other != change.0)),
    })
}

/// The members that have stopped serving once `before` has happened, or may at any moment.
pub(crate) fn stopping(view: &View, records: &Records, before: &Effects) -> impl Iterator<Item = MemberId> + use<> {
    let all = before.clone().into_iter().chain(possible(view, records));
    all.filter(|(_, effect)| effect.stops_member()).map(|(id, _)| id)
}

/// What may happen without muster doing anything more: changes in flight land, and drained Nodes are switched off.
fn possible(view: &View, records: &Records) -> Effects {
    // If a voter is both drained and changing, count the drain: a pause harms the majority at least as much as any
    // change.
    view.in_flight(records).into_iter().chain(drained(view, records)).collect()
}

/// Holds a change unless probes begun at `since` or later show that its own member is fit for it.
pub(crate) fn unfit(view: &View, member: &Member, kind: &Kind, since: Time) -> Option<Safety> {
    match kind {
        Kind::Removal | Kind::LearnerRemoval | Kind::LearnerAddition { .. } => None,
        Kind::Defragmentation => unsteady(view, since),
        // etcd will promote a learner that has died or been cut off, and the larger majority may need its vote. So the
        // learner must have all that was committed at `since`, the time of the intent. That proves it is replicating.
        Kind::Promotion => {
            let is_current = member.is_caught_up(view.now) && member.learning.current_at >= Some(since);
            let behind = member.is_answering(view.now).then_some(member.learning.behind);
            (!is_current).then_some(Safety::NotCaughtUp { behind })
        }
        // Parking takes the member's URL away, so it must be shown to have no use for it: it answers only elsewhere.
        Kind::AddressUpdate { peer_url } if is_parking(peer_url) => {
            let is_at_home = member.addresses.iter().any(|&ip| member.answer_at(&Host::Ip(ip), view.now).is_some());
            (is_at_home || !member.alive_since(since)).then_some(Safety::Unconfirmed(Missing::FreshProbes))
        }
        // etcd accepts any peer URL, and its peers would then send to whatever is there. So the member must answer
        // there.
        Kind::AddressUpdate { peer_url } => {
            let is_there = member.answer_at(&peer_url.host, view.now).is_some_and(|(_, at)| at >= since);
            (!is_there).then(|| Safety::NotAtAddress { address: peer_url.host.clone() })
        }
    }
}

pub(crate) fn worst_quorum(
    view: &View,
    records: &Records,
    change: (MemberId, Effect),
    before: &Effects,
    is_healthy: impl Fn(&Member) -> bool,
) -> Quorum {
    let certain: Effects = before.clone().into_iter().chain([change]).collect();
    let possible = possible(view, records);
    // Count the learner being promoted as healthy. `unfit` checks it, and gives a hold of its own.
    let counts =
        |voter: &Member| change == (voter.id, Effect::Joins) || (is_healthy(voter) && may_rely_on(view, voter, change));
    let around = |leader: Option<&Member>| {
        let is_linked = |voter: &Member| leader.is_none_or(|leader| !leader.vitals.unlinked.contains_key(&voter.id));
        Quorum::after(view.cluster, &certain, &possible, |voter| counts(voter) && is_linked(voter))
    };
    // A majority must all reach one leader. Followers that cannot reach each other are healthy only through the present
    // one, so take the best of the voters that are sure to stay.
    let stays =
        |voter: &&Member| counts(voter) && !certain.contains_key(&voter.id) && !possible.contains_key(&voter.id);
    let best =
        view.cluster.voters().filter(stays).map(|leader| around(Some(leader))).max_by_key(|quorum| quorum.healthy);
    best.unwrap_or_else(|| around(None))
}

/// Whether `voter` counts towards the majority for this change. A voter that failed lately may fail again, and would
/// then take the quorum with it if a working member had gone. Removing a silent member or a learner leaves the others
/// no worse off, so that never waits for them to be steady.
fn may_rely_on(view: &View, voter: &Member, (target, effect): (MemberId, Effect)) -> bool {
    let casts_no_vote = |target: &Member| target.is_silent(view.now) || target.learner;
    let costs_nothing = effect == Effect::Leaves && view.members().get(&target).is_some_and(casts_no_vote);
    voter.is_steady(view.now) || voter.id == target || costs_nothing
}
