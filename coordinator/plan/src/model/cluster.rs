//! etcd as muster believes it to be.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use muster_common::{
    address::{Endpoint, Host},
    names::{ClusterId, MemberId},
    time::{Now, Time},
};
use strum::{Display, EnumString, VariantNames};

use super::{Comparison, Learning, Space, Vitals};

/// A probe older than this is ignored, because the replica itself may have been paused since.
const RECENT: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    pub id: ClusterId,
    pub members: BTreeMap<MemberId, Member>,
    /// When the last linearizable listing began. `None` if the list is only one member's local copy.
    pub listed_at: Option<Time>,
    pub leader: Option<MemberId>,
    /// etcd's revision at the last linearizable read.
    pub revision: i64,
    /// Each alarm, with the member that raised it. That member may have gone, and zero means that etcd cannot tell.
    pub alarms: BTreeSet<(MemberId, Alarm)>,
    pub strangers: BTreeMap<Endpoint, Stranger>,
    /// The API has taken a write since muster last saw a quorum.
    pub api_takes_writes: bool,
    pub comparison: Option<Comparison>,
    /// etcd has never been compacted, or not for several of kube-apiserver's intervals.
    pub lacks_compaction: bool,
}

/// What answers at an endpoint, when it is not the etcd that muster follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stranger {
    OtherCluster(ClusterId),
    /// An etcd with our cluster ID and a quorum of its own.
    SplitOffCopy,
    /// An empty cluster of one, at this member's address.
    Wiped {
        member: MemberId,
    },
    /// This member follows our leader, and yet its data is at another revision.
    Diverged {
        member: MemberId,
    },
    /// Our cluster has no quorum and the API is down, so this etcd may be its restored replacement.
    MaybeRestored,
}

impl Stranger {
    pub fn diverged(self) -> Option<MemberId> {
        if let Self::Diverged { member } = self { Some(member) } else { None }
    }
}

/// Displayed and parsed as etcd spells it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Alarm {
    NoSpace,
    Corrupt,
    #[strum(default)]
    Other(String),
}

impl Alarm {
    /// The names of the alarms that muster knows.
    pub fn known() -> impl Iterator<Item = &'static str> {
        Self::VARIANTS.iter().copied().filter(|name| !matches!(name.parse(), Ok(Self::Other(_))))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    /// Empty until the member first starts.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    /// The hosts of its peer URLs, resolved.
    pub addresses: BTreeSet<IpAddr>,
    pub learner: bool,
    pub contact: Contact,
    /// After a failure, the member is counted on again only from this time.
    pub steady_at: Time,
    /// When this replica last saw it begin to fail.
    pub failed_at: Option<Time>,
    /// How long a call to it takes.
    pub lag: Duration,
    pub details: Details,
    /// The endpoints where the member last answered with its own IDs, and when each probe began.
    pub found_at: BTreeMap<Endpoint, Time>,
    /// Empty for a voter.
    pub learning: Learning,
    pub vitals: Vitals,
}

/// What the last probes show of a member. `at` is when the probe or sample that showed it began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Contact {
    #[default]
    Unknown,
    /// The member answered a linearizable read. Only this counts toward a majority.
    Healthy { at: Time },
    /// The member runs, but served no linearizable read: it has no quorum, or is a learner.
    Answering { at: Time },
    /// The member does not answer muster, but `sign` shows that it is alive.
    OutOfReach { at: Time, sign: Sign },
    /// The member does not answer, and it is too early to say more.
    Unanswered { at: Time },
    /// The member does not answer, and shows no sign of life. After `--dead-member-delay` of this, it is dead.
    Silent { at: Time, since: Time },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Leads,
    HeardByLeader,
    SpeaksTls,
    /// The member's agent is connected. This counts only when etcd's leader cannot be asked.
    Agent,
}

/// What a member last said about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    pub version: String,
    pub space: Space,
    pub raft_index: u64,
    pub error: String,
}

/// Major, minor and patch.
pub(crate) type Version = (u64, u64, u64);

pub(crate) fn version_of(text: &str) -> Option<Version> {
    semver::Version::parse(text).ok().map(|version| (version.major, version.minor, version.patch))
}

impl Member {
    /// How a finding refers to the member.
    pub(crate) fn label(&self) -> String {
        if self.has_started() { format!("member {} ({})", self.id, self.name) } else { format!("member {}", self.id) }
    }

    pub fn has_started(&self) -> bool {
        !self.name.is_empty()
    }

    pub fn contact(&self, now: Now) -> Contact {
        if self.contact.at().is_some_and(|at| self.is_recent(at, now)) { self.contact } else { Contact::Unknown }
    }

    /// The endpoint at a host where it has just answered, and when that probe began.
    pub fn answer_at(&self, host: &Host, now: Now) -> Option<(&Endpoint, Time)> {
        let answers = self.found_at.iter().map(|(endpoint, &at)| (endpoint, at));
        answers.filter(|&(endpoint, at)| endpoint.host == *host && self.is_recent(at, now)).max_by_key(|&(_, at)| at)
    }

    fn is_recent(&self, at: Time, now: Now) -> bool {
        now.time <= at + RECENT + self.slack()
    }

    pub fn has_peer_url(&self, url: &Endpoint) -> bool {
        self.peer_urls.iter().any(|own| own.parse().is_ok_and(|own: Endpoint| own == *url))
    }

    pub fn is_answering(&self, now: Now) -> bool {
        matches!(self.contact(now), Contact::Answering { .. })
    }

