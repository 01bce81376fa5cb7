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
    names::{ClusterId, MemberId, Program},
    report::Claim,
    time::Time,
};

use crate::{
    cluster::{Cluster, Member, Stranger},
    store::{Revision, Store, Writes},
    world::World,
};

mod followed;
mod keyspace;
mod life;
mod reading;
mod readings;

use followed::{Followed, Taken};
use life::Lives;
use reading::endpoints;
pub use reading::{Answer, Content, Entry, Keys, Reading};
use readings::{Heard, Readings};

/// An election must not be mistaken for the death of the cluster.
const QUORUM_LOST_FOR: Duration = Duration::from_secs(5);
/// Healthy members' probes of one round begin within this long of each other.
const ROUND: Duration = Duration::from_millis(100);
const MOST_ENDPOINTS: usize = 64;

#[derive(Clone, Debug)]
pub struct Belief {
    program: Program,
    /// From `--etcd-endpoints`.
    seeds: Vec<Endpoint>,
    /// Where the Nodes say that members may be.
    hints: Vec<IpAddr>,
    /// The addresses of the host names in peer URLs.
    resolved: BTreeMap<String, BTreeSet<IpAddr>>,
    readings: Readings,
    followed: Followed,
    lives: Lives,
    quorum_at: Option<Time>,
    restores: u64,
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
    pub fn new(program: &Program, seeds: Vec<Endpoint>) -> Self {
        Self {
            program: program.clone(),
            readings: Readings(seeds.iter().map(|seed| (seed.clone(), None)).collect()),
            seeds,
            hints: Vec::new(),
            resolved: BTreeMap::new(),
            followed: Followed::default(),
            lives: Lives::default(),
            quorum_at: None,
            restores: 0,
        }
    }

    pub fn take(&mut self, endpoint: &Endpoint, reading: Reading) -> Option<News> {
        let now = reading.finished;
        self.lives.tick(now);
        *self.readings.0.get_mut(endpoint)? = Some(reading.clone());

        let mut news: Option<News> = None;
        let chosen = self.choose().cloned();
        if let Some(Reading { answer: Ok(answer), .. }) = &chosen {
            news = self.followed.id.map(|old| News::NewCluster { old, new: answer.cluster });
            self.followed = Followed::new(answer.cluster);
        }
        let reading = chosen.unwrap_or(reading);
        if let Some(answer) = reading.answer.ok().filter(|answer| self.stranger(answer).is_none()) {
            news = news.or(self.take_answer(answer, reading.started, now));
        }
        self.restores += u64::from(matches!(news, Some(News::WentBack | News::NewCluster { .. })));
        self.lives.note_silence(&self.followed, &self.readings);
        self.readings.keep_only(self.wanted_endpoints());
        news
    }

    /// Takes in one of this replica's own writes, which saves waiting for a probe.
    pub fn wrote(&mut self, writes: Writes, revision: Revision, now: Time) {
        self.followed.keyspace.take_write(writes, revision, &self.program, now);
    }

    pub fn hint(&mut self, addresses: Vec<IpAddr>) {
        self.hints = addresses;
        self.readings.keep_only(self.wanted_endpoints());
    }

    /// Returns whether it is news. A name that is not in `found` keeps the addresses that it last had.
    pub fn resolve(&mut self, found: BTreeMap<String, BTreeSet<IpAddr>>) -> bool {
        let (before, names) = (self.resolved.clone(), self.peer_names());
        self.resolved.extend(found);
        self.resolved.retain(|name, _| names.contains(name));
        self.resolved != before
    }

    fn take_answer(&mut self, answer: Answer, started: Time, now: Time) -> Option<News> {
        if !answer.healthy {
            self.followed.take_own_copy(answer.content?, &self.program, now);
            return None;
        }
        self.quorum_at = self.quorum_at.max(Some(started));
        match self.followed.take_linearizable(answer.content?, &self.program, started, now) {
            Taken::Whole => None,
            Taken::WentBack => Some(News::WentBack),
            Taken::InDoubt => Some(News::InDoubt),
        }
    }
}

