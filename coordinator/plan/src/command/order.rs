//! Asking for a learner, a promotion or a new address. Unlike a removal, none is recorded under a hold: it would lie
//! in wait, and be made when nobody is watching.

use muster_common::{
    address::{Endpoint, Host},
    names::{MemberId, NodeName},
};

use super::{refusal::Refusal, resolve};
use crate::{
    action::RecordWrite,
    change::{Change, Kind, NEWCOMER, Subject, Trigger},
    cluster::Member,
    drift::Drift,
    hold::Hold,
    learner,
    node::Node,
    quorum::Effects,
    safety,
    view::{Draft, View},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    pub wanted: Wanted,
    pub subject: Subject,
    pub requester: String,
    pub is_dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    Promotion,
    /// `expected` is the peer URL that the caller was shown, if any.
    AddressUpdate {
        expected: Option<Endpoint>,
    },
    /// Its subject is [`NEWCOMER`].
    Learner {
        peer_url: Endpoint,
    },
}

/// What an order comes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub member: MemberId,
    pub member_name: String,
    pub node: Option<NodeName>,
    pub peer_urls: Vec<String>,
    /// Absent if the member is as it should be.
    pub kind: Option<Kind>,
    pub holds: Vec<Hold>,
}

impl Order {
    pub(super) fn decide(&self, view: &View) -> Result<(Offer, Option<RecordWrite>), Refusal> {
        let newcomer = Member { id: NEWCOMER, ..Member::default() };
        let (member, change) = match &self.wanted {
            Wanted::Learner { peer_url } => match view.cluster.member_at(peer_url) {
                Some(learner) if learner.learner => (learner, None),
                Some(voter) => return Err(Refusal::PeerUrlTaken { peer_url: peer_url.clone(), by: voter.id }),
                None => (&newcomer, Some(addition(view, peer_url))),
            },
            Wanted::Promotion => promotion(view, &self.subject)?,
            Wanted::AddressUpdate { expected } => address_update(view, &self.subject, expected.as_ref())?,
        };
        let holds = change.iter().flat_map(|change| {
            safety::holds(view, view.stored, (member.id, &change.kind), &Effects::new()).into_iter().map(Hold::Safety)
        });
        let holder = view.stored.holder(member.id).map(|(_, record)| &record.node);
        let offer = Offer {
            member: member.id,
            member_name: member.name.clone(),
            node: holder.or(self.subject.node()).cloned(),
            peer_urls: member.peer_urls.clone(),
            kind: change.as_ref().map(|change| change.kind.clone()),
            holds: holds.collect(),
        };
        if change.is_some() && view.stored.ledger().removal(member.id).is_some() {
            return Err(Refusal::Leaving(member.id));
        }
        // Another's request for a learner is a hold, and must not be replaced.
        let change = change.filter(|change| change.kind.adds().is_none() || offer.holds.is_empty());
        let write = change.map(|change| record(view, member.id, change, &self.requester)).transpose()?;
        let write = write.filter(|_| offer.holds.is_empty() && !self.is_dry_run);
        Ok((offer, write))
    }
}

/// The write that asks for a change in a person's name, in place of any other that has not begun.
pub(super) fn record(view: &View, member: MemberId, change: Change, requester: &str) -> Result<RecordWrite, Refusal> {
    let mut draft = Draft::new(view.stored);
    if view.stored.ledger().get(member).is_some_and(|pending| pending.kind != change.kind) {
        if view.in_flight(view.stored).contains_key(&member) {
            return Err(Refusal::Busy(member));
        }
        draft.drop_change(member);
    }
    draft.records.cluster.ledger.open(member, change);
    draft.records.cluster.ledger.approve(member, requester);
    Ok(draft.into_write(view.store, view.raft_index()))
}

fn addition(view: &View, peer_url: &Endpoint) -> Change {
    let is_there = |node: &&Node| matches!(peer_url.host, Host::Ip(address) if node.addresses.contains(&address));
    let kind = Kind::LearnerAddition { peer_url: peer_url.clone() };
    let node = view.world.nodes.values().find(is_there).map(Node::to_ref);
    Change { node, ..view.new_change(view.stored, kind, (NEWCOMER, ""), Trigger::Request) }
}

fn promotion<'a>(view: &View<'a>, subject: &Subject) -> Result<(&'a Member, Option<Change>), Refusal> {
    let member = resolve::member(view, subject)?.ok_or_else(|| Refusal::NoMember(subject.clone()))?;
    let change = || learner::new_change(view, view.stored, Kind::Promotion, member, Trigger::Request);
    Ok((member, member.learner.then(change)))
}

fn address_update<'a>(
    view: &View<'a>,
    subject: &Subject,
    expected: Option<&Endpoint>,
) -> Result<(&'a Member, Option<Change>), Refusal> {
    let node = subject.node().and_then(|name| view.world.nodes.get(name));
    let Some(drift) = node.and_then(|node| Drift::of(view, view.stored, node)) else {
        return match resolve::member(view, subject) {
            Ok(Some(member)) if node.is_some() => Ok((member, None)),
            // Their words offer `--id`, which names no address.
            Ok(_) | Err(Refusal::Unbound { .. } | Refusal::NameReused { .. }) => {
                Err(Refusal::NoMember(subject.clone()))
            }
            Err(refusal) => Err(refusal),
        };
    };
    let member = drift.member;
    // etcd takes an update of a learner's address for a promotion.
    if member.learner {
        return Err(Refusal::Learner(member.id));
    }
    let peer_url = drift.peer_url(view).ok_or(Refusal::SeveralPeerUrls(member.id))?;
    if let Some(other) = view.cluster.member_at(&peer_url) {
        return Err(Refusal::PeerUrlTaken { peer_url, by: other.id });
    }
    if expected.is_some_and(|expected| *expected != peer_url) {
        return Err(Refusal::OtherPeerUrl(peer_url));
    }
    let change =
        view.new_change(view.stored, Kind::AddressUpdate { peer_url }, (member.id, &member.name), Trigger::Request);
    Ok((member, Some(Change { node: Some(drift.node.to_ref()), ..change })))
}
