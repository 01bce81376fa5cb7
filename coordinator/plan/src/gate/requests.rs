//! How a person's request enters the ledger or leaves it. The next plan checks it like any other change.

use muster_common::names::MemberId;

use super::Draft;
use crate::{
    model::{Change, Effects, Expected, Kind, Member, Preview, RecordWrite, Refusal, Subject, Target, View},
    safety,
};

/// A request that was accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Accepted {
    /// `None` if there is no such member.
    pub member: Option<MemberId>,
    /// The write that makes the request durable. `None` if there is nothing to do.
    pub write: Option<RecordWrite>,
    pub preview: Preview,
    pub cancelled: Option<Kind>,
    pub node_released: bool,
    /// The Nodes that the answer depends on. The answer is valid only if the API confirms that they are as the watch
    /// showed.
    pub rests_on: Vec<Expected>,
}

impl Accepted {
    pub(crate) fn storing(view: &View, draft: Draft) -> Self {
        Self { write: Some(draft.into_write(view.store, view.raft_index())), ..Self::default() }
    }

    /// When the earliest of the preview's changes was asked for, by the same clock as the ledger's history.
    pub fn asked_at(&self) -> Option<u64> {
        let ledger = self.write.as_ref()?.to.ledger();
        self.preview.member_ids().filter_map(|id| Some(ledger.get(id)?.asked_at)).min()
    }
}

/// Enters a change in a person's name. It replaces a pending change of another kind, unless that one is in flight.
pub(crate) fn record(
    view: &View,
    draft: &mut Draft,
    member: MemberId,
    change: Change,
    requester: &str,
) -> Result<(), Refusal> {
    if view.stored.ledger().get(member).is_some_and(|pending| pending.kind != change.kind) {
        if view.in_flight(view.stored).contains_key(&member) {
            return Err(Refusal::Busy(member));
        }
        draft.drop_change(member);
    }
    draft.records.cluster.ledger.open(member, change);
    draft.records.cluster.ledger.approve(member, requester);
    Ok(())
}

/// Cancels a member's pending change, and returns its kind. A change in flight stays, because etcd may still make it.
pub(crate) fn cancel(view: &View, draft: &mut Draft, member: MemberId) -> Option<Kind> {
    let pending = view.stored.ledger().get(member).filter(|_| !view.in_flight(view.stored).contains_key(&member))?;
    draft.records.cluster.ledger.cancel(member);
    Some(pending.kind.clone())
}

/// Previews a change, and records it if nothing holds it. `change` is absent if the member is already as it should be.
///
/// A held change is not recorded, because it would go ahead when the hold ended, perhaps with nobody watching.
pub(crate) fn order(
    view: &View,
    subject: &Subject,
    (member, change): (Member, Option<Change>),
    requester: &str,
    is_dry_run: bool,
) -> Result<Accepted, Refusal> {
    let kind = change.as_ref().map(|change| change.kind.clone());
    let holds = kind.iter().flat_map(|kind| safety::holds(view, view.stored, (member.id, kind), &Effects::new()));
    let mut target = Target::new(view, subject, Some(&member), holds.collect());
    (target.change, target.node) = (kind, view.stored.node_of(member.id).cloned().or(target.node));
    let mut accepted = Accepted::default();
    if let Some(change) = change {
        if view.stored.ledger().removal(member.id).is_some() {
            return Err(Refusal::Leaving(member.id));
        }
        // Someone else's request for a learner shows as a hold, and must not be replaced.
        if change.kind.adds().is_none() || target.holds.is_empty() {
            let mut draft = Draft::new(view.stored);
            record(view, &mut draft, member.id, change, requester)?;
            if target.holds.is_empty() && !is_dry_run {
                accepted = Accepted::storing(view, draft);
            }
        }
    }
    Ok(Accepted {
        member: Some(member.id),
        preview: Preview { targets: vec![target], ..Preview::default() },
        ..accepted
    })
}
