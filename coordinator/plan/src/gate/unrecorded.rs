//! The one way through the gate without the ledger: under an alarm, when nothing can be written, and for `--direct`.
//!
//! The change gets the same safety check and the same fresh probes as any other. It is safe to repeat, and lasts only as
//! long as its caller, so a crash leaves it made or not made, and nothing to tidy.

use muster_common::{
    names::MemberId,
    time::{Now, Time},
};

use super::schedule;
use crate::{
    model::{
        Action, Effects, Fault, Kind, Member, Mode, Outbox, Outcome, Policy, Refusal, Subject, Target, View, World,
    },
    safety,
};

#[derive(Clone, Debug)]
pub struct Unrecorded {
    pub member: MemberId,
    pub kind: Kind,
    outbox: Outbox,
    /// A call may have reached etcd.
    has_sent: bool,
    needs_alarm: bool,
}

impl Unrecorded {
    /// Only probes begun from `now` on will count.
    pub fn new(member: MemberId, kind: Kind, now: Time) -> Self {
        Self { member, kind, outbox: Outbox::new(now), has_sent: false, needs_alarm: false }
    }

    /// For a coordinator. Once the alarm ends the member could be a working one, which only the ledger may remove.
    pub fn only_under_alarm(self) -> Self {
        Self { needs_alarm: true, ..self }
    }

    /// The next action, or `None` once the change is made.
    pub fn next(&self, world: World, policy: &Policy, now: Now) -> Result<Option<Action>, Refusal> {
        match self.step(&World { outbox: self.outbox.clone(), ..world }, policy, now) {
            // The call itself may have unsettled the members. Its caller must not be told that nothing was done.
            Err(Refusal::Held(_) | Refusal::NoQuorum | Refusal::NotCurrent) if self.has_sent => {
                Ok(Some(Action::Probe { since: now.time }))
            }
            step => step,
        }
    }

    fn step(&self, world: &World, policy: &Policy, now: Now) -> Result<Option<Action>, Refusal> {
        let view = view(world, policy, now)?;
        let member = match view.members().get(&self.member) {
            // One member's own copy of the list may be out of date.
            None if view.cluster.listed_at.is_none() => return Err(Refusal::NoQuorum),
            None if self.kind.removes() => return Ok(None),
            None => return Err(Refusal::NoMember(Subject::Member(self.member))),
            Some(member) => member,
        };
        if self.needs_alarm && !view.cluster.is_read_only() {
            return Err(Refusal::Held("etcd's alarm has ended meanwhile".to_owned()));
        }
        let target = target(&view, member, self.kind.clone())?;
        match target.holds.first() {
            _ if target.change.is_none() => return Ok(None),
            Some(hold) => return Err(Refusal::Held(hold.to_string())),
            None => {}
        }
        let (_, action) = schedule::advance(&view, view.stored, member, &self.kind, member.is_silent(now));
        Ok(action.or(Some(Action::Probe { since: now.time })))
    }

    pub fn finish(&mut self, action: &Action, outcome: &Outcome, now: Time) {
        self.has_sent |= !matches!(outcome, Outcome::Refused(_));
        self.outbox.finish(action, outcome, now);
    }

    /// Why the last call failed.
    pub fn fault(&self) -> Option<&Fault> {
        self.outbox.attempts.get(&self.member)?.fault.as_ref()
    }
}

pub(crate) fn view<'a>(world: &'a World, policy: &'a Policy, now: Now) -> Result<View<'a>, Refusal> {
    if policy.mode != Mode::Enforce {
        return Err(Refusal::Mode(policy.mode));
    }
    View::new(world, policy, now).ok_or(Refusal::NotCurrent)
}

/// Previews a change. The target has none if the member is already as it should be.
pub(crate) fn target(view: &View, member: &Member, kind: Kind) -> Result<Target, Refusal> {
    let is_made = match &kind {
        Kind::Promotion => !member.learner,
        Kind::AddressUpdate { peer_url } if member.has_peer_url(peer_url) => true,
        // etcd promotes a learner when its peer URL is updated.
        Kind::AddressUpdate { .. } if member.learner => return Err(Refusal::Learner(member.id)),
        Kind::AddressUpdate { .. } if member.peer_urls.len() != 1 => return Err(Refusal::SeveralPeerUrls(member.id)),
        Kind::AddressUpdate { peer_url } if let Some(other) = view.cluster.member_at(peer_url) => {
            return Err(Refusal::PeerUrlTaken { peer_url: peer_url.clone(), by: other.id });
        }
        _ if kind.removes() && view.cluster.is_last_voter(member.id) => return Err(Refusal::LastVoter(member.id)),
        _ => false,
    };
    let change = Some(kind).filter(|_| !is_made);
    let holds = change.iter().flat_map(|kind| safety::holds_unrecorded(view, (member.id, kind), &Effects::new()));
    let holds = holds.collect();
    Ok(Target { change, ..Target::new(view, &Subject::Member(member.id), Some(member), holds) })
}
