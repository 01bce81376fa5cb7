//! Findings about the cluster as a whole.

use std::fmt;

use muster_common::address::Endpoint;

use super::size;
use crate::{
    features::fence,
    model::{Command, Finding, FindingKind, OtherInstall, Outage, Records, Remedy, Silence, Stranger, View},
};

pub(crate) fn no_quorum(view: &View) -> Option<Finding> {
    let outage = view.cluster.outage(view.now)?;
    let message = match outage {
        Outage::OutOfReach => "no member answers muster, though etcd shows signs of life",
        Outage::Lost | Outage::MaybeRestored => "no member answers a linearizable read",
    };
    Some(Finding::new(FindingKind::NoQuorum, message, Remedy::for_outage(outage)))
}

/// The finding for when no member has answered yet, so that not even the list of members is known.
pub fn no_answer(silence: Silence) -> Finding {
    let message = match silence {
        Silence::SpeaksTls => "etcd runs, and gives muster no answer",
        Silence::Complete => "etcd is down there, or has restarted and waits for quorum, and serves nobody until then",
    };
    Finding::new(FindingKind::NoAnswer, message, for_silence(silence))
}

pub(crate) fn other_install(view: &View) -> Option<Finding> {
    let OtherInstall { namespace, leads } = view.world.rival.as_ref()?;
    let message = match leads {
        true => {
            format!("the muster in the namespace {namespace} was here first, so this one changes nothing while it runs")
        }
        false => format!("a second muster runs in the namespace {namespace}, and stands down for this one"),
    };
    let remedy = "Stop the coordinators of one of the two. Do not uninstall it in release mode, which would delete the \
                  other's records too.";
    Some(Finding::new(FindingKind::OtherInstall, message, Remedy::say(remedy)))
}

pub(crate) fn unreadable_records(view: &View) -> impl Iterator<Item = Finding> {
    view.store.unreadable.iter().map(|(key, problem)| {
        let message = format!("all removals are held, because of {key}: {problem}");
        Finding::new(FindingKind::UnreadableRecord, message, Remedy::for_unreadable(key, problem))
    })
}

/// Endpoints where something other than this cluster answers. The old cluster of a recovery has findings of its own.
pub(crate) fn strangers(view: &View) -> Vec<Finding> {
    let is_old =
        |endpoint: &Endpoint| fence::sides(view.world).is_some_and(|(_, old)| old.members.contains_key(endpoint));
    let mut found: Vec<Finding> = Vec::new();
    for (endpoint, &stranger) in view.cluster.strangers.iter().filter(|(endpoint, _)| !is_old(endpoint)) {
        let remedy = for_stranger(stranger);
        let finding = if let Some(member) = stranger.diverged().and_then(|id| view.members().get(&id)) {
            let message = format!(
                "{} follows the same leader as the others, but its data has diverged from theirs",
                member.label()
            );
            Finding::new(FindingKind::Diverged, message, remedy).on_member(member.id)
        } else {
            let wiped = if let Stranger::Wiped { member } = stranger { Some(member) } else { None };
            let message = format!("{endpoint} belongs to {stranger}, and is ignored");
            Finding::new(FindingKind::OtherCluster, message, remedy).on_member(wiped)
        };
        // A member may answer at more than one endpoint.
        found.extend((!found.contains(&finding)).then_some(finding));
    }
    found
}

/// Without the Kubernetes API, a new cluster of one looks the same as a member that has lost its data.
pub(crate) fn maybe_wiped(view: &View) -> Option<Finding> {
    let is_bare = view.members().len() == 1 && view.can_read_records() && view.stored.cluster.cluster_id.is_none();
    let message = "this etcd has one member and none of muster's records, as a wiped member would";
    let remedy =
        "If the cluster should have more members, do not rely on this one: give --etcd-endpoints another host.";
    (is_bare && !view.world.nodes_listed)
        .then(|| Finding::new(FindingKind::MaybeWiped, message, Remedy::say(remedy)).note())
}

pub(crate) fn too_few_voters(view: &View, records: &Records) -> Option<Finding> {
    let (voters, is_by_flag) = (view.cluster.voters().count(), view.policy.expected_voters.is_some());
    // Without a quorum nothing can join, and the list of members may be old.
    let expected = size::expected(view, records).filter(|&it| voters < it && view.cluster.has_quorum(view.now))?;
    let message = match is_by_flag {
        true => format!("the voters number {voters}, and --expected-voters is {expected}"),
        false => format!("the voters number {voters}, and this cluster has had {expected} or more"),
    };
    let remedy = match voters < view.members().len() {
        true => Remedy::say("See to the learner first."),
        false => Remedy::say(format!(
            "Join another node. If the cluster is meant to be this small, set --expected-voters={voters} \
             (the chart's policy.expectedVoters)."
        )),
    };
    // Every replacement of a machine passes through two voters, and that has an alert of its own, so this is usually
    // only a note. It needs a person if someone has asked for more voters, or if the drain guard is blocking every
    // drain until a third joins.
    let is_routine = voters == 2 && !is_by_flag && view.world.guard.is_none();
    Some(Finding::new(FindingKind::TooFewVoters, message, remedy).note_if(is_routine))
}

/// `rejoin` and `recover` are safe to suggest: both check the other members first, and refuse if they would do harm.
fn for_silence(silence: Silence) -> Remedy {
    match silence {
        Silence::SpeaksTls => Remedy::say("It may be well, so leave its data alone.")
            .then("If the error says that a certificate has expired, then on kubeadm, as root on that host:")
            .run(Command::RenewCertificates),
        Silence::Complete => Remedy::say("Read etcd's log, and ask each other control-plane host:")
            .run(Command::StatusThrough)
            .then("If the others have quorum, and this host's data is lost or damaged, then as root here:")
            .run(Command::Rejoin)
            .then("If none has quorum and a majority cannot be started again, then as root on a host with the data:")
            .run(Command::Recover),
    }
}

fn for_stranger(stranger: Stranger) -> Remedy {
    let advice = Remedy::say(match stranger {
        Stranger::OtherCluster(_) => {
            "If it is in --etcd-endpoints by mistake, take it out. If `recover` left it behind, run `kubectl muster rejoin` there."
        }
        Stranger::SplitOffCopy => "Stop it, and any kube-apiserver that uses it: that one is serving old data.",
        Stranger::Wiped { .. } => {
            "The kube-apiserver on that machine serves an empty cluster, and must be stopped. This stops it, and \
             joins the member again. As root on that machine:"
        }
        Stranger::Diverged { .. } => {
            "Stop any kube-apiserver that uses it. See \"Members have diverged\" in muster's docs/runbooks.md."
        }
        Stranger::MaybeRestored => "If it is the restored cluster, start kube-apiserver on it, and muster will follow.",
    });
    if matches!(stranger, Stranger::Wiped { .. }) { advice.run(Command::Rejoin) } else { advice }
}

impl fmt::Display for Stranger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherCluster(id) => write!(f, "another cluster, {id}"),
            Self::SplitOffCopy => write!(f, "a split-off copy of this cluster"),
            Self::Wiped { member } => write!(f, "an empty cluster of one: member {member} has lost its data"),
            Self::Diverged { member } => write!(f, "member {member}, whose data has diverged"),
            Self::MaybeRestored => write!(f, "an etcd that the API has not yet shown to be its own"),
        }
    }
}
