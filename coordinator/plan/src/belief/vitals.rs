//! Belief's slower inputs: each endpoint's metrics page and certificates, the hashes, and the room on the disks.

use std::{collections::BTreeMap, time::Duration};

use muster_common::{
    address::Endpoint,
    names::MemberId,
    time::{Now, Time},
};

use super::{
    hashes::{self, HashRequest, HashRound},
    page::Page,
    reading::endpoints,
    state::{Belief, MOST_ENDPOINTS},
    watched::AtEndpoint,
};
use crate::model::{Alarm, Expiry, Member, Slowness, Vitals, store::Revision};

/// A page costs etcd about 10 ms, so it is read this seldom while all is well.
const USUALLY: Duration = Duration::from_secs(25);
/// The finding needs several readings in its window. At this pace it survives one page that does not come.
const FOR_A_SLOW_DISK: Duration = Duration::from_secs(20);
const FOR_A_SUSPECT_DISK: Duration = Duration::from_secs(5);
const CLOSELY: Duration = Duration::from_millis(900);
/// Peers take a moment to connect to a member that has restarted.
const SETTLES_IN: Duration = Duration::from_secs(3);
/// A recorder reports every 5 seconds.
const ROOM_LASTS: Duration = Duration::from_mins(1);
/// kube-apiserver compacts every 5 minutes.
const COMPACTION_LASTS: Duration = Duration::from_mins(15);

impl Belief {
    /// Call before taking the first reading from a new connection.
    pub fn reconnected(&mut self, endpoint: &Endpoint, now: Time) {
        self.watched.endpoints.retain(|endpoint, _| self.readings.0.contains_key(endpoint));
        let at = self.watched.endpoints.entry(endpoint.clone()).or_default();
        (at.connected_at, at.asked_at) = (now, None);
    }

    pub fn wants_page(&self, endpoint: &Endpoint, now: Time) -> bool {
        let all = &self.watched.endpoints;
        let Some((at, asked_at)) = all.get(endpoint).and_then(|at| Some((at, at.asked_at?))) else { return true };
        let is_settling = all.values().any(|other| asked_at < other.connected_at + SETTLES_IN);
        let pause = match at.disk.is_suspect {
            // Under NOSPACE each step of the recovery waits for the quotas.
            _ if self.is_full() == Some(true) => Duration::ZERO,
            _ if is_settling || !self.watched.unlinked.is_empty() => CLOSELY,
            true => FOR_A_SUSPECT_DISK,
            false if at.disk.latency.slowness != Slowness::None => FOR_A_SLOW_DISK,
            false => USUALLY,
        };
        asked_at + pause <= now
    }

    /// `page` is `None` if it did not come, and the last one is then kept.
    pub fn take_page(&mut self, endpoint: &Endpoint, page: Option<Page>, asked_at: Time) {
        let is_ours = self.readings.ours(&self.followed).any(|heard| heard.from == endpoint && heard.answer.healthy);
        let watched = &mut self.watched;
        let Some(at) = watched.endpoints.get_mut(endpoint).filter(|at| at.connected_at <= asked_at) else { return };
        at.asked_at = Some(asked_at);
        let Some(page) = page else { return };
        at.disk.take(&page, asked_at);
        let last = watched.compaction.map(|(revision, _)| revision);
        if let Some(revision) = page.compacted_to.filter(|&revision| is_ours && Some(revision) > last) {
            watched.compaction = Some((revision, asked_at));
            watched.earlier_compaction = last.filter(|&last| last > 0);
        }
        at.page = Some((page, asked_at));
        self.update_links();
    }

    /// Whether every member that answers has been asked for its page.
    pub fn has_read_pages(&self) -> bool {
        let is_read = |from: &Endpoint| self.watched.endpoints.get(from).is_some_and(|at| at.asked_at.is_some());
        self.readings.ours(&self.followed).all(|heard| is_read(heard.from))
    }

    /// A recorder has said how much is free on the disk with this member's data.
    pub fn take_free_disk(&mut self, member: MemberId, bytes: u64, now: Time) {
        self.watched.free_disk.insert(member, (bytes, now));
        self.watched.free_disk.retain(|member, _| self.followed.members.contains_key(member));
    }

    /// The ports whose certificates matter, and whether each is a peer port.
    pub fn tls_ports(&self) -> BTreeMap<Endpoint, bool> {
        let peers = self.followed.members.values().flat_map(|member| endpoints(&member.peer_urls));
        let clients = self.readings.0.keys().map(|endpoint| (endpoint.clone(), false));
        let ports = peers.take(MOST_ENDPOINTS).map(|peer| (peer, true)).chain(clients);
        ports.filter(|(endpoint, _)| endpoint.tls).collect()
    }

    /// A port that did not answer keeps its last certificate: a member does not renew one by being down.
    pub fn take_certificates(&mut self, found: BTreeMap<Endpoint, Expiry>) {
        let ports = self.tls_ports();
        self.watched.certificates.extend(found);
        self.watched.certificates.retain(|port, _| ports.contains_key(port));
    }

    pub fn certificates(&self) -> &BTreeMap<Endpoint, Expiry> {
        &self.watched.certificates
    }

    /// The hashes to ask for now, if any.
    pub fn hashes_due(&self, now: Time) -> Option<HashRequest> {
        let cluster = self.cluster()?;
        let serving = cluster.voters().filter_map(|voter| {
            let heard = self.readings.best_from(&self.followed, voter.id).filter(|heard| heard.answer.healthy)?;
            Some((voter.id, self.watched.endpoints.get(heard.from)?.connected_at))
        });
        let (serving, earlier_compaction) = (serving.collect(), self.watched.earlier_compaction);
        // A member that is about to pause or to leave is no longer there to spare.
        let is_changing = self.store().is_some_and(|store| {
            let ledger = store.records.ledger();
            ledger.pending().keys().any(|&member| ledger.has_intent(member))
        });
        let due = self.hashes.due(hashes::Evidence { cluster: &cluster, serving, earlier_compaction, now });
        due.filter(|_| !is_changing || cluster.is_read_only())
    }

