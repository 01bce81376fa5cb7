//! Why `recover` and `rejoin` refuse, in words.

use std::fmt;

use super::remedy::{Command, Remedy};
use crate::rescue::{Origin, Unjoinable, Unrecoverable};

impl fmt::Display for Unrecoverable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self {
            Self::HasQuorum(Some(endpoint)) => Remedy::say(format!(
                "{endpoint} has quorum, and a recovery would split the cluster in two. To go back to a snapshot all \
                 the same, first stop etcd on every other host. If only this host is broken:"
            ))
            .run(Command::Rejoin),
            Self::HasQuorum(None) => Remedy::say(
                "this host's member has quorum with others, and a recovery would split the cluster in two. To go back \
                 to a snapshot all the same, first stop etcd on every other host.",
            ),
            Self::MayHaveQuorum(mute) => {
                let errors: Vec<String> = mute.iter().map(|(endpoint, words)| format!("{endpoint}: {words}")).collect();
                Remedy::say(format!(
                    "a majority of the members take connections, and may have quorum ({}).",
                    errors.join("; ")
                ))
                .then("Mend what those errors name, or stop etcd on those hosts.")
            }
            Self::FurtherAhead { survivor, revision, origin } => {
                let here = match origin {
                    Origin::OwnMember { revision: Some(own) } => format!("this host's member is only at {own}"),
                    Origin::OwnMember { revision: None } => "this host's member does not say".to_owned(),
                    Origin::Snapshot { revision: own } => format!("the snapshot is only at {own}"),
                };
                Remedy::say(format!("{survivor} is further ahead: it is at revision {revision}, and {here}."))
                    .then(format!(
                        "If its data is not to be trusted, stop its etcd. Otherwise, as root on {}:",
                        survivor.host
                    ))
                    .run(Command::Recover)
            }
        };
        words.fmt(f)
    }
}

impl fmt::Display for Unjoinable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ELSEWHERE: &str = "give --etcd-endpoints the client URL of a member that works";
        match self {
            Self::Healthy => write!(
                f,
                "this host's member is healthy, so there is nothing to mend. If the cluster has been recovered on a \
                 host that this one does not know, {ELSEWHERE}"
            ),
            Self::NoQuorum(asked) if asked.is_empty() => {
                write!(f, "nothing on this host names another member; {ELSEWHERE}")
            }
            Self::NoQuorum(asked) => {
                let asked: Vec<String> = asked.iter().map(ToString::to_string).collect();
                write!(
                    f,
                    "there is no cluster with quorum at {}. If it is elsewhere, {ELSEWHERE}. If it is lost, see \
                     \"Lost quorum\" in muster's docs/runbooks.md",
                    asked.join(" or ")
                )
            }
            Self::TwoClusters(one, other) => write!(
                f,
                "{one} and {other} are two clusters, and each has quorum. Stop the etcd whose data you do not want"
            ),
            Self::Replaced(old) => write!(
                f,
                "this host's data is from a recovery, and {old} still has the cluster from before it. Run rejoin there"
            ),
        }
    }
}
