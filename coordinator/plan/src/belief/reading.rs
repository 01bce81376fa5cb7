//! What one probe of one endpoint found.

use std::collections::{BTreeMap, BTreeSet};

use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId},
    time::Time,
};

use crate::{
    cluster::{Alarm, Details, Member},
    store::Revision,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// What it shows was true at some moment between these two.
    pub started: Time,
    pub finished: Time,
    /// An error is in words, for people only.
    pub answer: Result<Answer, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub leader: MemberId,
    /// It served a linearizable read.
    pub healthy: bool,
    pub alarms: BTreeSet<(MemberId, Alarm)>,
    pub details: Details,
    pub content: Option<Content>,
}

/// As of the linearizable read if there was one, and otherwise only this member's own copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Content {
    pub members: BTreeMap<MemberId, Member>,
    pub keys: Keys,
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
