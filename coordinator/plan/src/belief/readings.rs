//! The last reading of each endpoint, and questions about them.

use std::collections::{BTreeMap, BTreeSet};

use muster_common::{address::Endpoint, names::MemberId, time::Time};

use super::{
    followed::Followed,
    reading::{Answer, Reading, endpoints},
};
use crate::cluster::Member;

/// An endpoint that is being probed and has yet to give a reading has `None`.
#[derive(Clone, Debug, Default)]
pub(super) struct Readings(pub BTreeMap<Endpoint, Option<Reading>>);

/// An answer, with where it came from and when its probe began.
#[derive(Clone, Copy)]
pub(super) struct Heard<'a> {
    pub from: &'a Endpoint,
    pub at: Time,
    pub answer: &'a Answer,
}

impl Readings {
    pub fn keep_only(&mut self, wanted: BTreeSet<Endpoint>) {
        self.0.retain(|endpoint, _| wanted.contains(endpoint));
        wanted.into_iter().for_each(|endpoint| _ = self.0.entry(endpoint).or_default());
    }

    pub fn get(&self, endpoint: &Endpoint) -> Option<&Reading> {
        self.0.get(endpoint)?.as_ref()
    }

    pub fn all(&self) -> impl Iterator<Item = &Reading> {
        self.0.values().flatten()
    }

    /// One for each of a member's client URLs.
    pub fn at_urls_of(&self, member: &Member) -> impl Iterator<Item = Option<&Reading>> {
        endpoints(&member.client_urls).map(|endpoint| self.get(&endpoint))
    }

    pub fn answers(&self) -> impl Iterator<Item = Heard<'_>> {
        self.0.iter().filter_map(|(from, reading)| {
            let reading = reading.as_ref()?;
            Some(Heard { from, at: reading.started, answer: reading.answer.as_ref().ok()? })
        })
    }

    /// A member is known by the ID in its answer, never by the address that gave it.
    pub fn best_from(&self, followed: &Followed, member: MemberId) -> Option<Heard<'_>> {
        self.best(followed, |id| id == member)
    }

    pub fn best_from_any_member(&self, followed: &Followed) -> Option<Heard<'_>> {
        self.best(followed, |id| followed.members.contains_key(&id))
    }

    /// A healthy answer before any other, and then the latest.
    fn best(&self, followed: &Followed, is_wanted: impl Fn(MemberId) -> bool) -> Option<Heard<'_>> {
        let ours = self.answers().filter(|heard| Some(heard.answer.cluster) == followed.id);
        ours.filter(|heard| is_wanted(heard.answer.member)).max_by_key(|heard| (heard.answer.healthy, heard.at))
    }
}
