//! Where to look for a member whose Node is not at its peer URL.

use std::net::IpAddr;

use muster_common::{address::Endpoint, names::NodeName};

use super::{reading::endpoints, state::Belief};
use crate::model::{Member, is_named_after};

impl Belief {
    /// The client URLs of each such member, with the host replaced by its Node's addresses.
    pub(super) fn new_homes(&self) -> Vec<Endpoint> {
        let mut homes: Vec<Endpoint> = Vec::new();
        for member in self.followed.members.values() {
            let listed = self.addresses(member);
            let has_moved = |actual: &Vec<IpAddr>| !listed.is_empty() && actual.iter().all(|ip| !listed.contains(ip));
            for ip in self.likely_nodes(member).map(|node| self.addresses_of(node)).filter(has_moved).flatten() {
                homes.extend(endpoints(&member.client_urls).map(|url| url.at(ip)));
            }
        }
        homes
    }

    /// The Nodes that may be this member's. Only Nodes with a role label count, or any worker could choose where muster
    /// connects.
    fn likely_nodes<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a NodeName> {
        let holder = self.store().and_then(|store| store.records.holder(member.id)).map(|(_, record)| &record.node);
        self.hints.nodes.keys().filter(move |&node| match (holder, self.agents.get(node)) {
            (Some(holder), _) => holder == node,
            (None, Some(claim)) => claim.name.as_str() == member.name,
            (None, None) => is_named_after(&member.name, node),
        })
    }

    fn addresses_of(&self, node: &NodeName) -> Vec<IpAddr> {
        let reported = self.agents.get(node).map(|claim| vec![claim.address]);
        reported.or_else(|| Some(self.hints.nodes.get(node)?.own.clone())).unwrap_or_default()
    }
}
