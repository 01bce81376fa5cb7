//! The old cluster and its fence, in words.

use std::fmt;

use super::remedy::{Command, Remedy};
use crate::fence::{Doubt, OldCluster};

const RUNBOOK: &str = "\"Two clusters\" in muster's docs/runbooks.md";

impl fmt::Display for OldCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoints: Vec<String> = self.members.keys().map(ToString::to_string).collect();
        write!(f, "the old cluster {}, at {}", self.id, endpoints.join(" and "))
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OwnUsers => "it has etcd users of its own, which muster does not change",
            Self::NotEnforcing => "muster is not in enforce mode",
            Self::Unfenced => "someone took the fence off",
            Self::KeptRunning => "some of its members were running during the recovery, so it may be the one in use",
            Self::NotJustStarted => "its quorum may be over a minute old, so it may be the one in use",
            Self::LeftBefore => "it had quorum earlier too, so it may be the one in use",
            Self::HasTakenWrites => "it has taken many writes since the recovery, so it may be the one in use",
        })
    }
}

pub(super) fn for_split_brain(doubt: Option<Doubt>) -> Remedy {
    let choose = Remedy::say(format!("Choose the cluster to keep: see {RUNBOOK}."));
    match doubt {
        Some(Doubt::OwnUsers | Doubt::NotEnforcing) => choose
            .then("If it is this one, take the old hosts out of the API's load balancer. Then, as root on each:")
            .run(Command::Rejoin),
        _ => choose.then("If it is this one, this makes the old one refuse its kube-apiservers:").run(Command::Fence),
    }
}

pub(super) fn for_fenced(survivor: Option<&muster_common::address::Endpoint>) -> Remedy {
    let rejoin = survivor.cloned().map_or(Command::Rejoin, Command::RejoinThrough);
    Remedy::say("To bring those hosts into this cluster, as root on each:").run(rejoin)
}
