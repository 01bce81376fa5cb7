//! Where a pending change stands.

use std::time::Duration;

use muster_common::{names::MemberId, time::Time};

use super::{Change, Fault, Hold, Subject};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub member: MemberId,
    /// How to name the member in a command.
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
    /// The API must confirm, at this time or later, which Nodes are being deleted.
    ConfirmingBatch {
        since: Time,
    },
    /// The change needs probes that began at this time or later.
    Probing {
        since: Time,
    },
    AwaitingSilence {
        until: Time,
    },
    AwaitingBatch {
        until: Time,
    },
    /// The change is no longer wanted, but a call that was made for it could still land.
    Outlasting {
        until: Time,
    },
    /// This defragmentation waits for another member's.
    AwaitingTurn,
    /// The call has been made, or may have been, and its end has not been seen.
    Defragmenting,
    /// The change is ready, and waits only for its turn.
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
