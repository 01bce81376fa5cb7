//! The state of `Belief`, and the queries that `intake` and `conclusions` share.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use muster_common::{
    address::{Endpoint, Host},
    names::{NodeName, Program},
    report::Claim,
    time::Time,
};

use super::{
    followed::Followed,
    hashes::Hashes,
    identity,
    learners::Learners,
    lease::LeaseLog,
    life::Lives,
    reading::endpoints,
    readings::{Heard, Origin, ROUND, Readings},
    watched::Watched,
};
use crate::model::{Member, Store, Stranger};

/// How long quorum must be missing to count as lost, so that an election is not mistaken for that.
pub(super) const QUORUM_LOST_FOR: Duration = Duration::from_secs(5);
pub(super) const MOST_ENDPOINTS: usize = 64;

#[derive(Clone, Debug)]
pub struct Belief {
    pub(super) program: Program,
    /// From `--etcd-endpoints`.
    pub(super) seeds: Vec<Endpoint>,
    pub(super) steady_delay: Duration,
    pub(super) hints: Hints,
    /// The agents that are connected and claim a member.
    pub(super) agents: BTreeMap<NodeName, Claim>,
    pub(super) lease: LeaseLog,
    /// The addresses of the host names in peer URLs.
    pub(super) resolved: BTreeMap<String, BTreeSet<IpAddr>>,
    pub(super) readings: Readings,
    pub(super) watched: Watched,
    pub(super) hashes: Hashes,
    pub(super) followed: Followed,
    pub(super) lives: Lives,
    pub(super) learners: Learners,
    pub(super) quorum_at: Option<Time>,
    pub(super) restores: u64,
}

/// What the Kubernetes Nodes tell muster about where to find etcd.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// Where members may be: the addresses of each Node with a role label.
    pub nodes: BTreeMap<NodeName, NodeAddresses>,
    /// The Nodes have been listed, and none has muster's finalizer.
    pub is_first_install: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeAddresses {
    /// The address of the Node's member, as muster last wrote it on the Node.
    pub marked: Option<IpAddr>,
    pub own: Vec<IpAddr>,
}

impl Belief {
    pub fn new(program: &Program, seeds: Vec<Endpoint>, steady_delay: Duration) -> Self {
        Self {
            program: program.clone(),
            readings: Readings(seeds.iter().map(|seed| (seed.clone(), None)).collect()),
            seeds,
            steady_delay,
            hints: Hints::default(),
            agents: BTreeMap::new(),
            lease: LeaseLog::default(),
            resolved: BTreeMap::new(),
            watched: Watched::default(),
            hashes: Hashes::default(),
            followed: Followed::default(),
            lives: Lives::default(),
            learners: Learners::default(),
            quorum_at: None,
            restores: 0,
        }
    }

    pub fn store(&self) -> Option<&Store> {
        self.followed.keyspace.store()
    }

    /// How long it is since a member last proved quorum, or since this replica started.
    pub fn without_quorum_for(&self, now: Time) -> Duration {
        now.saturating_sub(self.quorum_at.unwrap_or_default())
    }

    /// Where to send a write, if any member still proves quorum.
    pub fn writer(&self) -> Option<&Endpoint> {
        self.best_writer().map(|heard| heard.from)
    }

    /// The host names to resolve.
    pub fn peer_names(&self) -> BTreeSet<String> {
        let peers = self.followed.members.values().flat_map(|member| endpoints(&member.peer_urls));
        let names = peers.filter_map(|peer| match peer.host {
            Host::Name(name) => Some(name),
            Host::Ip(_) => None,
        });
        names.take(MOST_ENDPOINTS).collect()
    }

    pub(super) fn best_writer(&self) -> Option<Heard<'_>> {
        let best = self.readings.quorum(&self.followed)?;
        // Going straight to etcd's leader saves a hop, unless it has failed to keep up with the others.
        let keeps_up = |heard: &Heard| self.followed.listing.is_none_or(|listing| heard.at + ROUND >= listing.began);
        let leader = self.readings.best_from(&self.followed, best.answer.leader);
        Some(leader.filter(|heard| heard.answer.healthy && keeps_up(heard)).unwrap_or(best))
    }

    pub(super) fn identity(&self) -> identity::Evidence<'_> {
        let now = self.lives.now;
        let has_watched_long_enough = now.saturating_sub(self.lives.awake_since) > QUORUM_LOST_FOR;
        let is_lost =
            self.without_quorum_for(now) > QUORUM_LOST_FOR && has_watched_long_enough && self.writer().is_none();
        let Self { seeds, readings, followed, lease, hints, .. } = self;
        identity::Evidence { seeds, readings, followed, lease, is_first_install: hints.is_first_install, is_lost, now }
    }

    pub(super) fn strangers(&self) -> impl Iterator<Item = (Heard<'_>, Stranger)> {
        // Ignore answers from before the last membership change, or a member just removed would look like a stranger.
        let is_outdated = |heard: &Heard| {
            Some(heard.answer.cluster) == self.followed.id
                && self.followed.listing.is_some_and(|last| heard.at < last.changed)
        };
        let strangers =
            self.readings.answers().filter(move |heard| heard.origin == Origin::NotOurs && !is_outdated(heard));
        strangers.map(|heard| (heard, self.identity().stranger(heard)))
    }

    /// The hosts of a member's peer URLs, resolved.
    pub(super) fn addresses(&self, member: &Member) -> BTreeSet<IpAddr> {
        let addresses = endpoints(&member.peer_urls).flat_map(|endpoint| match endpoint.host {
            Host::Ip(ip) => BTreeSet::from([ip]),
            Host::Name(name) => self.resolved.get(&name).cloned().unwrap_or_default(),
        });
        addresses.collect()
    }

    pub(super) fn listed_endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.followed.members.values().flat_map(|member| endpoints(&member.client_urls))
    }
}

impl AsRef<Self> for Belief {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl AsMut<Self> for Belief {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}
