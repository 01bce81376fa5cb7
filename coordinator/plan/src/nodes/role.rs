//! Decides which role a Node has. An agent's report is not enough, because a node can claim any role.

use muster_common::report::{Report, Role};

use crate::model::{Node, NodeRecord, View};

/// The report, with a control-plane role changed to `Unknown` unless evidence that the node cannot forge supports it.
pub(crate) fn vetted(view: &View, node: &Node, record: &NodeRecord, report: &Report) -> Report {
    let serves_api = view.world.api_addresses.iter().any(|api| view.alone_lists(node, api.ip(), None));
    let counted_before = record.report.as_ref().is_some_and(|last| last.role == Role::ControlPlane);
    let counts = record.binding.is_some() || node.marks.has_control_plane_label() || serves_api || counted_before;
    let role = if report.role == Role::ControlPlane && !counts { Role::Unknown } else { report.role };
    Report { role, unseen: None, ..report.clone() }
}

pub(crate) fn of(node: &Node, record: Option<&NodeRecord>) -> Role {
    let reported = record.and_then(|record| record.report.as_ref()).map(|report| report.role).unwrap_or_default();
    // Trusting `node-args` is safe. A kubelet can write it, but can only use it to give a role up.
    if node.apiserver_disabled { Role::EtcdOnly } else { reported }
}
