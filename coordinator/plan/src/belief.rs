//! What muster believes about etcd: which cluster is ours, who lives, and whether it has been restored.
//!
//! Readings go in one at a time, each with its own times. They overlap and may disagree. `tests/belief` steps through
//! them in the same way.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use muster_common::{
    address::{Endpoint, Host},
    names::{ClusterId, MemberId, NodeName, Program},
    report::Claim,
    time::Time,
};

use crate::{
    cluster::{Cluster, Details, Member, Stranger},
    store::{List, Revision, Store, Writes},
    world::World,
};

mod followed;
mod identity;
mod keyspace;
mod lease;
mod life;
mod reading;
mod readings;
mod steadiness;
mod witness;

use followed::{Followed, Taken};
use lease::{LeaseLog, Proof};
use life::Lives;
use reading::endpoints;
pub use reading::{Answer, Content, Door, Entry, Failure, Keys, Reading, Testimony};
use readings::{Heard, Judged, Readings, Standing};

/// An election must not be mistaken for the death of the cluster.
const QUORUM_LOST_FOR: Duration = Duration::from_secs(5);
/// Healthy members' probes of one round begin within this long of each other.
const ROUND: Duration = Duration::from_millis(100);
/// Longer than the time between two rounds.
const LISTING_LASTS: Duration = Duration::from_millis(1500);
/// How long the agents on members take to find a new leader.
const AGENTS_RETURN_IN: Duration = Duration::from_secs(3);
const MOST_ENDPOINTS: usize = 64;

#[derive(Clone, Debug)]
pub struct Belief {
    program: Program,
    /// From `--etcd-endpoints`.
    seeds: Vec<Endpoint>,
    steady_delay: Duration,
    hints: Hints,
    /// The agents that are connected and claim a member.
    agents: BTreeMap<NodeName, Claim>,
    lease: LeaseLog,
    /// The addresses of the host names in peer URLs.
    resolved: BTreeMap<String, BTreeSet<IpAddr>>,
    readings: Readings,
    followed: Followed,
    lives: Lives,
    quorum_at: Option<Time>,
    restores: u64,
}

/// What the Nodes say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// Where members may be.
    pub addresses: Vec<IpAddr>,
    /// The Nodes have been listed, and none has muster's finalizer.
    pub is_first_install: bool,
}

/// What a reading led to, besides a new view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// It had to be set aside, so another round of probes is needed.
    InDoubt,
    WentBack,
    NewCluster {
        old: ClusterId,
        new: ClusterId,
    },
}

