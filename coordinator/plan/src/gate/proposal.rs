//! What a feature hands to the gate.

use std::{collections::BTreeSet, net::IpAddr};

use muster_common::names::MemberId;

use crate::model::{Approval, Change, Step};

/// One change, as the feature that wants it sees it now. A pending change that nobody proposes any more is cancelled,
/// unless etcd may have been sent it.
pub(crate) struct Proposal {
    pub member: MemberId,
    /// What to record, if the member has no change pending yet.
    pub change: Change,
    pub stage: Stage,
}

pub(crate) enum Stage {
    Wanted(Conditions),
    /// Someone explicitly asked to remove the last voter. The request is dropped.
    Refused,
    /// The change is pending, but nothing is to be sent for it now, so no hold applies.
    Idle(Step),
    Over {
        served: BTreeSet<IpAddr>,
    },
}

pub(crate) struct Conditions {
    /// The approval holds that apply now. Holds that are already recorded stay, even if they are not listed here.
    pub holds: Vec<Approval>,
    pub is_approved: bool,
    /// What the feature itself is waiting for, if anything.
    pub awaiting: Option<Step>,
    pub urgency: Urgency,
    /// The change skips the approval holds only because its member is silent. The gate records that, and probes again.
    pub rests_on_silence: bool,
}

impl Proposal {
    /// A pending change that etcd shows as made, and that leaves nothing to do on a Node.
    pub fn over(member: MemberId, change: &Change) -> Self {
        Self { member, change: change.clone(), stage: Stage::Over { served: BTreeSet::new() } }
    }
}

impl Conditions {
    /// The conditions of a change that needs only the safety check and its turn.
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

/// Earlier variants are scheduled first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// The change removes a silent member, which can only help the majority.
    Relief,
    Routine,
}
