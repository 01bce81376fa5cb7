//! What each concern wants done to etcd. A concern only reads: it says what it wants, and the gate decides.

use crate::{records::Records, view::View};

mod addition;
mod address;
mod learners;
mod proposal;
pub(crate) mod removal;
mod space;

pub(crate) use proposal::{Conditions, Proposal, Stage, Urgency};

/// `records` are the draft's, with the bindings as they are about to be.
pub(crate) fn all(view: &View, records: &Records) -> Vec<Proposal> {
    let removals = removal::propose(view, records);
    let mut others: Vec<Proposal> = learners::propose(view, records).chain(address::propose(view, records)).collect();
    others.extend(space::propose(view, records));
    others.extend(addition::propose(view, records));
    // A person's wish to be rid of a member outranks anything else that is wanted for it.
    let is_to_go = |other: &Proposal| removals.iter().any(|removal| removal.member == other.member);
    let is_past_cancelling = |other: &Proposal| match other.stage {
        Stage::Over { .. } => true,
        Stage::Idle(_) => other.change.intent.is_some(),
        Stage::Wanted(_) | Stage::Refused => false,
    };
    others.retain(|other| !is_to_go(other) || is_past_cancelling(other));
    removals.into_iter().chain(others).collect()
}
