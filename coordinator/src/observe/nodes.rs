//! Every Node, indexed so that the few that matter are found without a scan.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use kube::runtime::watcher::Event;
use muster_common::{
    address::parse_ip,
    names::{NodeName, Program},
};
use muster_kube::node::{Keys, Slim};
use muster_plan::{
    Marks, Node,
    belief::{Hints, NodeAddresses},
};

use super::currency::Currency;
use crate::kubernetes::Update;

/// Limits the Nodes returned for one address. Two are already enough to show that the address is shared.
const MOST_AT_ONE_ADDRESS: usize = 8;

pub struct Nodes {
    keys: Keys,
    all: HashMap<NodeName, Box<Node>>,
    marked: BTreeSet<NodeName>,
    by_address: BTreeMap<IpAddr, Vec<NodeName>>,
    /// During a relist, the Nodes that it has yet to show. kube sends no event for those that have gone.
    unseen: HashSet<NodeName>,
    pub(super) currency: Currency,
}

impl Nodes {
    pub(super) fn new(program: &Program) -> Self {
        Self {
            keys: Keys::new(program),
            all: HashMap::new(),
            marked: BTreeSet::new(),
            by_address: BTreeMap::new(),
            unseen: HashSet::new(),
            currency: Currency::default(),
        }
    }

    /// Applies a watch update, and passes each added or changed Node to `see`. Returns whether a plan could now differ.
    pub(super) fn take(&mut self, update: Update<Slim>, see: impl FnOnce(&Node)) -> bool {
        match update {
            Update::Lost(why) => self.currency.lose(why),
            Update::Event(Event::Init) => self.unseen = self.all.keys().cloned().collect(),
            Update::Event(Event::Apply(slim) | Event::InitApply(slim)) => {
                let Some(node) = self.keys.read(slim) else { return false };
                see(&node);
                return self.put(node) && self.currency.why_stale().is_none();
            }
            Update::Event(Event::Delete(slim)) => drop(self.keys.read(slim).and_then(|node| self.remove(&node.name))),
            Update::Event(Event::InitDone) => {
                for name in std::mem::take(&mut self.unseen) {
                    self.remove(&name);
                }
                self.currency.regain();
            }
        }
        true
    }

    pub(super) fn hints(&self) -> Hints {
        let marked = || self.marked().filter_map(|name| self.get(name));
        let nodes = marked().filter(|node| node.marks.has_role_label());
        let addresses = nodes.map(|node| {
            let marked = node.marks.address.as_deref().and_then(|address| parse_ip(address).ok());
            let own = node.addresses.iter().copied().take(2).collect();
            (node.name.clone(), NodeAddresses { marked, own })
        });
        let is_first_install = self.currency.why_stale().is_none() && !marked().any(|node| node.marks.finalizer);
        Hints { nodes: addresses.collect(), is_first_install }
    }

    pub fn get(&self, name: &NodeName) -> Option<&Node> {
        self.all.get(name).map(AsRef::as_ref)
    }

    /// The Nodes with a role label, or anything else that muster may write.
    pub(super) fn marked(&self) -> impl Iterator<Item = &NodeName> {
        self.marked.iter()
    }

    pub(super) fn is_marked(&self, name: &NodeName) -> bool {
        self.marked.contains(name)
    }

    pub(super) fn at(&self, address: IpAddr) -> impl Iterator<Item = &NodeName> {
        self.by_address.get(&address).into_iter().flatten().take(MOST_AT_ONE_ADDRESS)
    }

    /// Stores a Node, and returns whether a plan could now differ. A worker's heartbeat returns false.
    fn put(&mut self, mut node: Node) -> bool {
        self.unseen.remove(&node.name);
        if let Some(old) = self.all.get_mut(&node.name).filter(|old| old.uid == node.uid) {
            old.version.clone_from(&node.version);
            node.deleted_at = node.deleted_at.and(old.deleted_at.or(node.deleted_at));
            if node.marks == old.marks {
                node.marked_at = old.marked_at;
            }
            if **old == node {
                return self.marked.contains(&node.name);
            }
        }
        self.remove(&node.name);
        if node.marks != Marks::default() {
            self.marked.insert(node.name.clone());
        }
        for &address in &node.addresses {
            self.by_address.entry(address).or_insert_with(|| Vec::with_capacity(1)).push(node.name.clone());
        }
        self.all.insert(node.name.clone(), Box::new(node));
        true
    }

    fn remove(&mut self, name: &NodeName) -> Option<Box<Node>> {
        let node = self.all.remove(name)?;
        self.marked.remove(name);
        for address in &node.addresses {
            let names = self.by_address.entry(*address).or_default();
            names.retain(|other| other != name);
            if names.is_empty() {
                self.by_address.remove(address);
            }
        }
        Some(node)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn slim(name: &str, version: &str, address: &str, labels: Value) -> Slim {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": version, "labels": labels});
        let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
        serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
    }

    fn take(nodes: &mut Nodes, event: Event<Slim>) -> bool {
        nodes.take(Update::Event(event), |_| {})
    }

    fn cluster_of_workers() -> Nodes {
        let mut nodes = Nodes::new(&"k3s".parse().unwrap());
        for n in 0..1000 {
            let worker = slim(&format!("w{n}"), "1", &format!("10.1.{}.{}", n / 200, n % 200), json!({}));
            take(&mut nodes, Event::InitApply(worker));
        }
        take(&mut nodes, Event::InitApply(slim("a", "1", "10.0.0.1", json!({"node-role.kubernetes.io/etcd": "true"}))));
        take(&mut nodes, Event::InitDone);
        nodes
    }

    #[test]
    fn workers_are_unmarked_and_their_heartbeats_wake_nobody() {
        let mut nodes = cluster_of_workers();
        assert_eq!(nodes.marked().count(), 1);
        assert!(!take(&mut nodes, Event::Apply(slim("w1", "2", "10.1.0.1", json!({})))));
        assert!(take(&mut nodes, Event::Apply(slim("w1", "3", "10.0.0.1", json!({})))));
        assert_eq!(nodes.at("10.1.0.1".parse().unwrap()).count(), 0);
        assert_eq!(nodes.at("10.0.0.1".parse().unwrap()).count(), 2);
    }

    #[test]
    fn a_relist_drops_the_nodes_that_it_does_not_show() {
        let mut nodes = cluster_of_workers();
        for event in [Event::Init, Event::InitApply(slim("w1", "1", "10.1.0.1", json!({}))), Event::InitDone] {
            take(&mut nodes, event);
        }
        assert_eq!((nodes.all.len(), nodes.marked.len(), nodes.by_address.len()), (1, 0, 1));
    }
}
