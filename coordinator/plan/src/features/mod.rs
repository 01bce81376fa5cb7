//! One folder for each feature, with its proposals, requests, findings and message texts.
//!
//! A feature only reads the ledger. It says what it wants done to etcd, and the gate decides.

use crate::{
    gate::{Proposal, Stage},
    model::{Records, View},
};

pub(crate) mod address;
pub(crate) mod alarms;
pub mod backup;
pub(crate) mod certificates;
pub(crate) mod drains;
pub mod fence;
pub(crate) mod health;
pub(crate) mod learners;
pub(crate) mod removal;
pub(crate) mod space;

/// Every feature's proposals. `records` come from the draft, so they have the bindings that are about to be stored.
pub(crate) fn proposals(view: &View, records: &Records) -> Vec<Proposal> {
    let removals = removal::propose(view, records);
    let mut others: Vec<Proposal> = learners::propose(view, records).chain(address::propose(view, records)).collect();
    others.extend(space::propose(view, records));
    others.extend(learners::propose_addition(view, records));
    // A removal that a person asked for displaces other proposals for its member, unless they are past cancelling.
    let is_to_go = |other: &Proposal| removals.iter().any(|removal| removal.member == other.member);
    let is_past_cancelling = |other: &Proposal| match other.stage {
        Stage::Over { .. } => true,
        Stage::Idle(_) => other.change.intent.is_some(),
        Stage::Wanted(_) | Stage::Refused => false,
    };
    others.retain(|other| !is_to_go(other) || is_past_cancelling(other));
    removals.into_iter().chain(others).collect()
}
