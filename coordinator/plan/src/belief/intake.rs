//! Belief's inputs: readings, the leader's peer traffic counters, the Lease, agents' claims and hints.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId, NodeName},
    report::Claim,
    time::Time,
};

use super::{
    followed::{Followed, Taken},
    learners::Learners,
    lease::Proof,
    life,
    reading::{Answer, Reading, TrafficSample},
    readings::{Judged, Origin},
    state::{Belief, Hints, MOST_ENDPOINTS},
};
use crate::model::{
    Member,
    store::{Revision, Writes},
};

/// How long the agents on members take to find a new leader.
const AGENTS_RETURN_IN: Duration = Duration::from_secs(3);

/// An event that a reading caused, and that the caller may have to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// The reading was ignored, so another round of probes is needed.
    InDoubt,
    WentBack,
    NewCluster {
        old: ClusterId,
        new: ClusterId,
    },
}

impl Belief {
    pub fn take(&mut self, endpoint: &Endpoint, reading: Reading) -> Option<News> {
        self.readings.0.get(endpoint)?;
        self.lives.tick(reading.finished);
        self.lease.is_in_etcd |= reading.answer.as_ref().is_ok_and(|answer| answer.lease > Some(0));
        let mut news = self.judge_and_take(endpoint, reading);

        if self.identity().was_misled() {
            self.followed = Followed::default();
        }
        if let Some(chosen) = self.identity().choose() {
            let (from, followed) = (chosen.from.clone(), Followed::chosen_by(chosen.answer));
            let old = std::mem::replace(&mut self.followed, followed).id;
            news = old.zip(self.followed.id).map(|(old, new)| News::NewCluster { old, new });
            self.judge_again(&from);
        }
        if matches!(news, Some(News::WentBack | News::NewCluster { .. })) {
            self.restores += 1;
            self.lives.forget();
            self.learners = Learners::default();
            self.forget_history();
        }
        if self.readings.quorum(&self.followed).is_some_and(|heard| heard.answer.alarms.is_empty()) {
            self.hashes.end_alarm();
        }
        self.readings.keep_only(self.wanted_endpoints());
        self.update_lives();
        self.update_links();
        news
    }

    pub fn take_peer_traffic(&mut self, sample: TrafficSample) {
        self.lives.tick(sample.finished);
        self.lives.peer_traffic.take(sample);
        self.update_lives();
    }

    /// The API has shown muster's Lease at this version, or shown that there is none. Returns whether to probe again.
    pub fn saw_lease(&mut self, version: Option<Revision>, now: Time) -> bool {
        self.lease.saw(version, now)
    }

    /// Records a connected agent's claim. `None` withdraws it.
    pub fn agent(&mut self, node: &NodeName, claim: Option<Claim>) {
        match claim {
            Some(claim) => self.agents.insert(node.clone(), claim),
            None => self.agents.remove(node),
        };
    }

    /// Call on becoming the leader, which is the only replica that agents report to.
    pub fn await_agents(&mut self, now: Time) {
        self.lives.agents_due = now + AGENTS_RETURN_IN;
        self.update_lives();
    }

    /// Takes in one of this replica's own writes, which saves waiting for a probe.
    pub fn wrote(&mut self, writes: Writes, revision: Revision, now: Time) {
        self.followed.keyspace.take_write(writes, revision, &self.program, now);
    }

    /// A defragmentation that this replica asked for has worked, so the member's pause was no failure.
    pub fn excuse(&mut self, member: MemberId, now: Time) {
        self.lives.excuse(member, now);
    }

    pub fn hint(&mut self, hints: Hints) {
        self.hints = hints;
        self.readings.keep_only(self.wanted_endpoints());
    }

    /// Returns whether any address changed. A name that is not in `found` keeps the addresses that it last had.
    pub fn resolve(&mut self, found: BTreeMap<String, BTreeSet<IpAddr>>) -> bool {
        let (before, names) = (self.resolved.clone(), self.peer_names());
        self.resolved.extend(found);
        self.resolved.retain(|name, _| names.contains(name));
        self.resolved != before
    }

