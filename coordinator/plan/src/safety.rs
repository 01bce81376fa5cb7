//! The safety check. It judges any change by its effect on the voters, in the worst case of what is in flight.

use std::time::Duration;

use muster_common::{address::Endpoint, names::MemberId, time::Time};

use crate::{
    api_servers,
    change::{Kind, NEWCOMER},
    cluster::{Alarm, Contact, Member},
    drains,
    hold::{Missing, Safety, Unsteady},
    quorum::{Effect, Effects, Quorum},
    records::Records,
    view::View,
};

/// The oldest probe of a near member that a change may be sent on.
pub(crate) const FRESH: Duration = Duration::from_secs(1);

/// The holds on one member's change, once the changes in `before` have been made.
pub(crate) fn holds(view: &View, records: &Records, (id, kind): (MemberId, &Kind), before: &Effects) -> Vec<Safety> {
    // Nothing else that muster knows can be trusted then.
    if let Some(outage) = view.cluster.outage(view.now) {
        return vec![Safety::NoQuorum(outage)];
    }
    if *kind == Kind::Defragmentation {
        return on_everything(view).chain(on_defragmenting(view, records, id)).collect();
    }
    let (is_corrupt, is_full) = (view.cluster.has_alarm(&Alarm::Corrupt), view.cluster.is_full());
    let last_api_address = api_servers::last_address(view, records, id, stopping(view, records, before));
    let own = [
        // etcd would take the change, but not the intent that must come first.
        is_full.then_some(Safety::NoSpace { is_also_corrupt: is_corrupt }),
        view.members().get(&id).and_then(|member| unfit(view, member, kind, Time::ZERO)),
        kind.adds().and_then(|peer_url| other_learner(view, records, peer_url)),
        quorum_risk(view, records, (id, kind.effect()), before),
        // Without the API nobody could undo anything, and muster could not hold its Lease.
        last_api_address.filter(|_| kind.effect().stops_member()).map(|address| Safety::LastApiServer { address }),
    ];
    on_everything(view).chain(own.into_iter().flatten()).collect()
}

/// etcd takes one learner at a time, and the one that is there may be somebody's join.
fn other_learner(view: &View, records: &Records, peer_url: &Endpoint) -> Option<Safety> {
    let listed = view.members().values().find(|member| member.learner).map(|learner| learner.id);
    let is_another_asked_for =
        records.ledger().get(NEWCOMER).is_some_and(|change| change.kind.adds() != Some(peer_url));
    (listed.is_some() || is_another_asked_for).then_some(Safety::OtherLearner { member: listed })
}

/// The pause is short and ends by itself, so the API may stall for it, and so may a cluster that could never spare a
/// voter. A person is warned of both, and the timer does neither. It is also the cure for NOSPACE.
fn on_defragmenting(view: &View, records: &Records, id: MemberId) -> Option<Safety> {
    // Under NOSPACE no drain and no change can be finished or called off, and writes have stopped already.
    if view.cluster.is_full() {
        return unsteady(view, Time::ZERO);
    }
    let earlier = view.in_flight(records).into_keys().find(|&other| other != id);
    let risk =
        || quorum_risk(view, records, (id, Effect::Pauses), &Effects::new()).filter(|_| view.cluster.has_margin());
    unsteady(view, Time::ZERO).or(earlier.map(|other| Safety::Unconfirmed(Missing::EndOf(other)))).or_else(risk)
}

/// Even where a majority would be left: a voter that does not answer may be one that is being defragmented.
fn unsteady(view: &View, since: Time) -> Option<Safety> {
    let is_fit = |voter: &&Member| voter.is_steady(view.now) && voter.healthy_since(since);
    let unfit = view.cluster.voters().filter(|voter| !is_fit(voter));
    let state = |voter: &Member| match voter {
        _ if voter.is_healthy(view.now) => Unsteady::FailedLately,
        _ if voter.is_silent(view.now) => Unsteady::Down { blocks_removal: view.cluster.is_full() },
        _ => Unsteady::NotAnswering,
    };
    let worst = unfit.min_by_key(|voter| state(voter))?;
    Some(Safety::NotSteady { member: worst.id, state: state(worst) })
}

/// The holds that no member escapes.
pub(crate) fn on_everything(view: &View) -> impl Iterator<Item = Safety> {
    [
        // It may hold an intent, or a hold, that this plan cannot see.
        view.store.unreadable.clone().pop_first().map(|(key, problem)| Safety::UnreadableRecord { key, problem }),
        // The member that goes could be the last with good data.
        view.cluster.has_alarm(&Alarm::Corrupt).then_some(Safety::Corrupt),
    ]
    .into_iter()
    .flatten()
}

/// etcd's own check counts a hung member as connected, so it cannot be relied on.
pub(crate) fn quorum_risk(
    view: &View,
    records: &Records,
    change: (MemberId, Effect),
    before: &Effects,
) -> Option<Safety> {
    let quorum = worst_quorum(view, records, change, before, |member| member.is_healthy(view.now));
    let others = || view.cluster.voters().filter(|voter| voter.id != change.0 && !before.contains_key(&voter.id));
    let drained = drains::drained(view, records);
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
    })
}

/// The members that have stopped serving once `before` has happened, or may at any moment.
pub(crate) fn stopping(view: &View, records: &Records, before: &Effects) -> impl Iterator<Item = MemberId> + use<> {
    let all = before.clone().into_iter().chain(possible(view, records));
    all.filter(|(_, effect)| effect.stops_member()).map(|(id, _)| id)
}

/// What may happen with no further word from muster. A drained node is about to be switched off.
fn possible(view: &View, records: &Records) -> Effects {
    // Pausing harms a majority more than anything that could be in flight for the same voter.
    view.in_flight(records).into_iter().chain(drains::drained(view, records)).collect()
}

/// What a change needs of its own member, and probes begun at `since` or later have not shown.
pub(crate) fn unfit(view: &View, member: &Member, kind: &Kind, since: Time) -> Option<Safety> {
    match kind {
        Kind::Removal | Kind::LearnerRemoval | Kind::LearnerAddition { .. } => None,
        Kind::Defragmentation => unsteady(view, since),
        // etcd promotes one that has died or been cut off, and the new majority may need its vote. Only one that is
        // replicating can have what was written just before `since`, which is the intent.
        Kind::Promotion => {
            let is_current = member.is_caught_up(view.now) && member.learning.current_at >= Some(since);
            let behind = member.is_answering(view.now).then_some(member.learning.behind);
            (!is_current).then_some(Safety::NotCaughtUp { behind })
        }
        // etcd takes any URL, and its members would then send their messages to whatever is there.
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
    Quorum::after(view.cluster, &certain, &possible(view, records), |voter| {
        // Whether a learner is fit to vote is a hold of its own.
        change == (voter.id, Effect::Joins) || (is_healthy(voter) && may_rely_on(view, voter, change))
    })
}

/// A voter that keeps failing will fail again, and must not be what lets a working one go. Taking away a member that
/// casts no vote leaves the others no worse off, so that never waits.
fn may_rely_on(view: &View, voter: &Member, (target, effect): (MemberId, Effect)) -> bool {
    let casts_no_vote = |target: &Member| target.is_silent(view.now) || target.learner;
    let costs_nothing = effect == Effect::Leaves && view.members().get(&target).is_some_and(casts_no_vote);
    voter.is_steady(view.now) || voter.id == target || costs_nothing
}
