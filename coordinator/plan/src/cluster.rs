//! etcd as muster believes it to be.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId},
    time::{Now, Time},
};
use strum::{Display, EnumString, VariantNames};

/// A probe older than this says nothing: the replica itself may have been paused.
const RECENT: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    pub id: ClusterId,
    pub members: BTreeMap<MemberId, Member>,
    /// When the last linearizable listing began. Absent if the list is only one member's own belief.
    pub listed_at: Option<Time>,
    pub leader: Option<MemberId>,
    pub strangers: BTreeMap<Endpoint, Stranger>,
}

/// What answers at an endpoint, when it is not the etcd that muster follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stranger {
    OtherCluster(ClusterId),
    /// It has our cluster ID and a quorum of its own.
    SplitOffCopy,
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
    /// The names of those that muster knows.
    pub fn known() -> impl Iterator<Item = &'static str> {
        Self::VARIANTS.iter().copied().filter(|name| !matches!(name.parse(), Ok(Self::Other(_))))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    /// Empty until it first starts.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    /// The hosts of its peer URLs, resolved.
    pub addresses: BTreeSet<IpAddr>,
    pub learner: bool,
    pub contact: Contact,
    pub alarms: BTreeSet<Alarm>,
    pub details: Details,
}

/// The result of a member's last probe. `at` is when that probe began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Contact {
    #[default]
    Unknown,
    /// It answered a linearizable read.
    Healthy {
        at: Time,
    },
    /// It runs, but served no such read: it has no quorum, or is a learner.
    Answering {
        at: Time,
    },
    Silent {
        at: Time,
        since: Time,
    },
}

/// What a member last said about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    pub version: String,
    pub db_size: u64,
    pub raft_index: u64,
    pub error: String,
}

impl Member {
    pub fn has_started(&self) -> bool {
        !self.name.is_empty()
    }

    pub fn contact(&self, now: Now) -> Contact {
        match self.contact {
            Contact::Healthy { at } | Contact::Answering { at } | Contact::Silent { at, .. }
                if now.time.saturating_sub(at) <= RECENT =>
            {
                self.contact
            }
            _ => Contact::Unknown,
        }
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

    pub fn answered_since(&self, time: Time) -> bool {
        matches!(self.contact, Contact::Healthy { at } | Contact::Answering { at } if at >= time)
    }
}

impl Cluster {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| !member.learner)
    }

    /// One linearizable read proves it.
    pub fn has_quorum(&self, now: Now) -> bool {
        self.voters().any(|voter| voter.is_healthy(now))
    }

    pub fn is_last_voter(&self, id: MemberId) -> bool {
        self.voters().map(|voter| voter.id).eq([id])
    }

    pub fn has_alarm(&self, alarm: &Alarm) -> bool {
        self.members.values().any(|member| member.alarms.contains(alarm))
    }
}
