//! Decides which etcd is ours, and classifies any other that answers.

use std::{cmp::Reverse, time::Duration};

use muster_common::{address::Endpoint, names::MemberId, time::Time};

use super::{
    followed::Followed,
    lease::{LeaseLog, Proof},
    reading::{Answer, Reading, endpoints},
    readings::{Heard, Judged, Origin, Readings},
};
use crate::model::Stranger;

/// An answer older than this cannot contradict a new one: there may have been a restore in between.
const CONTRADICTS_FOR: Duration = Duration::from_secs(4);

/// Everything that is needed to decide which etcd is ours.
pub(super) struct Evidence<'a> {
    pub seeds: &'a [Endpoint],
    pub readings: &'a Readings,
    pub followed: &'a Followed,
    pub lease: &'a LeaseLog,
    /// The Nodes have been listed, and none has muster's finalizer.
    pub is_first_install: bool,
    /// The followed cluster has had no quorum for longer than an election takes.
    pub is_lost: bool,
    pub now: Time,
}

impl<'a> Evidence<'a> {
    /// Decides whether a reading comes from our cluster. Call it before the reading replaces the endpoint's last one.
    pub fn judge(&self, endpoint: &Endpoint, reading: Reading) -> Judged {
        let last = self.readings.get(endpoint);
        let was = last.map_or(Origin::Undecided, |last| last.origin);
        let Ok(answer) = &reading.answer else {
            return Judged { reading, proof: Proof::Unavailable, origin: Origin::Undecided };
        };
        // Only a linearizable read can be compared with the Lease, because any member's local copy may lag.
        let mut proof = if answer.healthy { self.lease.proof(answer, reading.started) } else { Proof::Unavailable };
        if let (Proof::Ahead(_), Some(Judged { proof: Proof::Ahead(version), reading: earlier, .. })) = (proof, last)
            && self.lease.has_since_fallen_short(*version, earlier.finished)
        {
            proof = Proof::NotOurs;
        }
        let origin = match proof {
            _ if Some(answer.cluster) != self.followed.id => Origin::NotOurs,
            // This answer proves nothing, so an endpoint that was not ours stays that way.
            _ if was == Origin::NotOurs && (!answer.healthy || matches!(proof, Proof::Ahead(_))) => Origin::NotOurs,
            _ if !answer.healthy => Origin::Ours,
            _ if !self.could_be_ours(answer, proof) => Origin::NotOurs,
            // This version may be our own renewal that the API has yet to show, or another cluster's Lease. The next
            // renewal will tell.
            Proof::Ahead(_) if was == Origin::Undecided && self.can_afford_doubt() => Origin::Undecided,
            _ if self.is_split_off(answer, proof) || self.is_contradicted(answer, reading.started) => Origin::NotOurs,
            _ => Origin::Ours,
        };
        Judged { reading, proof, origin }
    }

