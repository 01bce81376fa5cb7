//! What to do about each finding.

use muster_common::names::NodeName;

use super::{
    drains, fence,
    remedy::{Command, Remedy},
    space,
};
use crate::{
    change::Subject,
    cluster::{Alarm, Member, Silence, Stranger},
    finding::{Dispute, Doubt, Finding},
    policy::Mode,
    records::Kept,
};

impl Finding {
    pub fn remedy(&self) -> Remedy {
        match self {
            Self::NoQuorum(outage) => Remedy::for_outage(*outage),
            Self::NoAnswer(silence) => for_silence(*silence),
            Self::Alarm { alarm: Alarm::NoSpace, is_corrupt: false, is_automatic, mode, obstacle, .. } => {
                space::for_alarm(*is_automatic, obstacle.as_ref(), *mode)
            }
            Self::LowSpace { member, mode, .. } => space::for_low(member.details.space, *mode),
            Self::KnownFault { version, skips_routine } => space::for_flaws(version, *skips_routine),
            Self::Alarm { member, alarm, is_corrupt, has_sound_majority, .. } => {
                Remedy::for_alarm(alarm, member.is_some() && *has_sound_majority, *is_corrupt)
            }
            Self::UnreadableRecord { key, problem } => Remedy::for_unreadable(key, problem),
            Self::OtherCluster { stranger, .. } => for_stranger(*stranger),
            Self::Diverged { member } => for_stranger(Stranger::Diverged { member: member.id }),
            Self::SplitBrain { doubt, .. } => fence::for_split_brain(*doubt),
            Self::OldClusterFenced { survivor, .. } => fence::for_fenced(survivor.as_ref()),
            Self::OtherInstall(_) => Remedy::say(
                "Stop the coordinators of one of the two. Do not uninstall it in release mode, which would delete the other's records too.",
            ),
            Self::MaybeWiped => Remedy::say(
                "If the cluster should have more members, do not rely on this one: give --etcd-endpoints another host.",
            ),
            Self::Orphan { member, kept, learner: Some(learner), mode, .. } => {
                learner.advise(kept.as_ref().map(for_kept).unwrap_or_default(), member.id, *mode)
            }
            Self::Orphan { member, seems_gone, kept, .. } => for_orphan(member, *seems_gone, kept.as_ref()),
            Self::Learner { member, learner, mode, .. } => learner.advise(Remedy::default(), member.id, *mode),
            Self::TooFewVoters { has_learner: true, .. } => Remedy::say("See to the learner first."),
            Self::TooFewVoters { voters, .. } => Remedy::say(format!(
                "Join another node. If the cluster is meant to be this small, set --expected-voters={voters} \
                 (the chart's policy.expectedVoters)."
            )),
            Self::AnnotationIgnored { node, mode, .. } => for_ignored_annotation(node, *mode),
            Self::AddressDrift { member, has_voted: true, .. } => {
                Remedy::say(format!("It was a voter, and has lost its vote. Promote member {} first.", member.id))
            }
            // etcd takes an update of a learner's address for a promotion.
            Self::AddressDrift { member, mode, .. } if member.learner => {
                Remedy::say("A learner's address cannot be changed safely. If the move is meant, join it again after:")
                    .run(Command::remove(member.id, *mode))
            }
            Self::AddressDrift { peer_url: None, .. } => {
                Remedy::say("If the move is meant, give etcd all of the member's peer URLs anew.")
            }
            Self::AddressDrift { node, member, peer_url: Some(url), answers_there, mode, .. } => {
                let lead_in = match answers_there {
                    true => "The member answers there. If its peers should use that address too:",
                    false => {
                        "If the move is meant, follow \"Change a node's address\" in muster's docs/runbooks.md. \
                              Once the member answers there:"
                    }
                };
                Remedy::say(lead_in).run(match mode {
                    Mode::Enforce => Command::UpdateAddress(node.clone()),
                    Mode::Observe | Mode::Release => Command::UpdatePeerUrl(member.id, url.clone()),
                })
            }
            Self::Conflict { node, holder, dispute, .. } => for_conflict(node, holder, *dispute),
            Self::NotMember { likely: Some(likely), .. } => Remedy::say(format!(
                "Member {likely} may be its own. If so, correct the name or address that is reported."
            )),
            Self::NotMember { node, .. } => Remedy::say("To join it again, as root on that machine:")
                .run(Command::Rejoin)
                .then("Or if the machine has gone for good:")
                .run(Command::DeleteNode(node.clone())),
            Self::Unbound { doubt: Doubt::SeveralMembers, .. } => Remedy::say("Remove the stale ones by ID."),
            Self::Unbound { node, doubt: Doubt::NotItsAddress, .. } => {
                Remedy::say("If the report is true:").run(Command::LabelAsEtcd(node.clone()))
            }
            Self::OutOfSight { is_bound: true, .. } => {
                Remedy::say("The Node is bound all the same, so nothing is needed.")
            }
            Self::OutOfSight { .. } => Remedy::say(
                "Mount a file with the chart's agent.hostPaths, or let it read another user's with readAnyOwner. \
                 Otherwise give the agent --etcd-name and --etcd-address.",
            ),
            Self::DrainsBlocked(absentees) => drains::for_blocked(absentees),
            Self::GuardLifted => Remedy::for_lifted_guard(),
            Self::GuardMissing => {
                Remedy::say("If that lasts, apply the chart again with drainGuard.enabled, or take --drain-guard out.")
            }
            Self::Unguarded(_) => Remedy::say(
                "One starts in seconds. If not, its Events say why, or the coordinator's log if the Pod is missing.",
            ),
            Self::LeftoverFinalizer { .. } => Remedy::say("Go back to enforce mode, or:").run(Command::Release),
            Self::NoSnapshot => Remedy::say("Status shows one as soon as it has been saved."),
            Self::SnapshotOverdue { .. } => {
                Remedy::say("The log of the last Job says why. To find it:").run(Command::ListSnapshotJobs)
            }
            Self::SnapshotStranded { .. } => {
                Remedy::say("Take another now: see \"No recent snapshot\" in muster's docs/runbooks.md.")
            }
            Self::DistributionRemoves => Remedy::say("Check before you delete a Node:").run(Command::CheckAnyNode),
        }
    }
}

