//! Why `recover` or `rejoin` does not go ahead, and the way on from there.

use std::fmt;

use muster_common::{address::Endpoint, names::MemberId};
use muster_plan::{Command, Remedy, Subject};

use super::survey::Damage;

const STOP_THE_OTHERS: &str = "To go back to a snapshot all the same, first stop etcd on every other host.";
const ELSEWHERE: &str = "give --etcd-endpoints the client URL of a member that works";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    HasQuorum(Endpoint),
    OwnHasQuorum,
    /// The member at this endpoint has quorum, in a cluster that this host's data replaced.
    OldClusterHasQuorum(Endpoint),
    IsFenced(Endpoint),
    OwnIsFenced,
    OwnRefuses(String),
    /// These members are running, but do not report their revision.
    MayBeAhead {
        running: Vec<(Endpoint, String)>,
        own_index: Option<u64>,
    },
    /// These members accept connections but do not answer, and could make up a majority.
    MayHaveQuorum(Vec<(Endpoint, String)>),
    /// A survivor has a higher revision than the source. `own` is `None` if this host has no data.
    FurtherAhead {
        survivor: Endpoint,
        revision: i64,
        own: Option<i64>,
        is_snapshot: bool,
    },
    NoData,
    Damaged(Damage),
    RestoreIsUnfinished {
        place: String,
        at: Option<i64>,
    },

    /// This host's member works, and nothing has replaced its cluster.
    Healthy,
    HealthyLearner(MemberId),
    NoQuorum {
        asked: Vec<Endpoint>,
        is_parked: bool,
    },
    TwoClusters(Endpoint, Endpoint),
    /// This host's data is a recovery's, and that member's is from before it.
    Replaced(Endpoint),
    /// That member's cluster is not this host's, and does not replace it.
    Unrelated(Endpoint),
    NewerHasNoQuorum {
        old: Endpoint,
        newer: Endpoint,
    },
    NotAsNamed {
        named: Endpoint,
        found: Endpoint,
    },
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.remedy().fmt(f)
    }
}

