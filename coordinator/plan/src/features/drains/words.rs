//! The text of the drain guard's messages and remedies.

use std::fmt;

use super::margin::{Absence, Absentee};
use crate::model::{Command, GuardAction, Remedy, Subject};

impl fmt::Display for Absentee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = self.node.as_ref().map_or(format!("member {}", self.member), ToString::to_string);
        match self.why {
            Absence::Drained => write!(f, "{who} is drained"),
            Absence::Unhealthy => write!(f, "{who} is not healthy"),
            Absence::Unsteady => write!(f, "{who} failed too lately to be relied on"),
            Absence::Changing => write!(f, "{who} has a change under way"),
            Absence::Unlinked => write!(f, "{who} cannot reach every other voter"),
            Absence::Unbound => write!(f, "{who} is bound to no Node, and so has no guard"),
            Absence::GuardNotReady => write!(f, "the guard Pod on {who} is not ready"),
        }
    }
}

impl fmt::Display for GuardAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Place { member, node, .. } => write!(f, "place the guard of {member} on Node {}", node.name),
            Self::Vouch { member, is_vouched_for: true, .. } => write!(f, "count the guard of {member}"),
            Self::Vouch { member, .. } => write!(f, "stop counting the guard of {member}"),
            Self::Protect { member, is_protected: true, .. } => write!(f, "put the guard of {member} under the budget"),
            Self::Protect { member, .. } => write!(f, "let the guard of {member} be evicted"),
            Self::Remove { member, .. } => write!(f, "delete the guard of {member}"),
            Self::SetMinimum { minimum, .. } => write!(f, "set the guards' minimum to {minimum}"),
            Self::Spend { allowed, .. } => write!(f, "lower the evictions that the budget allows to {allowed}"),
        }
    }
}

impl Remedy {
    pub fn for_reboot(subjects: Vec<Subject>) -> Self {
        Self::say("This is about removal from etcd. Before a reboot or a shutdown, ask:")
            .run(Command::CheckStop(subjects))
    }

    pub fn for_lifted_guard() -> Self {
        Self::say("It stays off until:").run(Command::GuardOn)
    }
}
