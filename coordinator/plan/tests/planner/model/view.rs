//! What a leader's planner is shown. The clock stands still, and only the order of events is kept.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId},
};
use muster_plan::{
    Change, Cluster, Contact, Learning, Ledger, Member, NEWCOMER, Node, Now, Plan, Policy, Records, Sign, Space, Store,
    Time, World, plan,
};

use super::state::{Extra, Guard, MACHINES, State, UNLISTED};
use crate::fixtures;

pub const NOW: Now = Now { time: Duration::from_secs(100), unix: 100 };
pub const JUST_BEFORE: Time = Duration::from_millis(99_900);
const JUST_AFTER: Time = Duration::from_millis(100_100);
pub const LONG_BEFORE: Time = Duration::from_secs(50);

static TEMPLATES: LazyLock<Vec<(Member, Node)>> = LazyLock::new(|| {
    let machine =
        |(at, name): (usize, &&str)| (fixtures::member(name), fixtures::node(name, &format!("uid-{}", at + 1)));
    MACHINES.iter().enumerate().map(machine).collect()
});

pub fn id(machine: usize) -> MemberId {
    if machine == UNLISTED { NEWCOMER } else { TEMPLATES[machine].0.id }
}

pub fn machine(id: MemberId) -> usize {
    (0..=UNLISTED).find(|&machine| self::id(machine) == id).unwrap()
}

/// The records with each pending change edited, and without what is only for display.
pub fn edit_changes(records: &Records, edit: impl Fn(&mut Change)) -> Arc<Records> {
    let (mut records, mut pending) = (records.clone(), records.ledger().pending().clone());
    pending.values_mut().for_each(edit);
    records.cluster.ledger = Ledger::new(pending, Vec::new());
    records.cluster.kept.clear();
    Arc::new(records)
}

impl State {
    pub fn plan(&self, leader: usize) -> Plan {
        plan(&self.world(leader), &self.policy(), NOW)
    }

    pub fn policy(&self) -> Policy {
        Policy {
            live_member_delay: Duration::ZERO,
            dead_member_delay: Duration::ZERO,
            learner_delay: Duration::ZERO,
            manage_learners: self.extra == Extra::ManagedLearner,
            defragment: self.extra == Extra::Fragmented,
            ..fixtures::ready_to_remove()
        }
    }

    pub fn world(&self, leader: usize) -> World {
        let leader = &self.leaders[leader];
        let (seen, at) =
            (&leader.seen, if leader.is_fresh || self.lacks(Guard::FreshProbe) { NOW.time } else { JUST_BEFORE });
        let member = |&machine: &usize| {
            let learner = seen.learners.contains(&machine);
            let is_down = seen.down.contains(&machine) && !(learner && self.lacks(Guard::LearnerCheck));
            let contact = match is_down {
                false if learner => Contact::Answering { at },
                _ if self.lacks(Guard::QuorumCheck) => Contact::Healthy { at },
                true => Contact::Silent { at, since: LONG_BEFORE },
                false if seen.paused.contains(&machine) => Contact::OutOfReach { at, sign: Sign::HeardByLeader },
                false if seen.has_quorum() => Contact::Healthy { at },
                false => Contact::Answering { at },
            };
            let mut member = Member { contact, learner, ..TEMPLATES[machine].0.clone() };
            member.learning = match is_down {
                true => Learning { stalled_since: Some(LONG_BEFORE), ..Learning::default() },
                false => Learning { current_at: Some(at), keeping_up_since: Some(LONG_BEFORE), ..Learning::default() },
            };
            if self.extra == Extra::Fragmented {
                let size = if seen.fragmented.contains(&machine) { 1 << 30 } else { 1 << 20 };
                member.details.space = Space { size, in_use: 1 << 20, quota: None };
                member.details.version = "3.5.30".to_owned();
            }
            if seen.astray.contains(&machine) {
                let home = Endpoint::https((fixtures::ip(MACHINES[machine]), 2379).into());
                member.found_at.extend((!is_down).then_some((home, at)));
                let astray = fixtures::member("f");
                (member.peer_urls, member.addresses) = (astray.peer_urls, astray.addresses);
            }
            (id(machine), member)
        };
        let node = |(machine, node): (usize, &Option<super::state::Node>)| {
            let (node, template) = (node.as_ref()?, &TEMPLATES[machine].1);
            let is_unprobed = leader.unprobed.contains(&machine) && !self.lacks(Guard::FreshProbe);
            let deleted_at = node.is_deleted.then_some(if is_unprobed { JUST_AFTER } else { LONG_BEFORE });
            Some((template.name.clone(), Node { marks: (*node.marks).clone(), deleted_at, ..template.clone() }))
        };

        let (mut records, mut outbox) = (seen.records.clone(), leader.outbox.clone());
        match self.without {
            Some(Guard::RecordedHolds) => records = edit_changes(&records, |change| change.holds.clear()),
            Some(Guard::PeakMemory) => Arc::make_mut(&mut records).cluster.peaks.clear(),
            Some(Guard::VoteMemory) => Arc::make_mut(&mut records).cluster.demoted.clear(),
            Some(Guard::UnsettledWrites) => outbox.unsettled = false,
            Some(Guard::OpenIntents | Guard::PauseMemory) => {
                records.ledger().pending().keys().for_each(|&id| outbox.attempts.entry(id).or_default().unsent = true)
            }
            _ => {}
        }
        let members = seen.members.iter().map(member).collect();
        World {
            nodes: self.nodes.iter().enumerate().filter_map(node).collect(),
            nodes_current: true,
            nodes_listed: true,
            nodes_confirmed_at: Some(Time::MAX),
            rewound: false,
            cluster: Some(Cluster {
                id: ClusterId(1),
                members,
                listed_at: Some(at),
                leader: Some(id(seen.leader)),
                ..Cluster::default()
            }),
            store: Some(Store { records, ..Store::default() }),
            outbox,
            vanished: leader.confirmed_gone.iter().map(|&m| (TEMPLATES[m].1.uid.clone(), LONG_BEFORE)).collect(),
            ..World::default()
        }
    }
}
