//! From the name that a person gives to the one member that it means.

use muster_common::names::NodeName;

use super::refusal::Refusal;
use crate::{binding::claims, change::Subject, cluster::Member, view::View};

/// The member that a subject names, or nothing if there is certainly none.
pub(super) fn member<'a>(view: &View<'a>, subject: &Subject) -> Result<Option<&'a Member>, Refusal> {
    match subject {
        Subject::Member(id) => Ok(view.members().get(id)),
        Subject::Node(name) => of_node(view, name),
    }
}

fn of_node<'a>(view: &View<'a>, name: &NodeName) -> Result<Option<&'a Member>, Refusal> {
    let node = view.world.nodes.get(name);
    let named = view.stored.nodes.iter().filter(|(_, record)| record.node == *name);
    let bindings = named.filter_map(|(uid, record)| Some((uid, record.binding.as_ref()?)));
    let own = bindings.clone().find(|(uid, _)| node.is_none_or(|node| node.uid == **uid));
    // The name could mean the member of the Node that has gone, or that of its replacement.
    if let Some(earlier) = bindings.filter(|&other| Some(other) != own).find_map(|other| view.bound_member(other.1)) {
        return Err(Refusal::NameReused { node: name.clone(), member: earlier.id });
    }
    if let Some((_, binding)) = own {
        // Otherwise the record has yet to catch up with a restore, and the Node may well have a member.
        let member = view.bound_member(binding);
        return if member.is_some() || view.has_left(binding) { Ok(member) } else { Err(Refusal::NotCurrent) };
    }
    // "It has no member" would tell a script that the machine is safe to destroy.
    let mut orphans = view.members().values().filter(|member| view.stored.holder(member.id).is_none());
    let may_be_its = |orphan: &&Member| {
        node.map_or(claims::is_named_after(&orphan.name, name), |node| claims::may_belong(view, orphan, node))
    };
    if let Some(likely) = orphans.find(may_be_its) {
        return Err(Refusal::Unbound { node: name.clone(), likely: likely.id });
    }
    let mut past_nodes = view.stored.ledger().history().iter().filter_map(|past| past.change.node.as_ref());
    match node {
        Some(_) => Ok(None),
        None if past_nodes.any(|past| past.name == *name) => Ok(None),
        None if view.world.nodes_current => Err(Refusal::UnknownNode(name.clone())),
        None => Err(Refusal::NotCurrent),
    }
}