    fn judge_and_take(&mut self, endpoint: &Endpoint, reading: Reading) -> Option<News> {
        let judged = self.identity().judge(endpoint, reading);
        let Judged { reading, proof, origin } = judged.clone();
        self.readings.0.insert(endpoint.clone(), Some(judged));
        let answer = reading.answer.ok().filter(|_| origin == Origin::Ours)?;
        if !answer.healthy {
            self.followed.take_own_copy(answer.content?, &self.program, self.lives.now);
            return None;
        }
        self.quorum_at = self.quorum_at.max(Some(reading.started));
        self.followed.is_confirmed |= match proof {
            Proof::Ours => true,
            Proof::Absent { .. } => !answer.lacks_our_keys(),
            Proof::NotOurs | Proof::Ahead(_) | Proof::Unavailable => false,
        };
        match self.followed.take_linearizable(answer, &self.program, reading.started, self.lives.now) {
            Taken::Whole => None,
            Taken::WentBack => Some(News::WentBack),
            Taken::InDoubt => Some(News::InDoubt),
        }
    }

    /// Judges the last readings again after a switch of cluster, starting with the one that caused the switch.
    fn judge_again(&mut self, first: &Endpoint) {
        let last = self.readings.0.iter_mut().filter_map(|(from, last)| Some((from.clone(), last.take()?.reading)));
        let mut last: Vec<(Endpoint, Reading)> = last.collect();
        last.sort_by_key(|(from, _)| from != first);
        for (from, mut reading) in last {
            // The others' lists and keys were read before the choice, so only their health is taken.
            if let Some(answer) = reading.answer.as_mut().ok().filter(|answer| from != *first && self.agrees(answer)) {
                answer.content = None;
            }
            self.judge_and_take(&from, reading);
        }
    }

    fn agrees(&self, answer: &Answer) -> bool {
        answer.content.as_ref().is_some_and(|content| content.members == self.followed.members)
    }

    pub(super) fn update_lives(&mut self) {
        let records = self.store().map(|store| &store.records);
        // Match an agent by name only if its Node is unbound. After kubespray has renamed the members, an agent can go
        // on reporting a name that now belongs to another member.
        let has_member = |node: &NodeName| {
            let mut all = records.into_iter().flat_map(|records| records.nodes.values());
            all.any(|record| record.node == *node && record.binding.is_some())
        };
        let is_attended = |member: &&Member| {
            let holder = records.and_then(|records| records.holder(member.id));
            holder.is_some_and(|(_, record)| self.agents.contains_key(&record.node))
                || self.agents.iter().any(|(node, claim)| claim.name.as_str() == member.name && !has_member(node))
        };
        let attended = self.followed.members.values().filter(is_attended).map(|member| member.id).collect();
        let diverged: Vec<MemberId> = self.strangers().filter_map(|(_, stranger)| stranger.diverged()).collect();
        let answers = self.readings.answers().filter(|heard| diverged.contains(&heard.answer.member));
        self.lives.update(&life::Evidence {
            followed: &self.followed,
            readings: &self.readings,
            diverged: answers.map(|heard| (heard.answer.member, heard)).collect(),
            outvoted: &self.hashes.diverged,
            attended,
            steady_delay: self.steady_delay,
        });
        self.learners.update(&self.followed, &self.readings, &self.lives);
    }

    fn wanted_endpoints(&self) -> BTreeSet<Endpoint> {
        let mut wanted: BTreeSet<Endpoint> = self
            .seeds
            .iter()
            .cloned()
            .chain(self.listed_endpoints())
            .chain(self.new_homes())
            .take(MOST_ENDPOINTS)
            .collect();
        let every_seed_was_tried = self.seeds.iter().all(|seed| self.readings.get(seed).is_some());
        let is_in_hand = self.writer().is_some() && self.followed.is_confirmed;
        if !is_in_hand && every_seed_was_tried {
            // Every known member may have been replaced or wiped, so try the Nodes' addresses, with the seeds' schemes
            // and ports. Try the agents' addresses too: kubeadm's etcd listens on the API's address, which need not be
            // the Node's, and only the agent knows it.
            let reported = self.hints.nodes.keys().filter_map(|node| Some(&self.agents.get(node)?.address));
            let addresses =
                reported.chain(self.hints.nodes.values().flat_map(|node| node.marked.iter().chain(&node.own)));
            for guess in addresses.flat_map(|&ip| self.seeds.iter().map(move |seed| seed.at(ip))) {
                if wanted.len() < MOST_ENDPOINTS {
                    wanted.insert(guess);
                }
            }
        }
        wanted
    }
}
