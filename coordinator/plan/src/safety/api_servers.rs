//! Which of the Kubernetes API's addresses depend on which member.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use muster_common::names::MemberId;

use crate::model::{Records, View};

/// A kube-apiserver stays listed as ready for up to 25 seconds after its member's removal has broken it.
const LINGER: Duration = Duration::from_secs(30);

/// The API address that `target` serves, if no other would be left once `target` and `others` have stopped.
pub(crate) fn last_address(
    view: &View,
    records: &Records,
    target: MemberId,
    others: impl Iterator<Item = MemberId>,
) -> Option<IpAddr> {
    // A silent member serves nothing. Whatever answers at its address, such as a floating IP, works without it.
    if view.members().get(&target).is_some_and(|member| member.is_silent(view.now)) {
        return None;
    }
    let own = served(view, records, target);
    let lingering = records.ledger().history().iter().filter(|past| view.age_of(past) < LINGER);
    let just_left = records.ledger().pending().keys().copied().filter(|id| !view.members().contains_key(id));
    let doomed: BTreeSet<IpAddr> = (others.chain(just_left).flat_map(|id| served(view, records, id)))
        .chain(lingering.flat_map(|past| past.served.iter().copied()))
        .collect();
    last_on_machine(view, &own, &doomed)
}

/// The API address among `own`, if no other would be left once `own` and `lost` have gone.
pub(crate) fn last_on_machine(view: &View, own: &BTreeSet<IpAddr>, lost: &BTreeSet<IpAddr>) -> Option<IpAddr> {
    let ready = || view.world.api_addresses.iter().map(|api| api.ip());
    let another_stays = ready().any(|address| !own.contains(&address) && !lost.contains(&address));
    ready().find(|address| own.contains(address)).filter(|_| !another_stays)
}

/// The ready API addresses on a member's machine.
pub(crate) fn served(view: &View, records: &Records, id: MemberId) -> BTreeSet<IpAddr> {
    let member = view.members().get(&id);
    // No kube-apiserver can be using a learner, or a member that has never run.
    if member.is_some_and(|member| member.learner || !member.has_started()) {
        return BTreeSet::new();
    }
    let mut own: BTreeSet<IpAddr> = member.map(|member| member.addresses.clone()).unwrap_or_default();
    if let Some((uid, record)) = records.holder(id) {
        own.extend(view.node(&record.node, uid).iter().flat_map(|node| &node.addresses));
        own.extend(record.report.iter().flat_map(|report| &report.addresses));
        own.extend(record.binding.iter().map(|binding| binding.address));
    }
    view.world.api_addresses.iter().map(|api| api.ip()).filter(|ip| own.contains(ip)).collect()
}
