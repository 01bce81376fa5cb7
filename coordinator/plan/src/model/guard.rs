//! The drain guard's objects, as far as muster reads and writes them.
//!
//! Only a refused eviction stops a drain. So each voter's Node has one idle Pod, under a disruption budget whose
//! minimum is etcd's majority. `features::drains` decides what the Pods and the budget should be.

use std::collections::BTreeMap;

use muster_common::{
    names::{MemberId, NodeName},
    time::Time,
};

use super::NodeRef;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guard {
    /// All three kinds of object have been listed, and their watches are up.
    pub is_current: bool,
    pub template: Option<Template>,
    pub budget: Option<Budget>,
    /// The guard Pods, except those that are being deleted.
    pub pods: BTreeMap<MemberId, GuardPod>,
}

impl Guard {
    pub(crate) fn is_installed_as(&self, install: &str) -> bool {
        self.template.as_ref().is_some_and(|template| template.install == install)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    /// The template's UID, which identifies the install. The template owns the Pods, so they do not outlast it.
    pub install: String,
    pub generation: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    /// The budget's resource version.
    pub version: String,
    /// Zero if the budget refuses nothing. `None` if it has not been set, or not as muster would set it.
    pub minimum: Option<usize>,
    /// A person has switched the guard off.
    pub is_lifted: bool,
    /// The number of ready Pods and of allowed evictions, as kube-controller-manager last wrote them in the status.
    pub healthy: usize,
    pub allowed: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuardPod {
    pub uid: String,
    pub node: NodeName,
    /// The template that the Pod was made from.
    pub template: Template,
    pub phase: Phase,
    /// muster has opened the Pod's readiness gate. The kubelet then makes the Pod ready.
    pub is_vouched_for: bool,
    pub is_ready: bool,
    /// The budget selects this Pod.
    pub is_protected: bool,
    /// When this replica first saw the Pod.
    pub seen_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Running,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GuardAction {
    /// Creates a guard Pod, provided that the API confirms `is_cordoned` for the Node.
    Place {
        member: MemberId,
        node: NodeRef,
        is_cordoned: bool,
    },
    Vouch {
        member: MemberId,
        uid: String,
        is_vouched_for: bool,
    },
    Protect {
        member: MemberId,
        uid: String,
        is_protected: bool,
    },
    Remove {
        member: MemberId,
        uid: String,
    },
    SetMinimum {
        version: String,
        minimum: usize,
    },
    /// Lowers the healthy count and the allowed evictions in the budget's status.
    Spend {
        version: String,
        healthy: usize,
        allowed: usize,
    },
}

impl GuardAction {
    /// The member whose Pod the action is about. `None` for an action on the budget.
    pub fn member(&self) -> Option<MemberId> {
        match *self {
            Self::Place { member, .. }
            | Self::Vouch { member, .. }
            | Self::Protect { member, .. }
            | Self::Remove { member, .. } => Some(member),
            Self::SetMinimum { .. } | Self::Spend { .. } => None,
        }
    }
}
