//! The drain guard in words.

use std::fmt;

use super::remedy::{Command, Remedy};
use crate::{
    drains::{Absence, Absentee},
    guard::GuardAction,
};

pub(super) fn for_blocked(absentees: &[Absentee]) -> Remedy {
    let mut remedy = Remedy::say("A drain that is waiting goes on by itself once a voter can be spared.");
    for absentee in absentees {
        remedy = match (absentee.why, &absentee.node) {
            (Absence::Drained, Some(node)) => {
                remedy.then(format!("When the work on {node} is done:")).run(Command::Uncordon(node.clone()))
            }
            _ => remedy,
        };
    }
    remedy.then("To drain regardless, which can stop etcd:").run(Command::GuardOff)
}

impl fmt::Display for Absentee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = self.node.as_ref().map_or(format!("member {}", self.member), ToString::to_string);
        match self.why {
            Absence::Drained => write!(f, "{who} is drained"),
            Absence::Unhealthy => write!(f, "{who} is not healthy"),
            Absence::Unsteady => write!(f, "{who} failed too lately to be relied on"),
            Absence::Changing => write!(f, "{who} has a change under way"),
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
