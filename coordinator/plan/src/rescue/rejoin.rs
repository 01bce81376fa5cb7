//! Which cluster a host is to join again.

use muster_common::address::Endpoint;

use super::survey::{Seen, Survey};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unjoinable {
    /// This host's member works, and nothing has replaced its cluster.
    Healthy,
    /// These were asked.
    NoQuorum(Vec<Endpoint>),
    TwoClusters(Endpoint, Endpoint),
    /// This host's data is a recovery's, and that member's is from before it.
    Replaced(Endpoint),
}

/// Where the answer is the cluster of this host's own working member, only the coordinator can tell whether that member
/// has diverged.
pub fn cluster_to_join(survey: &Survey) -> Result<&Seen, Unjoinable> {
    let own_works = survey.own.working().is_some();
    let Some((endpoint, best)) = survey.working().max_by_key(|(_, seen)| seen.revision) else {
        return Err(if own_works {
            Unjoinable::Healthy
        } else {
            Unjoinable::NoQuorum(survey.others.keys().cloned().collect())
        });
    };
    // Two old members that come back make a quorum of their own, and look healthy to each other.
    let prevails = |other: &Seen| other.cluster == best.cluster || best.replaces(other);
    if survey.own.working().is_some_and(|own| !prevails(own)) {
        return Err(Unjoinable::Healthy);
    }
    if survey.own.survivor().is_some_and(|own| own.replaces(best)) {
        return Err(Unjoinable::Replaced(endpoint.clone()));
    }
    match survey.working().find(|(_, other)| !prevails(other)) {
        Some((rival, _)) => Err(Unjoinable::TwoClusters(endpoint.clone(), rival.clone())),
        None => Ok(best),
    }
}
