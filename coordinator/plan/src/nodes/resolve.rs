//! Resolves the Node name or member ID that a person gives to a member.

use muster_common::names::{MemberId, NodeName};

use super::claims;
use crate::model::{Member, Refusal, Subject, View, is_named_after};

/// The member that a subject names, or `None` if there is certainly none.
pub(crate) fn member<'a>(view: &View<'a>, subject: &Subject) -> Result<Option<&'a Member>, Refusal> {
    match subject {
        Subject::Member(id) => with_id(view, *id),
        Subject::Node(name) => of_node(view, name),
    }
}

/// IDs are random, so an ID this few edits from a member's is taken for a typo.
const TYPO: usize = 2;
/// The fewest characters that are recognised as the start or the end of an ID.
const FRAGMENT: usize = 4;

/// Refuses an unknown ID only if it looks like a typo. Usually its member has gone, and a script is asking again.
fn with_id<'a>(view: &View<'a>, given: MemberId) -> Result<Option<&'a Member>, Refusal> {
    let ledger = view.stored.ledger();
    let is_known = view.members().contains_key(&given)
        || ledger.get(given).is_some()
        || ledger.history().iter().any(|past| past.member == given);
    let typed = given.to_string();
    let is_like = |id: &&MemberId| {
        let id = id.to_string();
        let is_fragment = id.starts_with(&typed) || id.ends_with(&typed);
        typed.len() >= FRAGMENT && (is_fragment || strsim::osa_distance(&id, &typed) <= TYPO)
    };
    match view.members().keys().find(is_like).filter(|_| !is_known) {
        Some(&likely) => Err(Refusal::UnknownId { given, likely }),
        None => Ok(view.members().get(&given)),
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
        // If the binding matches no member and none has left, the record predates a restore, so refuse to answer.
        let member = view.bound_member(binding);
        return if member.is_some() || view.has_left(binding) { Ok(member) } else { Err(Refusal::NotCurrent) };
    }
    // Refuse if an unbound member may be this Node's. "No member" would tell a script that it can destroy the machine.
    let mut orphans = view.members().values().filter(|member| view.stored.holder(member.id).is_none());
    let may_be_its = |orphan: &&Member| {
        node.map_or(is_named_after(&orphan.name, name), |node| claims::may_belong(view, orphan, node))
    };
    if let Some(likely) = orphans.find(may_be_its) {
        return Err(Refusal::Unbound { node: name.clone(), likely: likely.id });
    }
    let departed = view.stored.ledger().history().iter().filter(|past| past.change.kind.removes());
    let mut past_nodes = departed.filter_map(|past| past.change.node.as_ref());
    match node {
        Some(_) => Ok(None),
        None if past_nodes.any(|past| past.name == *name) => Ok(None),
        None if view.world.nodes_current => Err(Refusal::UnknownNode(name.clone())),
        None => Err(Refusal::NotCurrent),
    }
}

/// Resolves the subjects to members, each once, in the order in which they would go.
pub(crate) fn targets<'a>(
    view: &View<'a>,
    subjects: &'a [Subject],
) -> Result<Vec<(&'a Subject, Option<&'a Member>)>, Refusal> {
    let mut targets: Vec<(&Subject, Option<&Member>)> = Vec::new();
    for subject in subjects {
        let member = self::member(view, subject)?;
        if member.is_none() || !targets.iter().any(|(_, listed)| *listed == member) {
            targets.push((subject, member));
        }
    }
    // Silent members go first, as they would in the gate.
    targets.sort_by_key(|(_, member)| member.is_some_and(|member| !member.is_silent(view.now)));
    Ok(targets)
}
