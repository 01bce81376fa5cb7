//! The cluster that a recovery replaced, as probes of its members find it.

use std::{collections::BTreeMap, time::Duration};

use muster_common::{address::Endpoint, names::ClusterId};

/// A cluster from before the recovery that has quorum now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OldCluster {
    pub id: ClusterId,
    /// Those of its members that answer, and how long each has been running, if it says.
    pub members: BTreeMap<Endpoint, Option<Duration>>,
    pub voters: usize,
    pub revision: i64,
    pub access: Access,
}

/// The state of an etcd's authentication, which is what a fence switches on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    Fenced,
    /// The cluster is open because a person took the fence off.
    Unfenced,
    /// The cluster has users that muster did not make. One may be kube-apiserver's, so muster must not change them.
    OwnUsers,
}