/// What goes in.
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
            followed: Followed::default(),
            lives: Lives::default(),
            quorum_at: None,
            restores: 0,
        }
    }

    pub fn take(&mut self, endpoint: &Endpoint, reading: Reading) -> Option<News> {
        self.readings.0.get(endpoint)?;
        self.lives.tick(reading.finished);
        self.lease.is_in_etcd |= reading.answer.as_ref().is_ok_and(|answer| answer.lease > Some(0));
        let mut news = self.judge_and_take(endpoint, reading);

        if self.identity().was_misled() {
            self.followed = Followed::default();
        }
        if let Some(chosen) = self.identity().choose() {
            let (from, followed) = (chosen.from.clone(), Followed::chosen_by(chosen.answer));
            let old = std::mem::replace(&mut self.followed, followed).id;
            news = old.zip(self.followed.id).map(|(old, new)| News::NewCluster { old, new });
            self.judge_again(&from);
        }
        if matches!(news, Some(News::WentBack | News::NewCluster { .. })) {
            self.restores += 1;
            self.lives.forget();
        }
        self.readings.keep_only(self.wanted_endpoints());
        self.update_lives();
        news
    }

    pub fn take_testimony(&mut self, testimony: Testimony) {
        self.lives.tick(testimony.finished);
        self.lives.witness.take(testimony);
        self.update_lives();
    }

    /// The API has shown muster's Lease at this version, or shown that there is none. Returns whether to probe again.
    pub fn saw_lease(&mut self, version: Option<Revision>, now: Time) -> bool {
        self.lease.saw(version, now)
    }

    /// A connected agent's claim, or the end of it.
    pub fn agent(&mut self, node: &NodeName, claim: Option<Claim>) {
        match claim {
            Some(claim) => self.agents.insert(node.clone(), claim),
            None => self.agents.remove(node),
        };
    }

    /// Call on becoming the leader, which is the only replica that agents report to.
    pub fn await_agents(&mut self, now: Time) {
        self.lives.agents_due = now + AGENTS_RETURN_IN;
        self.update_lives();
    }

    /// Takes in one of this replica's own writes, which saves waiting for a probe.
    pub fn wrote(&mut self, writes: Writes, revision: Revision, now: Time) {
        self.followed.keyspace.take_write(writes, revision, &self.program, now);
    }

    pub fn hint(&mut self, hints: Hints) {
        self.hints = hints;
        self.readings.keep_only(self.wanted_endpoints());
    }

    /// Returns whether it is news. A name that is not in `found` keeps the addresses that it last had.
    pub fn resolve(&mut self, found: BTreeMap<String, BTreeSet<IpAddr>>) -> bool {
        let (before, names) = (self.resolved.clone(), self.peer_names());
        self.resolved.extend(found);
        self.resolved.retain(|name, _| names.contains(name));
        self.resolved != before
    }

    fn judge_and_take(&mut self, endpoint: &Endpoint, reading: Reading) -> Option<News> {
        let judged = self.identity().judge(endpoint, reading);
        let Judged { reading, proof, standing } = judged.clone();
        self.readings.0.insert(endpoint.clone(), Some(judged));
        let answer = reading.answer.ok().filter(|_| standing == Standing::Ours)?;
        if !answer.healthy {
            self.followed.take_own_copy(answer.content?, &self.program, self.lives.now);
            return None;
        }
        self.quorum_at = self.quorum_at.max(Some(reading.started));
        self.followed.is_confirmed |= match proof {
            Proof::Ours => true,
            Proof::Absent { .. } => !answer.lacks_our_keys(),
            Proof::NotOurs | Proof::Ahead(_) | Proof::Unavailable => false,
        };
        match self.followed.take_linearizable(answer, &self.program, reading.started, self.lives.now) {
            Taken::Whole => None,
            Taken::WentBack => Some(News::WentBack),
            Taken::InDoubt => Some(News::InDoubt),
        }
    }

    /// Once another cluster is followed, the last readings mean something else. The one that chose it goes first.
    fn judge_again(&mut self, first: &Endpoint) {
        let last = self.readings.0.iter_mut().filter_map(|(from, last)| Some((from.clone(), last.take()?.reading)));
        let mut last: Vec<(Endpoint, Reading)> = last.collect();
        last.sort_by_key(|(from, _)| from != first);
        for (from, mut reading) in last {
            // The others' lists and keys were read before the choice, so only their health is taken.
            if let Some(answer) = reading.answer.as_mut().ok().filter(|answer| from != *first && self.agrees(answer)) {
                answer.content = None;
            }
            self.judge_and_take(&from, reading);
        }
    }

    fn agrees(&self, answer: &Answer) -> bool {
        answer.content.as_ref().is_some_and(|content| content.members == self.followed.members)
    }

    fn update_lives(&mut self) {
        let records = self.store().map(|store| &store.records);
        let is_attended = |member: &&Member| {
            let holder = records.and_then(|records| records.holder(member.id));
            holder.is_some_and(|(_, record)| self.agents.contains_key(&record.node))
                || self.agents.values().any(|claim| claim.name.as_str() == member.name)
        };
        let attended = self.followed.members.values().filter(is_attended).map(|member| member.id).collect();
        let diverged: Vec<MemberId> = self.strangers().filter_map(|(_, stranger)| stranger.diverged()).collect();
        let answers = self.readings.answers().filter(|heard| diverged.contains(&heard.answer.member));
        self.lives.update(&life::Evidence {
            followed: &self.followed,
            readings: &self.readings,
            diverged: answers.map(|heard| (heard.answer.member, heard)).collect(),
            attended,
            steady_delay: self.steady_delay,
        });
    }

    fn identity(&self) -> identity::Evidence<'_> {
        let now = self.lives.now;
        let has_watched_long_enough = now.saturating_sub(self.lives.awake_since) > QUORUM_LOST_FOR;
        let is_lost =
            self.without_quorum_for(now) > QUORUM_LOST_FOR && has_watched_long_enough && self.writer().is_none();
        let Self { seeds, readings, followed, lease, hints, .. } = self;
        identity::Evidence { seeds, readings, followed, lease, is_first_install: hints.is_first_install, is_lost, now }
    }

    fn strangers(&self) -> impl Iterator<Item = (Heard<'_>, Stranger)> {
        // A member that has just been removed was no stranger when it answered.
        let is_outdated = |heard: &Heard| {
            Some(heard.answer.cluster) == self.followed.id
                && self.followed.listing.is_some_and(|last| heard.at < last.changed)
        };
        let strangers =
            self.readings.answers().filter(move |heard| heard.standing == Standing::NotOurs && !is_outdated(heard));
        strangers.map(|heard| (heard, self.identity().stranger(heard)))
    }

    fn wanted_endpoints(&self) -> BTreeSet<Endpoint> {
        let mut wanted: BTreeSet<Endpoint> =
            self.seeds.iter().cloned().chain(self.listed_endpoints()).take(MOST_ENDPOINTS).collect();
        let every_seed_was_tried = self.seeds.iter().all(|seed| self.readings.get(seed).is_some());
        let is_in_hand = self.writer().is_some() && self.followed.is_confirmed;
        if !is_in_hand && every_seed_was_tried {
            // Every member that was known may have been replaced or wiped.
            // The seeds say which scheme and port to try.
            for guess in self.hints.addresses.iter().flat_map(|&ip| self.seeds.iter().map(move |seed| at(ip, seed))) {
                if wanted.len() < MOST_ENDPOINTS {
                    wanted.insert(guess);
                }
            }
        }
        wanted
    }

    fn listed_endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.followed.members.values().flat_map(|member| endpoints(&member.client_urls))
    }
}

