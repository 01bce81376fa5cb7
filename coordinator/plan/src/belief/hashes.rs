//! Whether the voters hold the same data: when to ask for their hashes, and what to make of them.
//!
//! A member stalls while it hashes its data, and crashes if it meets a damaged page. So muster prefers the hash that
//! etcd makes anyway while it compacts, and asks for a new one only of one member at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use muster_common::{
    names::MemberId,
    time::{Now, Time},
};

use crate::model::{Alarm, Cluster, Comparison, Fingerprint, Member, store::Revision};

/// A member hashes this much in a fraction of a second.
const SMALL: u64 = 256 << 20;
/// How long a voter may go without a comparison before it is asked for a new hash.
const SMALL_LASTS: Duration = Duration::from_mins(15);
const LARGE_LASTS: Duration = Duration::from_hours(24);
const REST_AFTER_FAILURE: Duration = Duration::from_mins(10);
const REST_WHILE_MIXED: Duration = Duration::from_hours(1);
const REST_WHILE_MIXED_UNDER_ALARM: Duration = Duration::from_mins(1);
pub(super) const SHORT_REST: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HashRequest {
    pub voters: Vec<MemberId>,
    /// Ask only for what each stored while compacting to this revision. Otherwise each reads all its data.
    pub stored_at: Option<Revision>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HashRound {
    /// A voter that has no stored hash is left out.
    Done {
        revision: Revision,
        fingerprints: BTreeMap<MemberId, Fingerprint>,
    },
    /// No member was put to work, or a compaction came between.
    Overtaken,
    Failed,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Hashes {
    pub comparison: Option<Comparison>,
    pub diverged: BTreeSet<MemberId>,
    /// When the last round began in which each voter agreed with the majority.
    pub vetted_at: BTreeMap<MemberId, Time>,
    compared_at: BTreeMap<MemberId, Time>,
    /// A mismatch that has yet to be confirmed. It holds the fingerprints if they were new ones.
    doubt: Option<Option<Comparison>>,
    last_stored: Revision,
    rests_until: Time,
    /// As `rests_until`, but CORRUPT overrides it.
    routine_rests_until: Time,
}

/// What decides whether a round is due.
pub(super) struct Evidence<'a> {
    pub cluster: &'a Cluster,
    /// The voters that have just served a linearizable read, whether or not they have diverged, and when each connected.
    pub serving: BTreeMap<MemberId, Time>,
    /// The compaction before the last. A member that has no hash for it says so at no cost, which is not true of the last.
    pub earlier_compaction: Option<Revision>,
    pub now: Time,
}

impl HashRound {
    /// A hash covers the history since a compaction, so hashes from either side of one say nothing about each other.
    pub fn is_inconclusive(&self) -> bool {
        match self {
            Self::Done { fingerprints, .. } => {
                BTreeSet::from_iter(fingerprints.values().map(|it| it.compacted_to)).len() > 1
            }
            Self::Overtaken => true,
            Self::Failed => false,
        }
    }
}

impl Hashes {
    pub fn due(&self, Evidence { cluster, serving, earlier_compaction, now }: Evidence) -> Option<HashRequest> {
        let request =
            |stored_at: Option<Revision>| HashRequest { voters: serving.keys().copied().collect(), stored_at };
        let is_new = |(id, connected_at): (&MemberId, &Time)| self.compared_at.get(id) < Some(connected_at);
        if now < self.rests_until || serving.is_empty() {
            return None;
        }
        // etcd takes no writes now, so a stall costs little, and nothing can be mended until the hashes are known.
        if cluster.has_alarm(&Alarm::Corrupt) {
            let has_all = |last: &Comparison| serving.keys().all(|id| last.fingerprints.contains_key(id));
            let last = self.comparison.as_ref().filter(|last| last.is_under_alarm);
            let is_known = last.is_some_and(has_all) && !serving.iter().any(is_new);
            return (!is_known).then(|| request(None));
        }
        // With every voter serving, the crash of one would cost no quorum.
        if serving.len() < cluster.voters().count().max(2) || cluster.is_full() || now < self.routine_rests_until {
            return None;
        }
        let is_small = cluster.voters().all(|voter| voter.details.space.size <= SMALL);
        let lasts = if is_small { SMALL_LASTS } else { LARGE_LASTS };
        // The wait begins when a voter is first seen. A recorder sees them anew for each base, however long it has run.
        let is_overdue =
            serving.iter().any(|(id, seen_at)| *self.compared_at.get(id).unwrap_or(seen_at) + lasts <= now);
        let is_wanted = is_overdue || (is_small && serving.iter().any(is_new));
        if self.doubt.is_some() || (is_wanted && cluster.has_margin()) {
            return Some(request(None));
        }
        earlier_compaction.filter(|&revision| revision != self.last_stored).map(|revision| request(Some(revision)))
    }

    /// `began` is when the round began.
    pub fn take(&mut self, cluster: &Cluster, request: &HashRequest, round: HashRound, began: Now, now: Time) {
        let is_under_alarm = cluster.has_alarm(&Alarm::Corrupt) && request.stored_at.is_none();
        self.last_stored = request.stored_at.unwrap_or(self.last_stored);
        let round = if round.is_inconclusive() { HashRound::Overtaken } else { round };
        let HashRound::Done { revision, fingerprints } = round else {
            let may_have_hurt = round == HashRound::Failed && request.stored_at.is_none() && !is_under_alarm;
            self.rests_until = now + SHORT_REST;
            if may_have_hurt {
                self.routine_rests_until = now + REST_AFTER_FAILURE;
            }
            return;
        };
        let new = Comparison { at: began.unix, revision, fingerprints, is_under_alarm };
        let versions: BTreeSet<&String> = cluster.voters().map(|voter: &Member| &voter.details.version).collect();
        let is_mixed = versions.iter().filter(|version| !version.is_empty()).count() > 1;
        match self.doubt.take() {
            _ if request.stored_at.is_some() && new.fingerprints.len() < 2 => {}
            _ if new.is_unanimous() => self.conclude(cluster, new, began.time),
            // Versions differ in which deletions they hash, so only a match means anything between them.
            _ if is_mixed && is_under_alarm => self.rests_until = now + REST_WHILE_MIXED_UNDER_ALARM,
            _ if is_mixed => self.routine_rests_until = now + REST_WHILE_MIXED,
            _ if self.comparison.as_ref().is_some_and(|known| has_same_sides(known, &new)) => {
                self.conclude(cluster, new, began.time);
            }
            Some(Some(first)) if has_same_sides(&first, &new) => {
                self.conclude(cluster, new, began.time);
            }
            // A compaction that begins while a member is hashing can spoil its hash, so a mismatch must be seen twice.
            earlier => {
                self.rests_until = if earlier.flatten().is_some() { now + SHORT_REST } else { now };
                self.doubt = Some(request.stored_at.is_none().then_some(new));
            }
        }
    }

    /// Call when no alarm is raised. Writes have begun again, so the last comparison says nothing about the next alarm.
    pub fn end_alarm(&mut self) {
        self.comparison.iter_mut().for_each(|comparison| comparison.is_under_alarm = false);
    }

    /// Only a minority is ever called wrong.
    fn conclude(&mut self, cluster: &Cluster, new: Comparison, began: Time) {
        let majority = new.majority_of(&Vec::from_iter(cluster.voter_ids()));
        for &id in new.fingerprints.keys() {
            self.compared_at.insert(id, began);
            match majority.as_ref().map(|majority| majority.contains(&id)) {
                Some(true) => _ = (self.vetted_at.insert(id, began), self.diverged.remove(&id)),
                Some(false) => _ = (self.vetted_at.remove(&id), self.diverged.insert(id)),
                None => _ = self.vetted_at.remove(&id),
            }
        }
        self.diverged.retain(|id| cluster.members.contains_key(id));
        self.vetted_at.retain(|id, _| cluster.members.contains_key(id));
        self.compared_at.retain(|id, _| cluster.members.contains_key(id));
        self.comparison = Some(new);
    }
}

fn has_same_sides(one: &Comparison, other: &Comparison) -> bool {
    let members = || one.fingerprints.keys().chain(other.fingerprints.keys());
    members().all(|&member| one.agreeing_with(member).eq(other.agreeing_with(member)))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Bench {
        hashes: Hashes,
        cluster: Cluster,
        now: Time,
    }

    impl Bench {
        fn new(voters: u64, size: u64) -> Self {
            let mut cluster = Cluster::default();
            for id in (1..=voters).map(MemberId) {
                let member = cluster.members.entry(id).or_default();
                (member.id, member.details.space.size, member.details.version) = (id, size, "3.5.30".to_owned());
            }
            Self { hashes: Hashes::default(), cluster, now: Duration::from_secs(1) }
        }

        fn due(&self, serving: usize, earlier_compaction: Option<Revision>) -> Option<HashRequest> {
            let serving = self.cluster.members.keys().take(serving).map(|&id| (id, Time::ZERO)).collect();
            self.hashes.due(Evidence { cluster: &self.cluster, serving, earlier_compaction, now: self.now })
        }

        /// Each answer is a hash and its compaction. Returns who is then called wrong.
        fn answer(&mut self, stored_at: Option<Revision>, answers: &[(u32, Revision)]) -> Vec<u64> {
            let request = self.due(answers.len(), stored_at).unwrap();
            assert_eq!(request.stored_at, stored_at);
            let answers = answers.iter().map(|&(hash, compacted_to)| Fingerprint { hash, compacted_to });
            let round =
                HashRound::Done { revision: 99, fingerprints: request.voters.iter().copied().zip(answers).collect() };
            self.hashes.take(&self.cluster, &request, round, Now { time: self.now, unix: 0 }, self.now);
            self.now += SHORT_REST;
            self.hashes.diverged.iter().map(|id| id.0).collect()
        }
    }

    #[test]
    fn a_compaction_between_two_members_accuses_nobody() {
        let mut bench = Bench::new(3, SMALL);
        for compaction in [1, 1, 2, 2] {
            assert_eq!(bench.answer(None, &[(1, compaction), (1, compaction), (2, compaction + 1)]), [0; 0]);
        }
        assert_eq!(bench.answer(None, &[(3, 5); 3]), [0; 0]);
        assert_eq!(bench.due(3, None), None);
    }

    #[test]
    fn a_large_database_is_read_whole_only_to_confirm_a_mismatch_or_once_a_day() {
        let (mut bench, split) = (Bench::new(3, 8 << 30), [(1, 5), (2, 5), (1, 5)]);
        assert_eq!(bench.due(3, None), None);
        assert_eq!(bench.answer(Some(10), &[(1, 5); 3]), [0; 0]);
        assert_eq!(bench.due(3, Some(10)), None);
        assert_eq!([bench.answer(Some(20), &split), bench.answer(None, &split)], [[0; 0]; 2]);
        assert_eq!([bench.answer(None, &split), bench.answer(Some(30), &split)], [[2]; 2]);
        assert_eq!(bench.due(3, Some(30)), None);
        bench.now += LARGE_LASTS;
        assert_eq!(bench.due(2, Some(30)), None, "with a voter down, a crash would cost the quorum");
        assert_eq!(bench.answer(None, &[(7, 30); 3]), [0; 0]);
    }

    #[test]
    fn a_voter_that_was_never_compared_is_overdue_only_a_day_after_it_connected() {
        let bench = Bench::new(3, 8 << 30);
        let serving = BTreeMap::from_iter(bench.cluster.members.keys().map(|&id| (id, 7 * LARGE_LASTS)));
        let is_due = |now| {
            let evidence =
                Evidence { cluster: &bench.cluster, serving: serving.clone(), earlier_compaction: None, now };
            bench.hashes.due(evidence).is_some()
        };
        assert_eq!([7, 8].map(|days| is_due(days * LARGE_LASTS)), [false, true]);
    }

    #[test]
    fn under_corrupt_an_earlier_failure_is_no_reason_to_wait() {
        let mut bench = Bench::new(3, SMALL);
        let (request, began) = (bench.due(3, None).unwrap(), Now { time: bench.now, unix: 0 });
        bench.hashes.take(&bench.cluster, &request, HashRound::Failed, began, bench.now);
        bench.now += SHORT_REST;
        assert_eq!(bench.due(3, None), None);
        bench.cluster.alarms.extend([(MemberId(1), Alarm::Corrupt)]);
        assert_eq!(bench.due(3, None), Some(request));
    }

    #[test]
    fn under_corrupt_a_voter_that_missed_the_round_is_asked_when_it_serves_again() {
        let mut bench = Bench::new(3, SMALL);
        bench.answer(None, &[(1, 0); 3]);
        bench.cluster.alarms.extend([(MemberId(1), Alarm::Corrupt)]);
        bench.answer(None, &[(2, 0); 2]);
        assert_eq!(bench.due(2, None), None);
        bench.answer(None, &[(2, 0); 3]);
        assert_eq!(bench.due(3, None), None);
    }

    #[test]
    fn nobody_is_called_wrong_without_a_majority_or_across_versions() {
        let mut bench = Bench::new(4, SMALL);
        for _ in 0..2 {
            assert_eq!(bench.answer(None, &[(1, 0), (1, 0), (2, 0), (2, 0)]), [0; 0]);
        }
        assert!(!bench.hashes.comparison.unwrap().is_unanimous() && bench.hashes.vetted_at.is_empty());

        let mut bench = Bench::new(3, SMALL);
        bench.cluster.members.get_mut(&MemberId(3)).unwrap().details.version = "3.6.5".to_owned();
        assert_eq!(bench.answer(None, &[(1, 0), (1, 0), (2, 0)]), [0; 0]);
        assert_eq!(bench.due(3, None), None);
    }
}
