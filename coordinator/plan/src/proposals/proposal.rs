//! What a concern hands to the gate.

use std::{collections::BTreeSet, net::IpAddr};

use muster_common::names::MemberId;

use crate::{change::Change, hold::Approval, progress::Step};

/// One change, as the concern that wants it sees it now. A pending change that nobody proposes any more is cancelled,
/// unless etcd may have been sent it.
pub(crate) struct Proposal {
    pub member: MemberId,
    /// What to record, if the member has no change pending yet.
    pub change: Change,
    pub stage: Stage,
}

pub(crate) enum Stage {
    Wanted(Conditions),
    /// It was asked for outright, of the last voter. The request is dropped.
    Refused,
    /// It is pending, and nothing is to be sent for it now, so no hold applies.
    Idle(Step),
    Over {
        served: BTreeSet<IpAddr>,
    },
}

pub(crate) struct Conditions {
    /// The approval holds that apply now. Those already on record stay whatever this says.
    pub holds: Vec<Approval>,
    pub is_approved: bool,
    /// What the concern itself is waiting for, if anything.
    pub awaiting: Option<Step>,
    pub urgency: Urgency,
    /// It skips the approval holds only because the member is silent. The gate records that, and looks once more.
    pub rests_on_silence: bool,
}

impl Proposal {
    /// A pending change that etcd shows as made, and that leaves nothing to do on a Node.
    pub fn over(member: MemberId, change: &Change) -> Self {
        Self { member, change: change.clone(), stage: Stage::Over { served: BTreeSet::new() } }
    }
}

impl Conditions {
    /// One that needs only the safety check and its turn.
    pub fn routine() -> Self {
        Self {
            holds: Vec::new(),
            is_approved: true,
            awaiting: None,
            urgency: Urgency::Routine,
            rests_on_silence: false,
        }
    }
}

/// The first goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// It takes a dead member out of the count, which can only help the majority.
    Relief,
    Routine,
}
