//! Which members are alive. muster's own path to a member can fail alone, so calling one dead needs evidence.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use muster_common::{names::MemberId, time::Time};

use super::{
    followed::Followed,
    peer_traffic::{PeerActivity, PeerTraffic},
    reading::Handshake,
    readings::{Heard, Judged, Origin, Readings},
    steadiness::Steadiness,
};
use crate::model::{Contact, Member, Sign};

/// A gap this long between readings means that this replica was paused, so silence is timed from zero again.
const GAP: Duration = Duration::from_secs(5);
/// Failed reads are tolerated for this long, because any member can fail one while the leadership moves.
const BLIP: Duration = Duration::from_millis(900);
/// How long to wait for the leader's peer traffic counters. Longer than an election, and than one failed call.
const LEADER_ANSWERS_IN: Duration = Duration::from_secs(3);
/// How long a sample of the peer traffic counters stays fresh. The leader is asked every second.
const SAMPLE_LASTS: Duration = Duration::from_millis(1250);
/// A probe that fails within this long was refused, and did not time out.
const AT_ONCE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub(super) struct Lives {
    members: BTreeMap<MemberId, Life>,
    pub peer_traffic: PeerTraffic,
    pub awake_since: Time,
    /// When the last reading of any endpoint ended.
    pub now: Time,
    /// Since when muster has seen a quorum without a break.
    quorum_since: Option<Time>,
    /// Until this time, a missing agent proves nothing, because it may still be looking for the new leader.
    pub agents_due: Time,
}

#[derive(Clone, Copy, Debug, Default)]
struct Life {
    contact: Contact,
    /// When the member stopped answering, or its last sign of life if that is later.
    silent_since: Option<Time>,
    without_quorum_since: Option<Time>,
    /// Since when etcd's leader could not be asked for its peer traffic counters.
    leader_unavailable_since: Option<Time>,
    /// The member is silent and its machine refuses connections, so a probe would show at once that it is back.
    is_refused: bool,
    steadiness: Steadiness,
}

/// Everything that is needed to decide which members are alive.
pub(super) struct Evidence<'a> {
    pub followed: &'a Followed,
    pub readings: &'a Readings,
    /// Members that follow our raft log, but whose data differs from the others'.
    pub diverged: BTreeMap<MemberId, Heard<'a>>,
    /// Members whose hash differs from a majority's. They serve reads, but their votes would keep the wrong data alive.
    pub outvoted: &'a BTreeSet<MemberId>,
    /// Members whose machines have an agent connected.
    pub attended: BTreeSet<MemberId>,
    pub steady_delay: Duration,
}

impl Lives {
    /// Call first for each reading.
    pub fn tick(&mut self, now: Time) {
        if now.saturating_sub(self.now) > GAP {
            (self.awake_since, self.peer_traffic) = (now, PeerTraffic::default());
        }
        self.now = self.now.max(now);
    }

    /// Forgets past failures. After a restore every member has been restarted on purpose, so none is flapping.
    pub fn forget(&mut self) {
        (self.members, self.peer_traffic) = Default::default();
    }

    pub fn of(&self, member: MemberId) -> (Contact, Steadiness) {
        self.members.get(&member).map(|life| (life.contact, life.steadiness)).unwrap_or_default()
    }

    pub fn excuse(&mut self, member: MemberId, now: Time) {
        self.members.entry(member).and_modify(|life| life.steadiness.excuse(now));
    }

    /// Since when this replica has been awake and has seen a quorum.
    pub fn watching_since(&self) -> Option<Time> {
        self.quorum_since.map(|since| since.max(self.awake_since))
    }

    /// Whether any member does not answer, so that the leader's peer traffic counters are needed to judge it.
    pub fn need_peer_traffic(&self) -> bool {
        self.members.values().any(|life| life.silent_since.is_some())
    }

    /// Whether an on-demand round of probes must also read the leader's peer traffic counters.
    pub fn need_fresh_traffic(&self) -> bool {
        self.members.values().any(|life| life.silent_since.is_some() && !life.is_refused)
    }

    /// Call once a reading has been taken in.
    pub fn update(&mut self, evidence: &Evidence) {
        let Evidence { followed, readings, .. } = evidence;
        self.quorum_since = readings.quorum(followed).map(|_| self.quorum_since.unwrap_or(self.now));
        let lives = followed.members.values().map(|member| {
            let mut life = Life { is_refused: false, ..self.members.get(&member.id).copied().unwrap_or_default() };
            match readings.best_from(followed, member.id).or(evidence.diverged.get(&member.id).copied()) {
                Some(heard) => self.answered(&mut life, member, heard, evidence),
                None => self.unanswered(&mut life, member, evidence),
            }
            (member.id, life)
        });
        self.members = lives.collect();
        if !self.need_peer_traffic() {
            // Drop the counters. Compared with an old count, a member that fails later would seem to be still sending.
            self.peer_traffic = PeerTraffic::default();
        }
    }

