//! Where a pending change stands.

use std::time::Duration;

use muster_common::{names::MemberId, time::Time};

use crate::{
    action::Fault,
    change::{Change, Subject},
    hold::Hold,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub member: MemberId,
    /// What to call it in a command.
    pub subject: Subject,
    pub change: Change,
    pub holds: Vec<Hold>,
    pub step: Step,
    /// Why the last try failed, for as long as no later one has worked.
    pub fault: Option<Fault>,
    pub may_have_been_sent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Held,
    ConfirmingNode,
    /// It needs the API's word on the Nodes from this time or later.
    ConfirmingBatch {
        since: Time,
    },
    /// It needs probes that began at this time or later.
    Probing {
        since: Time,
    },
    AwaitingSilence {
        until: Time,
    },
    AwaitingBatch {
        until: Time,
    },
    /// It is no longer wanted, and a call that was made for it could still land.
    Outlasting {
        until: Time,
    },
    /// It is a defragmentation, and another member's comes first.
    AwaitingTurn,
    /// The call has been made, or may have been, and its end has not been seen.
    Defragmenting,
    /// Nothing is missing but its turn.
    Queued,
    Retrying {
        at: Time,
    },
    MovingLeader,
    Sending,
    UpdatingNode,
}

impl Step {
    /// How much longer the member must stay silent before it counts as dead.
    pub fn silence_left(&self, now: Time) -> Option<Duration> {
        if let Self::AwaitingSilence { until } = self { Some(until.saturating_sub(now)) } else { None }
    }

    pub(crate) fn ends_at(&self) -> Option<Time> {
        match *self {
            Self::AwaitingSilence { until }
            | Self::AwaitingBatch { until }
            | Self::Outlasting { until }
            | Self::Retrying { at: until } => Some(until),
            _ => None,
        }
    }
}