impl Refusal {
    fn remedy(&self) -> Remedy {
        match self {
            Self::HasQuorum(at) => Remedy::say(format!("{at} has quorum, and a recovery would split the cluster in two."))
                .then(STOP_THE_OTHERS)
                .then("If only this host is broken:")
                .run(Command::RejoinThrough(at.clone())),
            Self::OwnHasQuorum => {
                Remedy::say("this host's member has quorum with others, and a recovery would split the cluster in two.")
                    .then(STOP_THE_OTHERS)
            }
            Self::OldClusterHasQuorum(at) => {
                Remedy::say(format!("{at} has quorum, in the cluster that an earlier recovery of this host replaced."))
                    .then("To keep this host's data, stop etcd on the other hosts, and run this again.")
                    .then("Or, to give up this host's data and all that was written to it, and join the old cluster:")
                    .run(Command::AbandonRecovery(at.clone()))
            }
            Self::IsFenced(at) => fenced(Some(at)),
            Self::OwnIsFenced => fenced(None),
            Self::OwnRefuses(words) => {
                Remedy::say(format!("this host's member runs, and its data may be sound, but TLS with it fails: {words}."))
                    .then("A recovery would not mend that. If a certificate has expired:")
                    .run(Command::RenewCertificates)
            }
            Self::MayBeAhead { running, own_index } => Remedy::say(format!(
                "other members run and do not say how far they are, so they may have quorum or later data ({}).",
                errors(running)
            ))
            .then(own_index.map_or("This host has none of the data.".to_owned(), |index| {
                format!("This host's log is committed up to raft index {index}.")
            }))
            .then("If an error names a certificate or a port, mend that. Otherwise `kubectl muster recover --dry-run` shows")
            .then("that index on each of those hosts. Stop etcd everywhere but on the one with the highest, and recover there."),
            Self::MayHaveQuorum(hung) => {
                Remedy::say(format!("a majority of the members take connections, and may have quorum ({}).", errors(hung)))
                    .then("Mend what those errors name, or stop etcd on those hosts.")
            }
            Self::FurtherAhead { survivor, revision, own, is_snapshot } => {
                let here = match own {
                    Some(own) if *is_snapshot => format!("the snapshot is only at {own}"),
                    Some(own) => format!("this host's member is only at {own}"),
                    None => "this host has none of the cluster's data".to_owned(),
                };
                Remedy::say(format!("{survivor} is further ahead: it is at revision {revision}, and {here}."))
                    .then(format!("If its data is not to be trusted, stop its etcd. Otherwise, as root on {}:", survivor.host))
                    .run(Command::Recover)
            }
            Self::NoData => Remedy::say("this host's member has none of the cluster's data.")
                .then("Run this on a host whose member has the data, or give --snapshot."),
            Self::Damaged(Damage { is_in_log: false, why, database }) => Remedy::say(format!("{database} is damaged: {why}."))
                .then("Run this on another host that has the data, or give --snapshot."),
            Self::Damaged(Damage { why, database, .. }) => Remedy::say(format!("the write-ahead log is damaged: {why}."))
                .then("Run this on another host that has the data, if there is one.")
                .then("Otherwise this restores the database alone, and loses the writes that were only in the log:")
                .run(Command::RecoverFrom(quoted(database))),
            Self::RestoreIsUnfinished { place, at } => {
                let at = at.map(|revision| format!(" --at {revision}")).unwrap_or_default();
                Remedy::say("an earlier run has put a snapshot in place of this host's member, and was cut short.")
                    .then("To go back to the member from before it, give --snapshot the last muster-TIME folder in")
                    .then("etcd's data folder. To finish that run:")
                    .run(Command::RecoverFrom(quoted(place) + &at))
                    .then("If that snapshot has gone, this starts the control plane on what was restored:")
                    .run(Command::Unpark)
            }
            Self::Healthy => Remedy::say("this host's member is healthy, so there is nothing to mend.")
                .then(format!("If the cluster has been recovered on a host that this one does not know, {ELSEWHERE}.")),
            Self::HealthyLearner(id) => Remedy::say("this host's member is a healthy learner. To give it its vote:")
                .run(Command::Promote(Subject::Member(*id))),
            Self::NoQuorum { asked, is_parked } => no_quorum(asked, *is_parked),
            Self::TwoClusters(one, other) => Remedy::say(format!("{one} and {other} are two clusters, and each has quorum."))
                .then("Stop the etcd whose data you do not want."),
            Self::Replaced(old) => {
                Remedy::say(format!("this host's data is from a recovery, and {old} still has the cluster from before it."))
                    .then("Get etcd running here again, and run rejoin there.")
                    .then("Or, to give up this host's data and all that was written to it since the recovery:")
                    .run(Command::AbandonRecovery(old.clone()))
            }
            Self::Unrelated(other) => {
                Remedy::say(format!("this host and {other} have two clusters, and each may have writes that the other lacks."))
                    .then("To keep this one, run rejoin there. To give up this host's data and join that one:")
                    .run(Command::AbandonRecovery(other.clone()))
            }
            Self::NewerHasNoQuorum { old, newer } => {
                Remedy::say(format!("{old} has a cluster that a recovery replaced, and the new one at {newer} has no quorum."))
                    .then(format!("Bring its members back, or else run this as root on {}:", newer.host))
                    .run(Command::Recover)
            }
            Self::NotAsNamed { named, found } => {
                Remedy::say(format!("{named} is not a working member of the current cluster, which is at {found}."))
                    .then("If that is the cluster to join:")
                    .run(Command::RejoinThrough(found.clone()))
            }
        }
    }
}

/// `member` is `None` for this host's own member.
fn fenced(member: Option<&Endpoint>) -> Remedy {
    let who = member.map_or("this host's member".to_owned(), ToString::to_string);
    Remedy::say(format!("{who} has quorum, and was fenced after a recovery on another host."))
        .then("If that host still works, run rejoin here with its client URL in --etcd-endpoints.")
        .then("If it is lost for good, this puts the old cluster back in use:")
        .run(Command::UnfenceDirect(member.cloned()))
}

fn no_quorum(asked: &[Endpoint], is_parked: bool) -> Remedy {
    let places: Vec<String> = asked.iter().map(ToString::to_string).collect();
    let words = match places.is_empty() {
        true => Remedy::say(format!("nothing on this host names another member; {ELSEWHERE}.")),
        false => Remedy::say(format!("there is no cluster with quorum at {}.", places.join(" or ")))
            .then(format!("If it is elsewhere, {ELSEWHERE}."))
            .then("If it is lost, see \"Lost quorum\" in muster's docs/runbooks.md."),
    };
    match is_parked {
        true => {
            words.then("An earlier run has stopped this host's member. If the cluster needs it:").run(Command::Unpark)
        }
        false => words,
    }
}

fn errors(members: &[(Endpoint, String)]) -> String {
    members.iter().map(|(endpoint, words)| format!("{endpoint}: {words}")).collect::<Vec<_>>().join("; ")
}

/// Quotes a path for the shell. A path with a control character cannot be pasted, so it becomes `SOURCE`.
fn quoted(path: &str) -> String {
    shlex::try_quote(path).ok().filter(|_| !path.contains(char::is_control)).map_or("SOURCE".to_owned(), Into::into)
}