/// What comes out.
impl Belief {
    /// A world with etcd in it, and no word of the Nodes. Its API addresses are the ones last written.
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
        // The API cannot take a write without its etcd, so one that it took since shows that the fault is muster's own.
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
            alarms: best.map(|answer| answer.alarms.clone()).unwrap_or_default(),
            strangers: self.strangers().map(|(heard, stranger)| (heard.from.clone(), stranger)).collect(),
            api_takes_writes: renewed_since && self.lease.is_live(self.lives.now),
        })
    }

    fn described(&self, listed: &Member) -> Member {
        let (contact, steady_at) = self.lives.of(listed.id);
        let own = self.readings.best_from(&self.followed, listed.id).map(|heard| heard.answer);
        let error = self.readings.at_urls_of(listed).flatten().next().map(|last| match &last.reading.answer {
            Ok(other) if other.member == listed.id => "what answers under its ID has other data".to_owned(),
            Ok(other) => format!("member {} of cluster {} answers at its address", other.member, other.cluster),
            Err(failure) => failure.words.clone(),
        });
        let details =
            own.map_or(Details { error: error.unwrap_or_default(), ..Details::default() }, |own| own.details.clone());
        // What is known of a silent member comes by way of the leader.
        let lag = own.or(self.readings.quorum(&self.followed).map(|heard| heard.answer)).map(|answer| answer.lag);
        Member {
            addresses: self.addresses(listed),
            contact,
            steady_at,
            lag: lag.unwrap_or_default(),
            details,
            ..listed.clone()
        }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    pub fn store(&self) -> Option<&Store> {
        self.followed.keyspace.store()
    }

    pub fn keys(&self) -> &Keys {
        self.followed.keyspace.keys()
    }

    /// How often etcd has gone back in time, or become another cluster. Whatever was read before the last time is void.
    pub fn restores(&self) -> u64 {
        self.restores
    }

    /// How long it is since a member last proved quorum, or since this replica started.
    pub fn without_quorum_for(&self, now: Time) -> Duration {
        now.saturating_sub(self.quorum_at.unwrap_or_default())
    }

    pub fn lists(&self, claim: &Claim) -> bool {
        self.followed.members.values().any(|member| member.name == claim.name.as_str())
    }

    /// Where to probe, and the last reading from there.
    pub fn readings(&self) -> impl Iterator<Item = (&Endpoint, Option<&Reading>)> {
        self.readings.0.iter().map(|(endpoint, last)| (endpoint, last.as_ref().map(|last| &last.reading)))
    }

    /// Whether a routine probe of an endpoint can leave out the members and the keys, since another fetches them.
    pub fn is_brief_enough(&self, endpoint: &Endpoint, now: Time) -> bool {
        let is_proven = self
            .readings
            .get(endpoint)
            .is_some_and(|last| last.standing == Standing::Ours && last.proof == Proof::Ours);
        let is_listed = self.followed.listing.is_some_and(|listing| now < listing.began + LISTING_LASTS);
        is_proven && is_listed && self.writer() != Some(endpoint)
    }

    /// etcd's leader and where it is, while there is a member to ask it about.
    pub fn witness(&self) -> Option<(MemberId, &Endpoint)> {
        let (leader, _) = self.readings.leader(&self.followed).filter(|_| self.lives.need_witness())?;
        Some((leader, self.endpoint_of(leader)?))
    }

    /// Whether an endpoint's silence matters. A seed may have left etcd long ago.
    pub fn misses(&self, endpoint: &Endpoint) -> bool {
        self.writer().is_none() || self.listed_endpoints().any(|listed| listed == *endpoint)
    }

    pub fn endpoint_of(&self, member: MemberId) -> Option<&Endpoint> {
        self.readings.best_from(&self.followed, member).map(|heard| heard.from)
    }

    /// Where to send a write, if any member still proves quorum.
    pub fn writer(&self) -> Option<&Endpoint> {
        self.best_writer().map(|heard| heard.from)
    }

    /// Whether the writer has been held against the Lease as it was at this time. Until the Lease is renewed, a copy
    /// that was made while nobody held it looks as good as the original.
    pub fn writer_is_checked_since(&self, time: Time) -> bool {
        self.best_writer()
            .is_some_and(|heard| heard.at >= time && matches!(heard.proof, Proof::Ours | Proof::Absent { .. }))
    }

    fn best_writer(&self) -> Option<Heard<'_>> {
        let best = self.readings.quorum(&self.followed)?;
        // Going straight to etcd's leader saves a hop, unless it has failed to keep up with the others.
        let keeps_up = |heard: &Heard| self.followed.listing.is_none_or(|listing| heard.at + ROUND >= listing.began);
        let leader = self.readings.best_from(&self.followed, best.answer.leader);
        Some(leader.filter(|heard| heard.answer.healthy && keeps_up(heard)).unwrap_or(best))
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

    fn addresses(&self, member: &Member) -> BTreeSet<IpAddr> {
        let addresses = endpoints(&member.peer_urls).flat_map(|endpoint| match endpoint.host {
            Host::Ip(ip) => BTreeSet::from([ip]),
            Host::Name(name) => self.resolved.get(&name).cloned().unwrap_or_default(),
        });
        addresses.collect()
    }
}

fn at(ip: IpAddr, like: &Endpoint) -> Endpoint {
    Endpoint { host: Host::Ip(ip), ..*like }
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