    fn answered(&self, life: &mut Life, member: &Member, heard: Heard, evidence: &Evidence) {
        (life.silent_since, life.leader_unavailable_since) = (None, None);
        if heard.answer.healthy && heard.origin == Origin::Ours && !evidence.outvoted.contains(&member.id) {
            (life.contact, life.without_quorum_since) = (Contact::Healthy { at: heard.at }, None);
            return life.steadiness.healthy(self.now);
        }
        life.contact = Contact::Answering { at: heard.at };
        life.without_quorum_since = life.without_quorum_since.or(Some(heard.at)).filter(|_| !member.learner);
        if life.without_quorum_since.is_some_and(|since| self.now >= since + BLIP) {
            life.steadiness.lapse(evidence.steady_delay, self.now);
        }
    }

    fn unanswered(&self, life: &mut Life, member: &Member, evidence: &Evidence) {
        let Some(probes) = evidence.readings.at_urls_of(member).collect::<Option<Vec<&Judged>>>() else {
            life.contact = Contact::Unknown;
            return;
        };
        // A member with no endpoint to probe may still be joining, and has not failed.
        if !probes.is_empty() {
            life.steadiness.lapse(evidence.steady_delay, self.now);
        }
        let probed_at = probes.iter().map(|last| last.reading.started).min().unwrap_or(self.now);
        let since = *life.silent_since.get_or_insert(probed_at);

        let leader = evidence.readings.leader(evidence.followed);
        let can_ask = |leader: MemberId| evidence.readings.best_from(evidence.followed, leader).is_some();
        let activity = match leader {
            Some((leader, _)) if can_ask(leader) => self.peer_traffic.activity_of(member.id, leader),
            _ => PeerActivity::Unavailable,
        };
        let is_leader_unavailable = matches!(activity, PeerActivity::Unavailable);
        life.leader_unavailable_since =
            is_leader_unavailable.then(|| life.leader_unavailable_since.unwrap_or(self.now));
        let spoke_tls_at =
            probes.iter().find(|last| handshake(last) == Handshake::SpeaksTls).map(|last| last.reading.started);
        let sign = match (spoke_tls_at, leader, &activity) {
            (Some(at), ..) => Some((at, Sign::SpeaksTls)),
            (_, Some((leader, at)), _) if leader == member.id && at >= since => Some((at, Sign::Leads)),
            (.., PeerActivity::HeardAfter(at)) => Some((*at, Sign::HeardByLeader)),
            (.., PeerActivity::Unavailable) if evidence.attended.contains(&member.id) => Some((self.now, Sign::Agent)),
            _ => None,
        };
        if let Some((at, sign)) = sign {
            // A connected agent is weak evidence, because it keeps running after etcd dies. A removal that is held for
            // a live member stays held for ever, so give the leader time to answer first.
            let is_early = |since: Time| self.now < since + LEADER_ANSWERS_IN;
            let is_weak =
                sign == Sign::Agent && life.leader_unavailable_since.max(self.quorum_since).is_some_and(is_early);
            life.contact =
                if is_weak { Contact::Unanswered { at: probed_at } } else { Contact::OutOfReach { at, sign } };
            life.silent_since = Some(since.max(at));
            return;
        }

        // Count silence only while muster sees a quorum. Without one, it may be muster that is cut off.
        let since = since.max(self.awake_since).max(self.quorum_since.unwrap_or(self.now));
        // A member with only `unix://` URLs cannot be probed. A member with no URL at all has never started.
        let can_be_probed = !probes.is_empty() || member.client_urls.is_empty();
        let every_handshake_failed = can_be_probed && probes.iter().all(|last| handshake(last) == Handshake::Failed);
        let led_when_last_known = leader.is_some_and(|(leader, _)| leader == member.id);
        let failed_at_once = |last: &&Judged| last.reading.finished < last.reading.started + AT_ONCE;
        life.is_refused = matches!(activity, PeerActivity::QuietAt(at) if self.now <= at + SAMPLE_LASTS)
            && every_handshake_failed
            && probes.iter().all(failed_at_once);
        life.contact = match activity {
            _ if led_when_last_known => Contact::Unanswered { at: probed_at },
            PeerActivity::QuietAt(at) if life.is_refused => Contact::Silent { at: at.max(probed_at), since },
            PeerActivity::QuietAt(at) => Contact::Silent { at, since },
            // Without the leader's counters, only an agent could show that the member is alive. Agents report only to
            // the leading replica, so a new one gives them time to connect.
            PeerActivity::Unavailable if every_handshake_failed && self.now >= self.agents_due => {
                Contact::Silent { at: probed_at, since: since.max(self.agents_due) }
            }
            _ => Contact::Unanswered { at: probed_at },
        };
    }
}

/// The handshake result of a probe that the member itself did not answer.
fn handshake(last: &Judged) -> Handshake {
    match &last.reading.answer {
        Err(failure) => failure.handshake,
        Ok(_) if last.origin == Origin::Undecided => Handshake::Pending,
        // Something other than this member answers at its address.
        Ok(_) => Handshake::Failed,
    }
}
