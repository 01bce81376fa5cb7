//! The last reading of each endpoint, and whether it came from our cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use muster_common::{address::Endpoint, names::MemberId, time::Time};

use super::{
    followed::Followed,
    lease::Proof,
    reading::{Answer, Reading, endpoints},
};
use crate::model::Member;

/// Within one round, the probes of healthy members all begin within this long of each other.
pub(super) const ROUND: Duration = Duration::from_millis(100);

/// The last reading of each endpoint. `None` until the endpoint's first probe ends.
#[derive(Clone, Debug, Default)]
pub(super) struct Readings(pub BTreeMap<Endpoint, Option<Judged>>);

#[derive(Clone, Debug)]
pub(super) struct Judged {
    pub reading: Reading,
    pub proof: Proof,
    pub origin: Origin,
}

/// Whether an answer comes from the cluster that muster follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Ours,
    NotOurs,
    /// There is no proof either way yet, or the endpoint did not answer.
    Undecided,
}

/// An answer, with where it came from and when its probe began.
#[derive(Clone, Copy)]
pub(super) struct Heard<'a> {
    pub from: &'a Endpoint,
    pub at: Time,
    pub answer: &'a Answer,
    pub proof: Proof,
    pub origin: Origin,
}

impl Readings {
    pub fn keep_only(&mut self, wanted: BTreeSet<Endpoint>) {
        self.0.retain(|endpoint, _| wanted.contains(endpoint));
        wanted.into_iter().for_each(|endpoint| _ = self.0.entry(endpoint).or_default());
    }

    pub fn get(&self, endpoint: &Endpoint) -> Option<&Judged> {
        self.0.get(endpoint)?.as_ref()
    }

    pub fn are_all_in(&self) -> bool {
        self.0.values().all(Option::is_some)
    }

    /// The last reading at each of a member's client URLs.
    pub fn at_urls_of(&self, member: &Member) -> impl Iterator<Item = Option<&Judged>> {
        endpoints(&member.client_urls).map(|endpoint| self.get(&endpoint))
    }

    pub fn answers(&self) -> impl Iterator<Item = Heard<'_>> {
        self.0.iter().filter_map(|(from, last)| {
            let Judged { reading, proof, origin } = last.as_ref()?;
            let answer = reading.answer.as_ref().ok()?;
            Some(Heard { from, at: reading.started, answer, proof: *proof, origin: *origin })
        })
    }

    /// The answers from members of the cluster that muster follows.
    pub fn ours<'a>(&'a self, followed: &Followed) -> impl Iterator<Item = Heard<'a>> {
        let is_member =
            |answer: &Answer| Some(answer.cluster) == followed.id && followed.members.contains_key(&answer.member);
        self.answers().filter(move |heard| heard.origin == Origin::Ours && is_member(heard.answer))
    }

    /// A member's best answer. Members are matched by the ID in the answer, never by the address that gave it.
    pub fn best_from(&self, followed: &Followed, member: MemberId) -> Option<Heard<'_>> {
        best(self.ours(followed).filter(|heard| heard.answer.member == member))
    }

    pub fn best_from_any_member(&self, followed: &Followed) -> Option<Heard<'_>> {
        best(self.ours(followed))
    }

    /// The latest proof that the followed cluster has quorum.
    pub fn quorum(&self, followed: &Followed) -> Option<Heard<'_>> {
        self.best_from_any_member(followed).filter(|heard| heard.answer.healthy)
    }

    /// etcd's leader according to the latest healthy answer that names one, and when that probe began.
    pub fn leader(&self, followed: &Followed) -> Option<(MemberId, Time)> {
        let naming = self.ours(followed).filter(|heard| heard.answer.healthy && heard.answer.leader != MemberId(0));
        best(naming).map(|heard| (heard.answer.leader, heard.at))
    }
}

/// Prefers a healthy answer to any other, and then the latest.
fn best<'a>(answers: impl Iterator<Item = Heard<'a>>) -> Option<Heard<'a>> {
    answers.max_by_key(|heard| (heard.answer.healthy, heard.at))
}