    /// Whether it is a learner that could cast a vote, if it were given one.
    pub fn is_caught_up(&self, now: Now) -> bool {
        self.is_answering(now) && self.learning.is_near() && self.learning.keeps_up(now.time, self.slack())
    }

    pub fn is_unstarted_learner(&self) -> bool {
        self.learner && !self.has_started()
    }

    /// How much older a distant member's probe may be: two round trips for its last probe, and two for the one under
    /// way.
    pub fn slack(&self) -> Duration {
        4 * self.lag
    }

    pub fn is_steady(&self, now: Now) -> bool {
        self.is_healthy(now) && self.steady_at <= now.time
    }

    pub fn is_alive(&self, now: Now) -> bool {
        self.contact(now).shows_life()
    }

    pub fn is_dead(&self, now: Now, delay: Duration) -> bool {
        matches!(self.contact(now), Contact::Silent { since, .. } if since + delay <= now.time)
    }

    pub fn is_healthy(&self, now: Now) -> bool {
        matches!(self.contact(now), Contact::Healthy { .. })
    }

    pub fn is_silent(&self, now: Now) -> bool {
        matches!(self.contact(now), Contact::Silent { .. })
    }

    pub fn healthy_since(&self, time: Time) -> bool {
        matches!(self.contact, Contact::Healthy { at } if at >= time)
    }

    pub fn alive_since(&self, time: Time) -> bool {
        self.contact.shows_life() && self.contact.at() >= Some(time)
    }
}

impl Contact {
    pub fn at(self) -> Option<Time> {
        match self {
            Self::Unknown => None,
            Self::Healthy { at }
            | Self::Answering { at }
            | Self::OutOfReach { at, .. }
            | Self::Unanswered { at }
            | Self::Silent { at, .. } => Some(at),
        }
    }

    fn shows_life(self) -> bool {
        matches!(self, Self::Healthy { .. } | Self::Answering { .. } | Self::OutOfReach { .. })
    }
}

impl Cluster {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| !member.learner)
    }

    pub(crate) fn voter_ids(&self) -> BTreeSet<MemberId> {
        self.voters().map(|voter| voter.id).collect()
    }

    pub fn member_at(&self, peer_url: &Endpoint) -> Option<&Member> {
        self.members.values().find(|member| member.has_peer_url(peer_url))
    }

    /// The voters in the order in which to defragment them. The leader is last, so that a fault shows on a follower
    /// first.
    pub fn leader_last(&self) -> impl Iterator<Item = &Member> {
        let those = |leads: bool| self.voters().filter(move |voter| (self.leader == Some(voter.id)) == leads);
        those(false).chain(those(true))
    }

    /// Whether the cluster could spare a voter if all were healthy.
    pub fn has_margin(&self) -> bool {
        self.voters().count() > 2
    }

    pub fn is_full(&self) -> bool {
        self.has_alarm(&Alarm::NoSpace)
    }

    /// One voter's linearizable read proves quorum.
    pub fn has_quorum(&self, now: Now) -> bool {
        self.voters().any(|voter| voter.is_healthy(now))
    }

    /// Whether etcd refuses writes, so that nothing can be recorded and no coordinator can lead.
    pub fn is_read_only(&self) -> bool {
        self.is_full() || self.has_alarm(&Alarm::Corrupt)
    }

    /// Whether a member's hash or its revision has shown that its data is not the cluster's.
    pub fn has_diverged(&self, member: &Member) -> bool {
        member.vitals.has_diverged || self.strangers.values().any(|stranger| stranger.diverged() == Some(member.id))
    }

    /// Under CORRUPT, the majority of the voters whose hashes agree. A voter that has restarted since is left out.
    pub fn sound_majority(&self) -> Option<Vec<MemberId>> {
        let comparison = self.comparison.as_ref().filter(|comparison| comparison.is_under_alarm)?;
        let mut sound = comparison.majority_of(&Vec::from_iter(self.voter_ids()))?;
        sound.retain(|id| self.members.get(id).is_some_and(|voter| voter.vitals.is_vetted));
        (sound.len() * 2 > self.voters().count()).then_some(sound)
    }

    pub fn is_last_voter(&self, id: MemberId) -> bool {
        self.voters().map(|voter| voter.id).eq([id])
    }

    pub fn has_alarm(&self, alarm: &Alarm) -> bool {
        self.alarms.iter().any(|(_, raised)| raised == alarm)
    }

    /// Why muster sees no quorum, if it sees none.
    pub fn outage(&self, now: Now) -> Option<Outage> {
        let speaks_tls =
            |voter: &&Member| matches!(voter.contact(now), Contact::OutOfReach { sign: Sign::SpeaksTls, .. });
        let most_turn_muster_away = self.voters().filter(speaks_tls).count() * 2 > self.voters().count();
        if self.has_quorum(now) {
            None
        } else if self.api_takes_writes || most_turn_muster_away {
            Some(Outage::OutOfReach)
        } else if self.strangers.values().any(|stranger| *stranger == Stranger::MaybeRestored) {
            Some(Outage::MaybeRestored)
        } else {
            Some(Outage::Lost)
        }
    }
}

/// Why muster sees no quorum. Restoring is the remedy only for `Lost`, and would destroy the cluster otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Lost,
    OutOfReach,
    MaybeRestored,
}

/// How the endpoints fail, when none of them answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// At least one endpoint speaks TLS, so its etcd runs and may be well.
    SpeaksTls,
    /// No endpoint speaks TLS. Each etcd is down, or has restarted and waits for quorum.
    Complete,
}
