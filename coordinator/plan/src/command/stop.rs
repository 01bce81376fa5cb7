//! Whether etcd and the API would survive some machines being switched off. It writes nothing.

use std::{collections::BTreeSet, net::IpAddr};

use muster_common::{names::NodeName, time::Now};

use super::{
    check::{self, Check, Checked, Removability},
    refusal::Refusal,
};
use crate::{
    api_servers,
    change::Subject,
    cluster::Member,
    hold::{Hold, Safety},
    policy::Policy,
    quorum::{Effect, Effects, Quorum},
    safety,
    view::View,
    world::World,
};

pub fn check_stop(world: &World, policy: &Policy, now: Now, subjects: &[Subject]) -> Result<Check, Refusal> {
    let view = View::new(world, policy, now).ok_or(Refusal::NotCurrent)?;
    let mut stopped = Effects::new();
    // A kube-apiserver stays listed as ready for a while after its member has failed.
    let failed = view.cluster.voters().filter(|voter| !voter.is_healthy(now)).map(|voter| voter.id);
    let doomed = failed.chain(safety::stopping(&view, view.stored, &stopped));
    let mut lost: BTreeSet<IpAddr> = doomed.flat_map(|id| api_servers::served(&view, view.stored, id)).collect();

    let mut members: Vec<Checked> = Vec::new();
    for (subject, member) in check::targets(&view, subjects)? {
        let node = check::node_of(&view, subject);
        let addresses = addresses(&view, node.as_ref(), member);
        let holds: Vec<Safety> = match view.cluster.outage(now) {
            Some(outage) => vec![Safety::NoQuorum(outage)],
            None => {
                let last_api_address = api_servers::last_on_machine(&view, &addresses, &lost);
                let of_api = last_api_address.map(|address| Safety::LastApiServer { address });
                member.map(|member| of_etcd(&view, member, &stopped)).into_iter().flatten().chain(of_api).collect()
            }
        };
        let removability = match holds.first() {
            Some(Safety::NoQuorum(_)) => Removability::NoQuorum,
            Some(_) => Removability::Held,
            // A drain, or the loss of a kube-apiserver, may have gone unseen.
            None if !world.nodes_current => Removability::Unknown,
            None => Removability::Safe,
        };
        stopped.extend(member.map(|member| (member.id, Effect::Pauses)));
        lost.extend(addresses);
        let (member, holds) =
            (member.map(|member| (member.id, member.name.clone())), holds.into_iter().map(Hold::Safety));
        members.push(Checked { subject: subject.clone(), node, member, removability, holds: holds.collect() });
    }
    Ok(Check {
        members,
        remaining: Quorum::after(view.cluster, &stopped, &Effects::new(), |voter| voter.is_healthy(now)),
    })
}

fn of_etcd(view: &View, member: &Member, stopped: &Effects) -> Vec<Safety> {
    // It casts no vote, and rebooting it may be just what it needs.
    if member.learner || member.is_dead(view.now, view.policy.dead_member_delay) {
        return Vec::new();
    }
    safety::on_everything(view)
        .chain(safety::quorum_risk(view, view.stored, (member.id, Effect::Pauses), stopped))
        .collect()
}

/// A machine with no member can still have a kube-apiserver.
fn addresses(view: &View, node: Option<&NodeName>, member: Option<&Member>) -> BTreeSet<IpAddr> {
    let listed = node.and_then(|name| view.world.nodes.get(name)).map(|node| &node.addresses);
    let reported = node.and_then(|name| view.world.reports.get(name)).map(|report| &report.addresses);
    let served = member.map(|member| api_servers::served(view, view.stored, member.id)).unwrap_or_default();
    listed.into_iter().chain(reported).flatten().copied().chain(served).collect()
}
