//! Findings about the cluster that a recovery replaced, and whether it is fenced.

use std::fmt;

use super::{Doubt, doubt, sides};
use crate::model::{Access, Command, Finding, FindingKind, OldCluster, Remedy, View};

const RUNBOOK: &str = "\"Two clusters\" in muster's docs/runbooks.md";

/// The finding for an old cluster that has quorum. If it is unfenced and there is no `Doubt`, muster is about to fence
/// it.
pub(crate) fn old_cluster(view: &View) -> Option<Finding> {
    let (lineage, old) = sides(view.world)?;
    if old.access == Access::Fenced {
        let urls =
            view.cluster.voters().filter(|voter| voter.is_healthy(view.now)).flat_map(|voter| &voter.client_urls);
        let rejoin = urls.flat_map(|url| url.parse()).next().map_or(Command::Rejoin, Command::RejoinThrough);
        let remedy = Remedy::say("To bring those hosts into this cluster, as root on each:").run(rejoin);
        let message = format!("{old}, is fenced: it refuses its kube-apiservers");
        return Some(Finding::new(FindingKind::OldClusterFenced, message, remedy).note());
    }
    let (parted_at, doubt) = (lineage.from_revision, doubt(view.world, lineage, old, view.policy.mode, view.now));
    let theirs = old.revision.saturating_sub(parted_at).max(0);
    let ours = view.cluster.revision.saturating_sub(lineage.first_revision).max(0);
    let mut message = format!(
        "{old}, has quorum too, and its kube-apiservers serve it. Since the two parted at revision {parted_at}, \
         it has taken {theirs} writes, and this one {ours}"
    );
    message.extend(doubt.map(|doubt| format!(". It has not been fenced, because {doubt}")));
    Some(Finding::new(FindingKind::SplitBrain, message, for_split_brain(doubt)))
}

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

fn for_split_brain(doubt: Option<Doubt>) -> Remedy {
    let choose = Remedy::say(format!("Choose the cluster to keep: see {RUNBOOK}."));
    match doubt {
        Some(Doubt::OwnUsers | Doubt::NotEnforcing) => choose
            .then("If it is this one, take the old hosts out of the API's load balancer. Then, as root on each:")
            .run(Command::Rejoin),
        _ => choose.then("If it is this one, this makes the old one refuse its kube-apiservers:").run(Command::Fence),
    }
}
