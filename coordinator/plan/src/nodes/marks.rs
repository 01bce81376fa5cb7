//! The labels, annotations and finalizer that each Node should have.

use muster_common::report::Role;

use super::role;
use crate::model::{Action, Binding, Marks, Member, Node, NodeRecord, Records, View};

pub(crate) fn patches<'a>(view: &'a View, next: &'a Records) -> impl Iterator<Item = Action> + 'a {
    view.world.nodes.values().filter_map(|node| {
        let record = view.stored.nodes.get(&node.uid);
        // The records must be stored first, so a Node whose record is about to change is patched in the next plan.
        let will_change = view.can_read_records() && record != next.nodes.get(&node.uid);
        if will_change { None } else { patch(node, wanted(view, node, record)) }
    })
}

pub(crate) fn without_finalizer(node: &Node) -> Option<Action> {
    patch(node, Marks { finalizer: false, ..node.marks.clone() })
}

/// The marks that say, by k3s's convention, that the Node's member has gone. `remove` and the labels stay.
pub(crate) fn after_removal(marks: &Marks, name: &str) -> Marks {
    Marks { name: None, address: None, finalizer: false, removed: Some(name.to_owned()), ..marks.clone() }
}

fn patch(node: &Node, to: Marks) -> Option<Action> {
    (to != node.marks).then(|| Action::Patch {
        node: node.to_ref(),
        version: node.version.clone(),
        from: Box::new(node.marks.clone()),
        to: Box::new(to),
    })
}

fn wanted(view: &View, node: &Node, record: Option<&NodeRecord>) -> Marks {
    let mut marks = match record.and_then(|record| record.binding.as_ref()) {
        Some(binding) if view.has_left(binding) => after_removal(&node.marks, binding.name.as_str()),
        Some(binding) if let Some(member) = view.bound_member(binding) => bound(view, node, binding, member),
        // Leave the marks alone, because the Node's binding may be in the record that cannot be read.
        _ if !view.can_read_records() => return node.marks.clone(),
        _ => unbound(view, node, record),
    };
    if record.is_some_and(|record| record.annotation_void) {
        marks.remove = None;
    }
    // Keep the annotations: k3s never takes its finalizer off a Node with the etcd label and neither name annotation.
    if node.managed_by_distribution && marks.etcd.is_some() && marks.name.is_none() && marks.removed.is_none() {
        let Marks { name, address, removed, .. } = node.marks.clone();
        marks = Marks { name, address, removed, ..marks };
    }
    if !node.is_terminating() {
        set_role(view, &mut marks, role::of(node, record));
    }
    marks
}

fn bound(view: &View, node: &Node, binding: &Binding, member: &Member) -> Marks {
    let mut marks = node.marks.clone();
    // k3s may have just removed this member and marked the Node. Leave the marks until a newer member list shows
    // whether it has.
    let list_is_older = view.cluster.listed_at < Some(node.marked_at);
    let may_have_just_left = marks.finalizer && marks.removed.is_some() && list_is_older;
    if node.is_terminating() || may_have_just_left {
        return marks;
    }
    if marks.removed.take().is_some() {
        marks.remove = None;
    }
    if !member.has_started() {
        // Set only the finalizer. The name is still a guess, and the etcd label would make the node look ready.
        return Marks { finalizer: true, ..marks };
    }
    Marks {
        etcd: Some("true".to_owned()),
        name: Some(binding.name.to_string()),
        address: Some(binding.address.to_string()),
        finalizer: true,
        ..marks
    }
}

fn unbound(view: &View, node: &Node, record: Option<&NodeRecord>) -> Marks {
    let mut marks = node.marks.clone();
    let reported = record.and_then(|record| Some(record.report.as_ref()?.member.as_ref()?.name.as_str()));
    let departed =
        node.marks.name.as_deref().or(reported).filter(|name| view.members().values().all(|m| m.name != *name));
    if let Some(name) = departed {
        if view.is_annotated(node, record) {
            return after_removal(&marks, name);
        }
        if marks.finalizer {
            (marks.name, marks.address) = (None, None);
        }
    }
    Marks { finalizer: false, ..marks }
}

fn set_role(view: &View, marks: &mut Marks, role: Role) {
    let set = |label: &mut Option<String>| match role {
        // Keep an existing value: kubeadm's is "", and whoever wrote a value may depend on it.
        Role::ControlPlane if label.is_none() => *label = Some("true".to_owned()),
        Role::EtcdOnly => *label = None,
        _ => {}
    };
    set(&mut marks.control_plane);
    if view.policy.master_label {
        set(&mut marks.master);
    }
}
