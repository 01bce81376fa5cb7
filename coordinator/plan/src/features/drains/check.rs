//! Whether etcd and the API would survive some machines being switched off. It writes nothing.

use std::{collections::BTreeSet, net::IpAddr};

use muster_common::{names::NodeName, time::Now};

use crate::{
    model::{
        Effect, Effects, Member, Policy, Preview, Quorum, Refusal, Removability, Safety, Subject, Target, View, World,
    },
    nodes::resolve,
    safety::{self, api_servers},
};

pub fn check_stop(world: &World, policy: &Policy, now: Now, subjects: &[Subject]) -> Result<Preview, Refusal> {
    let view = View::new(world, policy, now).ok_or(Refusal::NotCurrent)?;
    let mut stopped = Effects::new();
    // Count failed voters' API addresses as lost: a kube-apiserver stays listed as ready for a while afterwards.
    let failed = view.cluster.voters().filter(|voter| !voter.is_healthy(now)).map(|voter| voter.id);
    let doomed = failed.chain(safety::stopping(&view, view.stored, &stopped));
    let mut lost: BTreeSet<IpAddr> = doomed.flat_map(|id| api_servers::served(&view, view.stored, id)).collect();

    let mut targets: Vec<Target> = Vec::new();
    for (subject, member) in resolve::targets(&view, subjects)? {
        let node = view.node_named_by(subject);
        let addresses = addresses(&view, node, member);
        let holds: Vec<Safety> = match view.cluster.outage(now) {
            Some(outage) => vec![Safety::NoQuorum(outage)],
            None => {
                let last_api_address = api_servers::last_on_machine(&view, &addresses, &lost);
                let of_api = last_api_address.map(|address| Safety::LastApiServer { address });
                member.map(|member| of_etcd(&view, member, &stopped)).into_iter().flatten().chain(of_api).collect()
            }
        };
        let mut target = Target::new(&view, subject, member, holds);
        // Without a current view of the Nodes, a drain or the loss of a kube-apiserver may have gone unseen.
        if target.holds.is_empty() && !world.nodes_current {
            target.removability = Removability::Unknown;
        }
        targets.push(target);
        stopped.extend(member.map(|member| (member.id, Effect::Pauses)));
        lost.extend(addresses);
    }
    let remaining = Quorum::after(view.cluster, &stopped, &Effects::new(), |voter| voter.is_healthy(now));
    Ok(Preview { targets, remaining, ..Preview::default() })
}

fn of_etcd(view: &View, member: &Member, stopped: &Effects) -> Vec<Safety> {
    // A learner or a dead member casts no vote, so stopping it is safe. A reboot may be just what it needs.
    if member.learner || member.is_dead(view.now, view.policy.dead_member_delay) {
        return Vec::new();
    }
    safety::on_everything(view)
        .chain(safety::quorum_risk(view, view.stored, (member.id, Effect::Pauses), stopped))
        .collect()
}

/// All of a machine's addresses. This includes its Node's, as a machine with no member can still run a kube-apiserver.
fn addresses(view: &View, node: Option<&NodeName>, member: Option<&Member>) -> BTreeSet<IpAddr> {
    let listed = node.and_then(|name| view.world.nodes.get(name)).map(|node| &node.addresses);
    let reported = node.and_then(|name| view.world.reports.get(name)).map(|report| &report.addresses);
    let served = member.map(|member| api_servers::served(view, view.stored, member.id)).unwrap_or_default();
    listed.into_iter().chain(reported).flatten().copied().chain(served).collect()
}
