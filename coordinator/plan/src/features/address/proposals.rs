//! Proposes giving a voter its Node's address. muster does this only when a person asks.

use super::Drift;
use crate::{
    gate::{Conditions, Proposal, Stage},
    model::{Records, View},
};

pub(crate) fn propose<'a>(view: &'a View, records: &'a Records) -> impl Iterator<Item = Proposal> + 'a {
    records.ledger().pending().iter().filter_map(|(&id, change)| {
        let (peer_url, member) = (change.kind.peer_url()?, view.members().get(&id)?);
        if member.has_peer_url(peer_url) {
            return Some(Proposal::over(id, change));
        }
        let node = change.node.as_ref().and_then(|node| view.node(&node.name, &node.uid));
        let is_as_asked = match node.map(|node| Drift::of(view, records, node)) {
            Some(Some(drift)) => drift.member.id == id && drift.next_peer_url(view, records).as_ref() == Some(peer_url),
            // Only the member's answer at the new address ties it to an unbound Node. If it has stopped answering
            // there, keep the request: the gate holds it until the next answer.
            Some(None) => records.holder(id).is_none() && member.answer_at(&peer_url.host, view.now).is_none(),
            None => !view.world.nodes_listed,
        };
        // etcd promotes a learner when its peer URL is updated.
        let stands = change.requester.is_some() && is_as_asked && !member.learner;
        stands.then(|| Proposal { member: id, change: change.clone(), stage: Stage::Wanted(Conditions::routine()) })
    })
}
