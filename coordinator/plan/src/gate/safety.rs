//! The safety check. It judges any change by its effect on the voters, in the worst case of what is in flight.

use muster_common::names::MemberId;

use crate::{
    api_servers,
    cluster::{Alarm, Contact, Member},
    hold::Safety,
    quorum::{Effect, Effects, Quorum},
    records::Records,
    view::View,
};

/// The holds on one member's change, once the changes in `before` have been made.
pub(crate) fn holds(view: &View, records: &Records, change: (MemberId, Effect), before: &Effects) -> Vec<Safety> {
    // Nothing else that muster knows can be trusted then.
    if let Some(outage) = view.cluster.outage(view.now) {
        return vec![Safety::NoQuorum(outage)];
    }
    let quorum = worst_quorum(view, records, change, before, |member| member.is_healthy(view.now));
    let others = || view.cluster.voters().filter(|voter| voter.id != change.0 && !before.contains_key(&voter.id));
    let is_unsteady = |voter: &&Member| voter.is_healthy(view.now) && !may_rely_on(view, voter, change.0);
    let is_out_of_reach = |voter: &&Member| matches!(voter.contact(view.now), Contact::OutOfReach { .. });
    let quorum_risk = (!quorum.has_majority()).then(|| Safety::QuorumRisk {
        quorum,
        unsteady: others().filter(is_unsteady).count(),
        out_of_reach: others().filter(is_out_of_reach).count(),
    });
    let (is_corrupt, is_full) = (view.cluster.has_alarm(&Alarm::Corrupt), view.cluster.has_alarm(&Alarm::NoSpace));
    let in_flight = view.in_flight(records);
    let stopping = before.iter().chain(&in_flight).filter(|(_, effect)| effect.stops_member()).map(|(&id, _)| id);
    let last_api_address = api_servers::last_address(view, records, change.0, stopping);
    [
        // It may hold an intent, or a hold, that this plan cannot see.
        view.store.unreadable.clone().pop_first().map(|(key, problem)| Safety::UnreadableRecord { key, problem }),
        // The member that goes could be the last with good data.
        is_corrupt.then_some(Safety::Corrupt),
        // etcd would take the change, but not the intent that must come first.
        is_full.then_some(Safety::NoSpace { is_also_corrupt: is_corrupt }),
        // etcd's own check counts a hung member as connected, so it cannot be relied on.
        quorum_risk,
        // Without the API nobody could undo anything, and muster could not hold its Lease.
        last_api_address.filter(|_| change.1.stops_member()).map(|address| Safety::LastApiServer { address }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub(super) fn worst_quorum(
    view: &View,
    records: &Records,
    change: (MemberId, Effect),
    before: &Effects,
    is_healthy: impl Fn(&Member) -> bool,
) -> Quorum {
    let certain: Effects = before.clone().into_iter().chain([change]).collect();
    Quorum::after(view.cluster, &certain, &view.in_flight(records), |voter| {
        is_healthy(voter) && may_rely_on(view, voter, change.0)
    })
}

/// A voter that keeps failing will fail again, and must not be what lets a working one go. Taking away a member that
/// casts no vote leaves the others no worse off, so that never waits.
fn may_rely_on(view: &View, voter: &Member, target: MemberId) -> bool {
    let casts_no_vote = |target: &Member| target.is_silent(view.now) || target.learner;
    voter.is_steady(view.now) || view.members().get(&target).is_some_and(casts_no_vote)
}