/// Which etcd is ours.
impl Belief {
    /// The reading of a cluster to follow from now on, if it is time for a change.
    fn choose(&self) -> Option<&Reading> {
        let healthy = self.readings.all().filter(|reading| reading.is_healthy());
        if self.followed.id.is_some() {
            let is_other = |answer: &Answer| Some(answer.cluster) != self.followed.id;
            return healthy.filter(|reading| reading.answer.as_ref().is_ok_and(is_other)).find(|_| self.is_lost());
        }
        // The order of --etcd-endpoints decides, not the speed of the answers.
        let mut seeds = self.seeds.iter().map(|seed| self.readings.get(seed));
        match seeds.find(|reading| reading.is_none_or(Reading::is_healthy)) {
            Some(first_unless_awaited) => first_unless_awaited,
            None => healthy.chain(self.readings.all().filter(|reading| reading.answer.is_ok())).next(),
        }
    }

    /// Whether the known members have been without quorum for long enough to follow others.
    fn is_lost(&self) -> bool {
        let has_watched_long_enough = self.lives.read_at.saturating_sub(self.lives.awake_since) > QUORUM_LOST_FOR;
        self.without_quorum_for(self.lives.read_at) > QUORUM_LOST_FOR
            && has_watched_long_enough
            && self.writer().is_none()
    }

    fn stranger(&self, answer: &Answer) -> Option<Stranger> {
        if Some(answer.cluster) != self.followed.id {
            return Some(Stranger::OtherCluster(answer.cluster));
        }
        // Members that `--force-new-cluster` left behind keep our ID, and can form a quorum of their own for as long
        // as they cannot reach the survivor.
        let is_unlisted = self.followed.listing.is_some() && !self.followed.members.contains_key(&answer.member);
        (answer.healthy && is_unlisted && !self.is_lost()).then_some(Stranger::SplitOffCopy)
    }

    fn wanted_endpoints(&self) -> BTreeSet<Endpoint> {
        let mut wanted: BTreeSet<Endpoint> =
            self.seeds.iter().cloned().chain(self.listed_endpoints()).take(MOST_ENDPOINTS).collect();
        let every_seed_was_tried = self.seeds.iter().all(|seed| self.readings.get(seed).is_some());
        if self.writer().is_none() && every_seed_was_tried {
            // Every member that was known may have been replaced. The seeds say which scheme and port to try.
            for guess in self.hints.iter().flat_map(|&ip| self.seeds.iter().map(move |seed| at(ip, seed))) {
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
    /// A world with etcd in it, and no word of the Nodes.
    pub fn world(&self) -> World {
        let store = self.store().cloned();
        World { cluster: self.cluster(), store, rewound: self.followed.is_rewound(), ..World::default() }
    }

    pub fn cluster(&self) -> Option<Cluster> {
        let Followed { id, members, listing, .. } = &self.followed;
        let id = id.filter(|_| !members.is_empty())?;
        let best = self.readings.best_from_any_member(&self.followed).map(|heard| heard.answer);
        let described = members.values().map(|listed| {
            let (contact, details) = self.lives.describe(&self.followed, &self.readings, listed);
            // An alarm outlives the member that raised it, and still stops the cluster.
            let is_first = members.keys().next() == Some(&listed.id);
            let is_its = |owner: &MemberId| *owner == listed.id || (is_first && !members.contains_key(owner));
            let alarms = best.iter().flat_map(|answer| &answer.alarms).filter(|(owner, _)| is_its(owner));
            let alarms = alarms.map(|(_, alarm)| alarm.clone()).collect();
            (listed.id, Member { addresses: self.addresses(listed), contact, details, alarms, ..listed.clone() })
        });
        // A member that has just been removed was no stranger when it answered.
        let is_outdated =
            |heard: &Heard| heard.answer.cluster == id && listing.is_some_and(|last| heard.at < last.changed);
        let strangers = self.readings.answers().filter(|heard| !is_outdated(heard));
        Some(Cluster {
            id,
            members: described.collect(),
            listed_at: listing.map(|listing| listing.began),
            leader: best.map(|answer| answer.leader).filter(|leader| members.contains_key(leader)),
            strangers: strangers.filter_map(|heard| Some((heard.from.clone(), self.stranger(heard.answer)?))).collect(),
        })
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
    pub fn readings(&self) -> &BTreeMap<Endpoint, Option<Reading>> {
        &self.readings.0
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
        let best = self.readings.best_from_any_member(&self.followed).filter(|heard| heard.answer.healthy)?;
        // Going straight to etcd's leader saves a hop, unless it has failed to keep up with the others.
        let keeps_up = |heard: &Heard| self.followed.listing.is_none_or(|listing| heard.at + ROUND >= listing.began);
        let leader = self.readings.best_from(&self.followed, best.answer.leader);
        Some(leader.filter(|heard| heard.answer.healthy && keeps_up(heard)).unwrap_or(best).from)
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