/// Both commands look at the other members first, and refuse where they would do harm.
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

fn for_ignored_annotation(node: &NodeName, mode: Mode) -> Remedy {
    let flag = Remedy::say(
        "That flag (the chart's policy.removeAnnotation) lets anyone who may patch a Node remove its member, \
         starting with this one.",
    );
    if mode != Mode::Enforce {
        return flag;
    }
    flag.then("To keep the member, and take the annotation off:")
        .run(Command::Keep(Subject::Node(node.clone())))
        .then("Or, if the member should go:")
        .run(Command::Remove(Subject::Node(node.clone())))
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

fn for_conflict(node: &NodeName, holder: &NodeName, dispute: Dispute) -> Remedy {
    match dispute {
        Dispute::BothAreUp => Remedy::say(format!("Both machines are up. Correct the agent on {node} or on {holder}.")),
        Dispute::OldClaim => Remedy::say(format!("The member that {node} had has gone. If its machine has too:"))
            .run(Command::DeleteNode(node.clone())),
        Dispute::Movable => {
            Remedy::say(format!("Correct the agent on {node}. If {holder} was renamed, this moves the member:"))
                .run(Command::DeleteNode(holder.clone()))
        }
        Dispute::Immovable => Remedy::say(format!(
            "Correct the agent on {node}. Even if {holder} was renamed, deleting it now could remove the member."
        )),
    }
}

fn for_orphan(voter: &Member, seems_gone: bool, kept: Option<&Kept>) -> Remedy {
    let advice = match kept {
        Some(kept) => for_kept(kept),
        None if !voter.has_started() => Remedy::say("If a node is joining, wait."),
        None => Remedy::say("If it is in use, run an agent on its node."),
    };
    // Whoever is in a hurry pastes the command that they see, and a voter that runs is almost certainly wanted.
    let lead_in = match voter.has_started() {
        true if !seems_gone => return advice,
        true => "If it has gone for good:",
        false => "If the join failed:",
    };
    advice.then(lead_in).run(Command::Remove(Subject::Member(voter.id)))
}

fn for_kept(Kept { node, labels }: &Kept) -> Remedy {
    let restart = Remedy::say(format!("To get Node {node} back, restart the kubelet (or k3s or RKE2) on its machine:"))
        .run(Command::RestartKubelet);
    match labels.is_empty() {
        true => restart.then("Then give it a role label:").run(Command::LabelAsEtcd(node.clone())),
        false => restart.then("Then give it the labels that it had:").run(Command::Label(node.clone(), labels.clone())),
    }
}