    /// The answer of the cluster to follow from now on, if muster should choose one or switch.
    pub fn choose(&self) -> Option<Heard<'a>> {
        let is_candidate =
            |heard: &Heard| heard.answer.content.is_some() && self.could_be_ours(heard.answer, heard.proof);
        let candidates = self.readings.answers().filter(is_candidate);
        let best = candidates.max_by_key(|heard| self.merit(heard))?;
        let is_proven = best.proof == Proof::Ours;
        let must_change = match self.followed.id {
            // Without proof, wait for every endpoint. Otherwise the fastest to answer would win.
            None => is_proven || self.readings.are_all_in(),
            // Don't switch while the followed cluster has proof too. A copy made while nobody held the Lease has the
            // same proof, until the next renewal.
            Some(id) if is_proven && best.answer.cluster != id => !self.followed_is_proven(),
            // With the API down nothing can be proved, so keep following the confirmed cluster.
            Some(_) if self.lease.is_in_etcd && self.followed.is_confirmed => false,
            Some(id) => best.answer.cluster != id && best.answer.healthy && self.is_lost,
        };
        must_change.then_some(best)
    }

    /// Whether a choice that was made without proof has turned out wrong.
    pub fn was_misled(&self) -> bool {
        let of_followed = || self.readings.answers().filter(|heard| Some(heard.answer.cluster) == self.followed.id);
        let is_ruled_out = |heard: Heard| heard.answer.healthy && !self.could_be_ours(heard.answer, heard.proof);
        let source = of_followed().find(|heard| Some(heard.answer.member) == self.followed.source);
        !self.followed.is_confirmed && source.is_some_and(is_ruled_out)
    }

    /// Classifies an answer that does not come from our cluster.
    pub fn stranger(&self, heard: Heard) -> Stranger {
        let (answer, followed) = (heard.answer, self.followed);
        let members = answer.content.as_ref().map(|content| &content.members);
        let is_at = |id: &&MemberId| endpoints(&followed.members[id].client_urls).any(|url| url == *heard.from);
        let is_empty_and_alone = answer.lacks_our_keys() && members.is_some_and(|members| members.len() == 1);
        let shares_our_leader = self.readings.leader(followed).is_some_and(|(leader, _)| leader == answer.leader);
        let has_our_id = Some(answer.cluster) == followed.id;
        let awaits_the_api = self.readings.quorum(followed).is_none() && !self.lease.is_live(self.now);
        // Observe mode writes no keys, so there only the Lease's key tells a restored etcd from a wiped one.
        let is_restored_without_keys = awaits_the_api && answer.lease > Some(0);
        match followed.members.keys().find(is_at) {
            Some(&member) if is_empty_and_alone && !is_restored_without_keys => Stranger::Wiped { member },
            _ if has_our_id && shares_our_leader && members == Some(&followed.members) => {
                Stranger::Diverged { member: answer.member }
            }
            // This may be a restored etcd, and status must not tell someone to stop the only copy that they have.
            _ if awaits_the_api => Stranger::MaybeRestored,
            _ if has_our_id => Stranger::SplitOffCopy,
            _ => Stranger::OtherCluster(answer.cluster),
        }
    }

    fn could_be_ours(&self, answer: &Answer, proof: Proof) -> bool {
        match proof {
            Proof::NotOurs => false,
            Proof::Ours | Proof::Ahead(_) | Proof::Unavailable => true,
            // Someone deleted muster's keys from our cluster. A wiped member with the same ID would be far behind.
            Proof::Absent { is_behind: false } if !self.lease.is_in_etcd && self.is_confirmed_as_ours(answer) => true,
            // muster's finalizer on a Node shows that muster has written keys, so an etcd without them is not ours.
            Proof::Absent { .. } if answer.lacks_our_keys() => {
                !self.lease.is_in_etcd && self.is_first_install && !self.is_outdone(proof)
            }
            Proof::Absent { .. } => !self.is_outdone(proof),
        }
    }

    fn is_confirmed_as_ours(&self, answer: &Answer) -> bool {
        self.followed.is_confirmed && self.followed.id == Some(answer.cluster) && answer.revision > 0
    }

    /// Whether this etcd is behind the Lease's revision while another candidate has reached it. The API's etcd must
    /// have reached that revision, whatever its `--etcd-prefix`. Being behind does not rule an etcd out by itself,
    /// because Leases can be kept in a separate etcd.
    fn is_outdone(&self, proof: Proof) -> bool {
        let keeps_up =
            |heard: Heard| heard.proof == Proof::Absent { is_behind: false } && !heard.answer.lacks_our_keys();
        proof == Proof::Absent { is_behind: true } && self.readings.answers().any(keeps_up)
    }

    /// Whether the answer is from a member that `--force-new-cluster` left behind. Such members keep our cluster ID,
    /// and can form a quorum of their own for as long as they cannot reach the survivor.
    fn is_split_off(&self, answer: &Answer, proof: Proof) -> bool {
        let is_unlisted = self.followed.listing.is_some() && !self.followed.members.contains_key(&answer.member);
        let may_take_over = if proof == Proof::Ours { !self.followed_is_proven() } else { self.is_lost };
        is_unlisted && !may_take_over
    }

    /// Whether this member went back in time while another did not. A restore takes every member back, so this one must
    /// be serving some other copy of the data.
    fn is_contradicted(&self, answer: &Answer, started: Time) -> bool {
        let mut others = self.readings.ours(self.followed).filter(|heard| heard.answer.member != answer.member);
        let is_ahead = |heard: Heard| {
            heard.answer.healthy && heard.answer.revision > answer.revision && self.now <= heard.at + CONTRADICTS_FOR
        };
        self.followed.was_undone_in(answer, started) && others.any(is_ahead)
    }

    /// Whether an answer can stay undecided until the next renewal. With the API out of reach, every member is ahead of
    /// the last Lease version seen, and muster would be left with none to follow.
    fn can_afford_doubt(&self) -> bool {
        self.lease.is_live(self.now) || self.readings.ours(self.followed).any(|heard| heard.proof == Proof::Ours)
    }

    fn followed_is_proven(&self) -> bool {
        self.readings.ours(self.followed).any(|heard| matches!(heard.proof, Proof::Ours | Proof::Ahead(_)))
    }

    fn merit(&self, heard: &Heard) -> Merit {
        let place = self.seeds.iter().position(|seed| seed == heard.from);
        Merit {
            is_proven: heard.proof == Proof::Ours,
            has_our_keys: !heard.answer.lacks_our_keys(),
            has_quorum: heard.answer.healthy,
            keeps_up: heard.proof != Proof::Absent { is_behind: true },
            lease: heard.answer.lease.unwrap_or(0),
            place: Reverse(place.unwrap_or(usize::MAX)),
        }
    }
}

/// Ranks candidate clusters: the greatest is followed. Fields are compared in the order written.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    is_proven: bool,
    has_our_keys: bool,
    has_quorum: bool,
    keeps_up: bool,
    lease: i64,
    /// Position in `--etcd-endpoints`. It matters only on a first start with no other evidence.
    place: Reverse<usize>,
}
