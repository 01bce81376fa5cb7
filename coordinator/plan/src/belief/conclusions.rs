//! The queries on `Belief`: the cluster as the planner sees it, and where to probe and write next.

use std::time::Duration;

use muster_common::{
    address::Endpoint,
    names::{MemberId, Program},
    report::Claim,
    time::Time,
};

use super::{
    followed::Followed,
    lease::Proof,
    reading::{Handshake, Keys, Reading},
    readings::Origin,
    state::{Belief, QUORUM_LOST_FOR},
};
use crate::model::{Alarm, Cluster, Details, Member, Silence, World, store::List};

/// How long a member list stays fresh. Longer than the time between two rounds of probes.
const LISTING_LASTS: Duration = Duration::from_millis(1500);

impl Belief {
    /// A `World` that has etcd's state but no Nodes. Its API addresses are the list last written to etcd.
    pub fn world(&self) -> World {
        let api_addresses = self
            .store()
            .iter()
            .flat_map(|store| store.list(List::ApiAddresses))
            .filter_map(|entry| entry.parse().ok())
            .collect();
        let (store, rewound) = (self.store().cloned(), self.followed.is_rewound());
        World { cluster: self.cluster(), store, rewound, api_addresses, ..World::default() }
    }

    pub fn cluster(&self) -> Option<Cluster> {
        let Followed { id, members, listing, .. } = &self.followed;
        let id = id.filter(|_| !members.is_empty())?;
        let best = self.readings.best_from_any_member(&self.followed).map(|heard| heard.answer);
        // A Lease renewal needs etcd's quorum. If the Lease has been renewed since muster last saw a quorum, then etcd
        // works, and the fault is in muster's path to it.
        let renewed_since = self.lease.renewed_at() > self.quorum_at.map(|at| at + QUORUM_LOST_FOR / 2);
        Some(Cluster {
            id,
            members: members.values().map(|listed| (listed.id, self.described(listed))).collect(),
            listed_at: listing.map(|listing| listing.began),
            leader: self
                .readings
                .leader(&self.followed)
                .map(|(leader, _)| leader)
                .filter(|id| members.contains_key(id)),
            revision: best.map_or(0, |answer| answer.revision),
            alarms: best.map(|answer| answer.alarms.clone()).unwrap_or_default(),
            strangers: self.strangers().map(|(heard, stranger)| (heard.from.clone(), stranger)).collect(),
            api_takes_writes: renewed_since && self.lease.is_live(self.lives.now),
            comparison: self.hashes.comparison.clone(),
            lacks_compaction: self.lacks_compaction(),
        })
    }

    fn described(&self, listed: &Member) -> Member {
        let (contact, steadiness) = self.lives.of(listed.id);
        let heard = self.readings.best_from(&self.followed, listed.id);
        let own = heard.map(|heard| heard.answer);
        let error = self.readings.at_urls_of(listed).flatten().next().map(|last| match &last.reading.answer {
            Ok(other) if other.member == listed.id => "what answers under its ID has other data".to_owned(),
            Ok(other) => format!("member {} of cluster {} answers at its address", other.member, other.cluster),
            Err(failure) => failure.words.clone(),
        });
        let mut details =
            own.map_or(Details { error: error.unwrap_or_default(), ..Details::default() }, |own| own.details.clone());
        details.space.quota = details.space.quota.or(self.quota_of(listed.id));
        // Only the leader can report on a silent member, so for such a member use the lag of one that has quorum.
        let lag = own.or(self.readings.quorum(&self.followed).map(|heard| heard.answer)).map(|answer| answer.lag);
        let answers = self.readings.ours(&self.followed).filter(|heard| heard.answer.member == listed.id);
        Member {
            addresses: self.addresses(listed),
            contact,
            steady_at: steadiness.steady_at(),
            failed_at: steadiness.failed_at(),
            lag: lag.unwrap_or_default(),
            details,
            found_at: answers.map(|heard| (heard.from.clone(), heard.at)).collect(),
            learning: self.learners.of(listed.id),
            vitals: self.vitals_of(listed),
            ..listed.clone()
        }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    pub fn keys(&self) -> &Keys {
        self.followed.keyspace.keys()
    }

    /// How often etcd has gone back in time or become another cluster. Each time, all earlier reads become invalid.
    pub fn restores(&self) -> u64 {
        self.restores
    }

    pub fn lists(&self, claim: &Claim) -> bool {
        self.followed.members.values().any(|member| member.name == claim.name.as_str())
    }

    /// Where to probe, and the last reading from there.
    pub fn readings(&self) -> impl Iterator<Item = (&Endpoint, Option<&Reading>)> {
        self.readings.0.iter().map(|(endpoint, last)| (endpoint, last.as_ref().map(|last| &last.reading)))
    }

    /// How the endpoints fail to answer. `None` unless every endpoint has been probed and has failed.
    pub fn silence(&self) -> Option<Silence> {
        let handshakes = self.readings().map(|(_, last)| Some(last?.answer.as_ref().err()?.handshake));
        let speaks_tls = handshakes.collect::<Option<Vec<Handshake>>>()?.contains(&Handshake::SpeaksTls);
        Some(if speaks_tls { Silence::SpeaksTls } else { Silence::Complete })
    }

    /// Whether a routine probe of an endpoint can leave out the members and the keys, since another fetches them.
    pub fn is_brief_enough(&self, endpoint: &Endpoint, now: Time) -> bool {
        let is_proven =
            self.readings.get(endpoint).is_some_and(|last| last.origin == Origin::Ours && last.proof == Proof::Ours);
        let is_listed = self.followed.listing.is_some_and(|listing| now < listing.began + LISTING_LASTS);
        is_proven && is_listed && self.writer() != Some(endpoint)
    }

    /// etcd's leader and its endpoint, if a silent member makes its peer traffic counters worth reading.
    pub fn traffic_source(&self) -> Option<(MemberId, &Endpoint)> {
        let (leader, _) = self.readings.leader(&self.followed).filter(|_| self.lives.need_peer_traffic())?;
        Some((leader, self.endpoint_of(leader)?))
    }

    /// Whether on-demand probes should also read the leader's peer traffic counters, which costs more than they do.
    pub fn needs_fresh_traffic(&self) -> bool {
        self.lives.need_fresh_traffic()
    }

    /// Whether NOSPACE is raised. `None` unless a member with quorum answers; none does while it defragments.
    pub fn is_full(&self) -> Option<bool> {
        let alarms = &self.readings.quorum(&self.followed)?.answer.alarms;
        Some(alarms.iter().any(|(_, alarm)| *alarm == Alarm::NoSpace))
    }

    /// Whether it matters that an endpoint does not answer. One that is only in `--etcd-endpoints` may have left etcd
    /// long ago, so it matters only while no member has quorum.
    pub fn misses(&self, endpoint: &Endpoint) -> bool {
        self.writer().is_none() || self.listed_endpoints().any(|listed| listed == *endpoint)
    }

    pub fn endpoint_of(&self, member: MemberId) -> Option<&Endpoint> {
        self.readings.best_from(&self.followed, member).map(|heard| heard.from)
    }

    /// Whether the member that takes our writes has been checked against the Lease by a probe begun at `time` or later.
    /// Until the Lease is renewed, a copy of etcd made while nobody held the Lease looks as good as the original.
    pub fn writer_is_checked_since(&self, time: Time) -> bool {
        self.best_writer()
            .is_some_and(|heard| heard.at >= time && matches!(heard.proof, Proof::Ours | Proof::Absent { .. }))
    }
}
