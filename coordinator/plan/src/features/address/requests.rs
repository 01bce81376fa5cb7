//! A person's request to give a member its Node's address.

use muster_common::address::Endpoint;

use super::Drift;
use crate::{
    model::{Change, Kind, Member, Refusal, Subject, Trigger, View},
    nodes::resolve,
};

/// Returns the member, and the change if one is needed. `expected` is the peer URL that the person was shown.
pub(crate) fn update(
    view: &View,
    subject: &Subject,
    expected: Option<&Endpoint>,
) -> Result<(Member, Option<Change>), Refusal> {
    let node = subject.node().and_then(|name| view.world.nodes.get(name));
    let Some(drift) = node.and_then(|node| Drift::of(view, view.stored, node)) else {
        return match resolve::member(view, subject) {
            Ok(Some(member)) if node.is_some() => Ok((member.clone(), None)),
            // Replace `Unbound` and `NameReused`. They suggest `--id`, which is no use here, because the new address
            // comes from a Node.
            Ok(_) | Err(Refusal::Unbound { .. } | Refusal::NameReused { .. }) => {
                Err(Refusal::NoMember(subject.clone()))
            }
            Err(refusal) => Err(refusal),
        };
    };
    let member = drift.member;
    // etcd promotes a learner when its peer URL is updated.
    if member.learner {
        return Err(Refusal::Learner(member.id));
    }
    let peer_url = drift.next_peer_url(view, view.stored).ok_or(Refusal::SeveralPeerUrls(member.id))?;
    if let Some(other) = view.cluster.member_at(&peer_url) {
        return Err(Refusal::PeerUrlTaken { peer_url, by: other.id });
    }
    if expected.is_some_and(|expected| *expected != peer_url) {
        return Err(Refusal::OtherPeerUrl(peer_url));
    }
    let change =
        view.new_change(view.stored, Kind::AddressUpdate { peer_url }, (member.id, &member.name), Trigger::Request);
    Ok((member.clone(), Some(Change { node: Some(drift.node.to_ref()), ..change })))
}