    /// Whether CORRUPT is raised, and a comparison is about to be made or lacks a voter that may yet answer.
    pub fn awaits_hashes(&self, now: Now) -> bool {
        let alarmed = self.cluster().filter(|cluster| cluster.has_alarm(&Alarm::Corrupt) && cluster.has_quorum(now));
        alarmed.is_some_and(|cluster| {
            let is_late =
                |voter: &Member| !(voter.is_healthy(now) || voter.is_silent(now) || cluster.has_diverged(voter));
            self.hashes_due(now.time + hashes::SHORT_REST).is_some() || cluster.voters().any(is_late)
        })
    }

    /// `restores` is what [`Self::restores`] gave when the round began.
    pub fn take_hashes(&mut self, (request, restores): (&HashRequest, u64), round: HashRound, began: Now, now: Time) {
        if let Some(cluster) = self.cluster().filter(|_| restores == self.restores) {
            self.hashes.take(&cluster, request, round, began, now);
            self.update_lives();
        }
    }

    pub(super) fn quota_of(&self, member: MemberId) -> Option<u64> {
        self.at_member(member)?.page.as_ref()?.0.quota
    }

    pub(super) fn lacks_compaction(&self) -> bool {
        let is_stale =
            |(revision, seen_at): (Revision, Time)| revision <= 0 || seen_at + COMPACTION_LASTS <= self.lives.now;
        self.watched.compaction.is_some_and(is_stale)
    }

    pub(super) fn forget_history(&mut self) {
        (self.hashes, self.watched.compaction, self.watched.earlier_compaction) = Default::default();
    }

    pub(super) fn vitals_of(&self, member: &Member) -> Vitals {
        let (id, at, watched) = (member.id, self.at_member(member.id), &self.watched);
        let page = self.page_of(id);
        let ports = endpoints(&member.client_urls).chain(endpoints(&member.peer_urls));
        let others = || self.followed.members.values().filter(|other| other.id != id && !other.learner);
        let only_dials =
            |other: &Member| self.hears(id, other.id) == Some(true) && self.hears(other.id, id) == Some(false);
        let free_disk = watched.free_disk.get(&id).filter(|(_, told_at)| self.lives.now < *told_at + ROOM_LASTS);
        Vitals {
            read_at: at.and_then(|at| at.asked_at),
            started_at: page.and_then(|(page, _)| page.started_at),
            clock: page.and_then(|(page, time)| Some(Now { time: *time, unix: page.served_at? })),
            unlinked: others().filter_map(|other| Some((other.id, *watched.unlinked.get(&(id, other.id))?))).collect(),
            only_dials_out: others().all(only_dials),
            disk: at.map(|at| at.disk.latency).unwrap_or_default(),
            free_disk: free_disk.map(|(bytes, _)| *bytes),
            certificates: ports.filter_map(|port| watched.certificates.get(&port).copied()).collect(),
            has_diverged: self.hashes.diverged.contains(&id),
            is_vetted: at.is_some_and(|at| self.hashes.vetted_at.get(&id) >= Some(&at.connected_at)),
        }
    }

    /// Followers need no link while the leader stays, so a broken one does not show in their health. One side's
    /// connection is enough, as messages can go both ways over it.
    pub(super) fn update_links(&mut self) {
        let leader = self.readings.leader(&self.followed).map(|(leader, _)| leader);
        let is_serving = |id: MemberId| self.readings.best_from(&self.followed, id).is_some_and(|it| it.answer.healthy);
        let followers = self.followed.members.keys().copied().filter(|&id| Some(id) != leader && is_serving(id));
        let followers: Vec<MemberId> = followers.collect();
        let pairs = followers.iter().flat_map(|&one| followers.iter().map(move |&other| (one, other)));
        let is_unlinked = |&(one, other): &(MemberId, MemberId)| {
            let sides = [self.hears(one, other), self.hears(other, one)];
            one != other
                && sides.contains(&Some(false))
                && !sides.contains(&Some(true))
                && [one, other].into_iter().all(|id| self.page_of(id).is_some())
        };
        let since =
            |pair: (MemberId, MemberId)| (pair, self.watched.unlinked.get(&pair).copied().unwrap_or(self.lives.now));
        self.watched.unlinked = pairs.filter(is_unlinked).map(since).collect();
    }

    /// Whether one member says that it has a connection with another. `None` if its page lists no peers at all, or is
    /// from before the other may have restarted.
    fn hears(&self, one: MemberId, other: MemberId) -> Option<bool> {
        let (page, asked_at) = self.page_of(one).filter(|(page, _)| !page.active_peers.is_empty())?;
        (*asked_at >= self.at_member(other)?.connected_at).then(|| page.active_peers.get(&other) == Some(&true))
    }

    /// The member's page, unless it is from before the member may have restarted.
    fn page_of(&self, member: MemberId) -> Option<&(Page, Time)> {
        let at = self.at_member(member)?;
        at.page.as_ref().filter(|(_, asked_at)| *asked_at >= at.connected_at)
    }

    /// Of the endpoints where a member answers, always the same one, so that its figures do not alternate.
    fn at_member(&self, member: MemberId) -> Option<&AtEndpoint> {
        let mut answers = self.readings.ours(&self.followed).filter(|heard| heard.answer.member == member);
        self.watched.endpoints.get(answers.next()?.from)
    }
}
