//! The safety check. It judges any change by its effect on the voters, in the worst case of what is in flight.

use muster_common::names::MemberId;

use crate::{
    api_servers,
    cluster::{Alarm, Member},
    hold::Safety,
    quorum::{Effect, Effects, Quorum},
    records::Records,
    view::View,
};

/// The holds on one member's change, once the changes in `before` have been made.
pub(crate) fn holds(view: &View, records: &Records, change: (MemberId, Effect), before: &Effects) -> Vec<Safety> {
    // Nothing else that muster knows can be trusted then.
    if !view.cluster.has_quorum(view.now) {
        return vec![Safety::NoQuorum];
    }
    let quorum = worst_quorum(view, records, change, before, |member| member.is_healthy(view.now));
    let in_flight = view.in_flight(records);
    let stopping = before.iter().chain(&in_flight).filter(|(_, effect)| effect.stops_member()).map(|(&id, _)| id);
    let last_api_address = api_servers::last_address(view, records, change.0, stopping);
    [
        // It may hold an intent, or a hold, that this plan cannot see.
        view.store.unreadable.keys().next().map(|key| Safety::UnreadableRecord { key: key.clone() }),
        // The member that goes could be the last with good data.
        view.cluster.has_alarm(&Alarm::Corrupt).then_some(Safety::Corrupt),
        // etcd would take the change, but not the intent that must come first.
        view.cluster.has_alarm(&Alarm::NoSpace).then_some(Safety::NoSpace),
        // etcd's own check counts a hung member as connected, so it cannot be relied on.
        (!quorum.has_majority()).then_some(Safety::QuorumRisk(quorum)),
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
    Quorum::after(view.cluster, &certain, &view.in_flight(records), is_healthy)
}
