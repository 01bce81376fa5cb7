//! When a host may be made a control plane of one.

use muster_common::address::Endpoint;

use super::survey::{BUMP, Seen, Sight, Survey};

/// What would be restored. A member's revision is absent if it has not said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    OwnMember { revision: Option<i64> },
    Snapshot { revision: i64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unrecoverable {
    /// Absent for this host's own member.
    HasQuorum(Option<Endpoint>),
    /// These would be a majority, and do not say how they are.
    MayHaveQuorum(Vec<(Endpoint, String)>),
    FurtherAhead {
        survivor: Endpoint,
        revision: i64,
        origin: Origin,
    },
}

pub fn check_recovery(survey: &Survey, origin: Origin) -> Result<(), Unrecoverable> {
    // There would be two clusters, each taking writes that the other never sees.
    if let Some((endpoint, _)) = survey.working().next() {
        return Err(Unrecoverable::HasQuorum(Some(endpoint.clone())));
    }
    // A lone voter may be taken back to a snapshot, since it leaves no quorum behind.
    let is_shared = |own: &Seen| own.members.iter().filter(|member| !member.learner).count() > 1;
    if survey.own.working().is_some_and(is_shared) {
        return Err(Unrecoverable::HasQuorum(None));
    }
    // One expired certificate on this host makes a sound cluster look like that.
    let words = |(endpoint, sight): (&Endpoint, &Sight)| match sight {
        Sight::Mute(words) => Some((endpoint.clone(), words.clone())),
        _ => None,
    };
    let mute: Vec<(Endpoint, String)> = survey.others.iter().filter_map(words).collect();
    let unknown = mute.len() + usize::from(matches!(survey.own, Sight::Mute(_)));
    if !mute.is_empty() && unknown * 2 > survey.others.len() + 1 {
        return Err(Unrecoverable::MayHaveQuorum(mute));
    }
    // What it has and the origin lacks may be writes that etcd acknowledged. An unknown revision is behind any.
    let furthest = survey.survivors().max_by_key(|(_, seen)| seen.revision);
    match furthest.filter(|(_, seen)| Some(seen.revision) > origin.revision()) {
        Some((survivor, seen)) => {
            Err(Unrecoverable::FurtherAhead { survivor: survivor.clone(), revision: seen.revision, origin })
        }
        None => Ok(()),
    }
}

/// Kubernetes' watchers notice a restore only if it ends beyond every revision that they have seen. `seen_before` is the
/// highest that is known from elsewhere, and it may be from after an earlier recovery.
pub fn revision_bump(origin: Origin, seen_before: Option<i64>) -> i64 {
    let lost = seen_before.unwrap_or(0).saturating_sub(origin.revision().unwrap_or(0));
    BUMP.saturating_add(lost.max(0))
}

impl Origin {
    pub fn revision(self) -> Option<i64> {
        match self {
            Self::OwnMember { revision } => revision,
            Self::Snapshot { revision } => Some(revision),
        }
    }
}
