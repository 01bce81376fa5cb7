//! A person's request for a new learner or a promotion. Each returns the member and the change, if one is needed.

use muster_common::address::{Endpoint, Host};

use super::new_change;
use crate::{
    gate::{self, Accepted, Draft},
    model::{Change, Kind, Member, NEWCOMER, Node, Refusal, Subject, Trigger, View},
    nodes::resolve,
};

pub(crate) fn addition(view: &View, peer_url: &Endpoint) -> Result<(Member, Option<Change>), Refusal> {
    match view.cluster.member_at(peer_url) {
        Some(learner) if learner.learner => return Ok((learner.clone(), None)),
        Some(voter) => return Err(Refusal::PeerUrlTaken { peer_url: peer_url.clone(), by: voter.id }),
        None => {}
    }
    let is_there = |node: &&Node| matches!(peer_url.host, Host::Ip(address) if node.addresses.contains(&address));
    let kind = Kind::LearnerAddition { peer_url: peer_url.clone() };
    let node = view.world.nodes.values().find(is_there).map(Node::to_ref);
    let change = Change { node, ..view.new_change(view.stored, kind, (NEWCOMER, ""), Trigger::Request) };
    Ok((Member { id: NEWCOMER, ..Member::default() }, Some(change)))
}

pub(crate) fn cancel_addition(view: &View) -> Result<Accepted, Refusal> {
    view.stored.ledger().get(NEWCOMER).ok_or(Refusal::Gone)?;
    let mut draft = Draft::new(view.stored);
    let cancelled = Some(gate::cancel(view, &mut draft, NEWCOMER).ok_or(Refusal::Busy(NEWCOMER))?);
    Ok(Accepted { member: Some(NEWCOMER), cancelled, ..Accepted::storing(view, draft) })
}

pub(crate) fn promotion(view: &View, subject: &Subject) -> Result<(Member, Option<Change>), Refusal> {
    let member = resolve::member(view, subject)?.ok_or_else(|| Refusal::NoMember(subject.clone()))?;
    let change = || new_change(view, view.stored, Kind::Promotion, member, Trigger::Request);
    Ok((member.clone(), member.learner.then(change)))
}
