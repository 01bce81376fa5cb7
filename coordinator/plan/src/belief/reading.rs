//! What one probe of one endpoint found.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId},
    time::Time,
};

use crate::model::{
    Alarm, Details, Member,
    store::{PREFIX, Revision, Unreadable},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The answer was true at some moment between `started` and `finished`.
    pub started: Time,
    pub finished: Time,
    pub answer: Result<Answer, Failure>,
}

/// A probe whose Status call to etcd got no answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub handshake: Handshake,
    /// The error's text. It is only shown, and no decision depends on it.
    pub words: String,
}

/// The result of opening a new connection to the endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handshake {
    /// It is too early to say.
    Pending,
    /// A refusal, or no handshake within the deadline.
    Failed,
    /// TLS answered, if only to reject a certificate. A hung process cannot do that, though its kernel accepts TCP.
    SpeaksTls,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub cluster: ClusterId,
    pub member: MemberId,
    /// The leader that confirmed the member's read, if the member is healthy. Zero if that is not known.
    pub leader: MemberId,
    /// The member served a linearizable read.
    pub healthy: bool,
    /// The store's revision at that read, or zero if it was denied.
    pub revision: Revision,
    /// The revision of the key that would hold muster's Lease: zero if there is no such key, `None` if it was not read.
    pub lease: Option<Revision>,
    /// How long one call took.
    pub lag: Duration,
    pub alarms: BTreeSet<(MemberId, Alarm)>,
    pub details: Details,
    /// `None` for a brief probe, which skips the members and the keys.
    pub content: Option<Content>,
}

/// The members and keys as of the linearizable read. Without such a read, they are this member's local copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub members: BTreeMap<MemberId, Member>,
    pub keys: Result<Keys, Unreadable>,
}

/// One sample of the leader's peer traffic counters. The leader hears from each live follower several times a second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrafficSample {
    pub leader: MemberId,
    pub started: Time,
    pub finished: Time,
    /// The total bytes received from each follower. `None` if the leader could not be asked.
    pub received: Option<BTreeMap<MemberId, u64>>,
}

/// muster's keys as they were at one revision.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys {
    pub revision: Revision,
    pub entries: BTreeMap<String, Entry>,
}

/// A key's value, and the revision that last changed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: Vec<u8>,
    pub revision: Revision,
}

impl Reading {
    pub fn is_healthy(&self) -> bool {
        self.answer.as_ref().is_ok_and(|answer| answer.healthy)
    }

    /// It answered with no error. A learner can be in order, but is never healthy, as it serves no linearizable read.
    pub fn is_in_order(&self) -> bool {
        self.answer.as_ref().is_ok_and(|answer| answer.healthy || answer.details.error.is_empty())
    }
}

impl Answer {
    /// Whether this etcd certainly has none of muster's keys.
    pub(super) fn lacks_our_keys(&self) -> bool {
        let keys = self.content.as_ref().and_then(|content| content.keys.as_ref().ok());
        keys.is_some_and(|keys| !keys.entries.keys().any(|key| key.starts_with(PREFIX)))
    }
}

impl Keys {
    pub fn revision_of(&self, key: &str) -> Revision {
        self.entries.get(key).map_or(0, |entry| entry.revision)
    }
}

/// The URLs that can be reached over TCP.
pub(super) fn endpoints(urls: &[String]) -> impl Iterator<Item = Endpoint> {
    urls.iter().filter_map(|url| url.parse().ok())
}
