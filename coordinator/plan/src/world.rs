//! Everything that a plan is made from, as one plain value.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use muster_common::{
    names::{NodeName, NodeUid},
    report::Report,
    time::Time,
};

use crate::{cluster::Cluster, node::Node, outbox::Outbox, store::Store};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct World {
    /// The Nodes that could matter: any with a role, a mark, a record or a claim, and any that shares an address
    /// with a member, a claim or the API. Plain workers are left out, so a plan costs the same in any cluster.
    pub nodes: BTreeMap<NodeName, Node>,
    /// The Nodes and the API addresses have been listed, and their watches are up.
    pub nodes_current: bool,
    /// Recorded Nodes that a live GET has shown to be gone, and when.
    pub vanished: BTreeMap<NodeUid, Time>,
    /// The reports of the agents that are connected now.
    pub reports: BTreeMap<NodeName, Report>,
    /// The ready addresses of the Service `default/kubernetes`.
    pub api_addresses: BTreeSet<SocketAddr>,
    pub cluster: Option<Cluster>,
    pub store: Option<Store>,
    /// etcd has been seen to go back in time, and the records have not been written since.
    pub rewound: bool,
    pub outbox: Outbox,
}
