//! What an agent's report, a name or an address shows about which member belongs to which Node.

use muster_common::report::Claim;

use crate::model::{Member, Node, Records, View, is_named_after};

/// Why a claim does not bind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unproven {
    NoSuchMember,
    SeveralMembers,
    NotItsAddress,
}

/// The claim of the Node's connected agent. An old report is not used: it could match a later member elsewhere.
pub(crate) fn live<'a>(view: &View<'a>, node: &Node) -> Option<&'a Claim> {
    view.world.reports.get(&node.name)?.member.as_ref()
}

/// The connected agent's claim, or else the last one recorded. It may be stale, so never remove a member on it.
pub(crate) fn last<'a>(view: &View<'a>, records: &'a Records, node: &Node) -> Option<&'a Claim> {
    view.world.reports.get(&node.name).or_else(|| records.nodes.get(&node.uid)?.report.as_ref())?.member.as_ref()
}

/// The member that a Node's claim proves to be its own, even if that member is bound to another Node now.
pub(crate) fn proven<'a>(
    view: &View<'a>,
    records: &Records,
    node: &Node,
    claim: &Claim,
) -> Result<&'a Member, Unproven> {
    let is_claimed = |member: &&Member| member.name == claim.name.as_str() && member.addresses.contains(&claim.address);
    let mut matches = view.members().values().filter(is_claimed);
    let member = matches.next().ok_or(Unproven::NoSuchMember)?;
    if matches.next().is_some() {
        return Err(Unproven::SeveralMembers);
    }
    // Ignore the Node that holds the member now. After a rename it still lists the address, and would block the new
    // Node's claim.
    let holder = records.holder(member.id).map(|(uid, _)| uid);
    // The Node needs a role label, or must be the only one that lists the address. Otherwise any worker could claim a
    // member, and then have it removed by deleting its own Node.
    let is_vouched_for = node.marks.has_role_label() || view.alone_lists(node, claim.address, holder);
    if is_vouched_for { Ok(member) } else { Err(Unproven::NotItsAddress) }
}

/// A Node's claim, if it proves this member to be its own. It may be stale, so never remove a member on it.
pub(crate) fn on<'a>(view: &View<'a>, records: &Records, node: &Node, member: &Member) -> Option<&'a Claim> {
    // Accept a recorded claim, or a member could be removed just because no agent has reconnected since a failover. But
    // if the Node's own member was removed, its recorded claim says nothing about a later one.
    let claim = if node.marks.removed.is_some() { live(view, node) } else { last(view, view.stored, node) }?;
    proven(view, records, node, claim).is_ok_and(|claimed| claimed.id == member.id).then_some(claim)
}

/// Whether a Node could take a member over.
pub(crate) fn is_unattached(records: &Records, node: &Node) -> bool {
    !node.is_terminating() && records.binding(&node.uid).is_none()
}

/// Whether the Node lists one of the member's addresses. A Node whose own member was removed does not count.
pub(crate) fn lists_address_of(node: &Node, member: &Member) -> bool {
    node.marks.removed.is_none() && !node.addresses.is_disjoint(&member.addresses)
}

/// Guesses whether the member is this Node's. Nothing is ever removed on this guess.
pub(crate) fn may_belong(view: &View, member: &Member, node: &Node) -> bool {
    is_named_after(&member.name, &node.name)
        || !member.addresses.is_disjoint(&node.addresses)
        || live(view, node).is_some_and(|claim| claim.name.as_str() == member.name)
}
