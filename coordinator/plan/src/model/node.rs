//! A Kubernetes Node, as far as muster reads it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use muster_common::{
    names::{NodeName, NodeUid},
    text::tidy,
    time::{Now, Time},
};

use super::{Member, PLANNED_STOP};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub name: NodeName,
    pub uid: NodeUid,
    /// Its resource version: the precondition of a patch planned from this value.
    pub version: String,
    pub addresses: BTreeSet<IpAddr>,
    pub marks: Marks,
    /// When this replica first saw its marks as they are.
    pub marked_at: Time,
    /// When this replica first saw it terminating.
    pub deleted_at: Option<Time>,
    /// The Node has the `keep-member` annotation, with any value that does not clearly mean no.
    pub keep: bool,
    pub cordoned: bool,
    /// The Node has the `node-args` annotation that k3s and RKE2 write.
    pub managed_by_distribution: bool,
    /// That annotation has `--disable-apiserver`.
    pub apiserver_disabled: bool,
    /// That annotation has `--disable-etcd`.
    pub etcd_disabled: bool,
}

pub const ETCD_LABEL: &str = "node-role.kubernetes.io/etcd";
pub const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
pub const MASTER_LABEL: &str = "node-role.kubernetes.io/master";

/// The labels, annotations and finalizer that muster may write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marks {
    pub etcd: Option<String>,
    pub control_plane: Option<String>,
    pub master: Option<String>,
    pub name: Option<String>,
    pub address: Option<String>,
    pub remove: Option<String>,
    pub removed: Option<String>,
    pub finalizer: bool,
}

impl Marks {
    pub fn has_control_plane_label(&self) -> bool {
        self.control_plane.is_some() || self.master.is_some()
    }

    /// A kubelet cannot set these labels, so they show that an administrator vouches for the Node.
    pub fn has_role_label(&self) -> bool {
        self.etcd.is_some() || self.has_control_plane_label()
    }

    pub fn role_labels(&self) -> BTreeMap<String, String> {
        let labels =
            [(ETCD_LABEL, &self.etcd), (CONTROL_PLANE_LABEL, &self.control_plane), (MASTER_LABEL, &self.master)];
        labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?))).collect()
    }

    pub fn asks_removal(&self) -> bool {
        self.removed.as_deref().is_none_or(str::is_empty)
            && self.remove.as_deref().is_some_and(|value| tidy(value).eq_ignore_ascii_case("true"))
    }
}

/// Identifies exactly one Node. A name can be reused, and a UID cannot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeRef {
    pub name: NodeName,
    pub uid: NodeUid,
}

impl NodeRef {
    pub fn new(name: &NodeName, uid: &NodeUid) -> Self {
        Self { name: name.clone(), uid: uid.clone() }
    }
}

impl Node {
    pub fn to_ref(&self) -> NodeRef {
        NodeRef::new(&self.name, &self.uid)
    }

    /// Whether its member is down in a way that a planned reboot would explain.
    pub(crate) fn may_be_rebooting(&self, member: &Member, now: Now) -> bool {
        self.cordoned && !member.is_dead(now, PLANNED_STOP)
    }

    pub fn is_terminating(&self) -> bool {
        self.deleted_at.is_some()
    }
}
