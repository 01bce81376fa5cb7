//! Everything that a plan is made from, as one plain value.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use muster_common::{
    names::{Namespace, NodeName, NodeUid},
    report::Report,
    time::Time,
};

use super::{Cluster, Expiry, Guard, Mode, Node, OldCluster, Outbox, Policy, Recording, Store, Sweep, Way};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct World {
    /// The Nodes that could matter: any with a role, a mark, a record or a claim, and any that shares an address
    /// with a member, a claim or the API. Plain workers are left out, so a plan costs the same in any cluster.
    pub nodes: BTreeMap<NodeName, Node>,
    /// The Nodes and the API addresses have been listed, and their watches are up.
    pub nodes_current: bool,
    /// The Nodes have been listed at least once. If not, as with `--direct`, a Node missing from `nodes` may exist.
    pub nodes_listed: bool,
    pub nodes_stale_for: Duration,
    /// When the API last confirmed, by live GETs, which of `nodes` are being deleted. This is when the GETs began.
    pub nodes_confirmed_at: Option<Time>,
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
    /// Present while etcd is out of space, and for `defrag --direct`.
    pub sweep: Option<Sweep>,
    /// `None` until the Lease has been read.
    pub enforce_period: Option<EnforcePeriod>,
    /// `had_three_voters` as the last leader noted it in the Lease. Only observe mode needs this, as it stores no
    /// records.
    pub lease_had_three_voters: bool,
    pub rival: Option<OtherInstall>,
    /// Present while the cluster that a recovery replaced has quorum.
    pub old_cluster: Option<OldCluster>,
    /// `None` without `--drain-guard`.
    pub guard: Option<Guard>,
    /// Each recorder's last report. Only the leader is told.
    pub recordings: Vec<Recording>,
    /// The certificates that this process itself uses. Only status is given them.
    pub own_certificates: Vec<Expiry>,
}

impl World {
    /// How the commands in a remedy should reach etcd. Outside enforce mode the coordinator would refuse them, and
    /// whoever asks without the Nodes has found no coordinator to ask.
    pub fn way(&self, policy: &Policy) -> Way {
        if policy.mode == Mode::Enforce && self.nodes_listed { Way::Coordinator } else { Way::Direct }
    }
}

/// An unbroken stretch of enforce mode, whose name is kept in the Lease. Between two such periods, Nodes can change
/// with nothing recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EnforcePeriod {
    pub name: String,
    /// The mode before this period. `None` if it began with a new Lease, or before enforce periods had names.
    pub follows: Option<Mode>,
}

/// Another install of muster on the same etcd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherInstall {
    pub namespace: Namespace,
    /// The other install was there first, and this one stands down.
    pub leads: bool,
}
