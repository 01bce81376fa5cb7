//! What is really so. Machines a, b and c are one thing, their members another, and their Nodes a third.

use std::{collections::BTreeMap, net::SocketAddr};

use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId, NodeName},
    report::{Claim, Report, Role},
};
use muster_plan::{
    Details, EnforcePeriod, Marks, Member, Node,
    belief::{Answer, Content, Entry, Failure, Handshake, Keys},
    store::{Revision, Writes},
};

use crate::fixtures::{self, ip};

pub const NAMES: [&str; 3] = ["a", "b", "c"];
pub const B: usize = 1;
pub const C: usize = 2;

#[derive(Clone, Debug)]
pub struct Machine {
    /// What its etcd takes itself for.
    pub member: MemberId,
    pub is_on: bool,
    /// Its etcd runs an empty cluster of one, under its old IDs.
    pub is_wiped: bool,
    /// From muster alone.
    pub is_cut: bool,
    pub is_defragmenting: bool,
    pub has_agent: bool,
    pub node: NodeName,
}

/// All that a snapshot holds, and the IDs that a restore may change.
#[derive(Clone, Debug)]
pub struct Etcd {
    pub id: ClusterId,
    /// With each one's machine.
    pub members: BTreeMap<MemberId, usize>,
    pub keys: Keys,
    pub raft_index: u64,
    pub lease: Revision,
    pub enforce_period: EnforcePeriod,
    pub nodes: BTreeMap<NodeName, Node>,
}

#[derive(Clone, Debug)]
pub struct Truth {
    pub machines: [Machine; 3],
    pub etcd: Etcd,
    pub leader: usize,
    /// What the leader has received from each member.
    pub received: BTreeMap<MemberId, u64>,
    ids_used: u64,
}

pub fn endpoint(machine: usize) -> Endpoint {
    Endpoint::https(SocketAddr::new(ip(NAMES[machine]), 2379))
}

impl Truth {
    pub fn new() -> Self {
        let machines = [0, 1, 2].map(|at| Machine {
            member: MemberId(at as u64 + 1),
            is_on: true,
            is_wiped: false,
            is_cut: false,
            is_defragmenting: false,
            has_agent: true,
            node: NAMES[at].parse().unwrap(),
        });
        let etcd = Etcd {
            id: ClusterId(1),
            members: (0..3).map(|at| (machines[at].member, at)).collect(),
            keys: Keys { revision: 1_000, ..Keys::default() },
            raft_index: 1_000_000,
            lease: 1_000,
            enforce_period: EnforcePeriod::default(),
            nodes: BTreeMap::new(),
        };
        let mut truth = Self { machines, etcd, leader: 0, received: BTreeMap::new(), ids_used: 10 };
        (0..3).for_each(|machine| truth.register(machine, NAMES[machine], true));
        truth
    }

    pub fn new_id(&mut self) -> u64 {
        self.ids_used += 1;
        self.ids_used
    }

    pub fn register(&mut self, machine: usize, name: &str, has_role: bool) {
        let marks = Marks { control_plane: has_role.then(String::new), ..Marks::default() };
        let node =
            Node { addresses: [ip(NAMES[machine])].into(), marks, ..fixtures::node(name, &self.new_id().to_string()) };
        self.machines[machine].node = node.name.clone();
        self.etcd.nodes.insert(node.name.clone(), node);
    }

    /// Whether a machine's etcd is a working member of the API's cluster.
    pub fn lives(&self, machine: usize) -> bool {
        let Machine { member, is_on, is_wiped, .. } = &self.machines[machine];
        *is_on && !is_wiped && self.etcd.members.contains_key(member)
    }

    /// The API is up exactly then.
    pub fn has_quorum(&self) -> bool {
        (0..3).filter(|&machine| self.lives(machine)).count() * 2 > self.etcd.members.len()
    }

    /// Elections, heartbeats and the API's own housekeeping.
    pub fn go_on(&mut self) {
        self.leader = [self.leader, 0, 1, 2].into_iter().find(|&machine| self.lives(machine)).unwrap_or(0);
        for machine in 0..3 {
            *self.received.entry(self.machines[machine].member).or_default() += u64::from(self.lives(machine));
        }
        self.etcd.nodes.retain(|_, node| !node.is_terminating() || node.marks.finalizer);
    }

    pub fn write(&mut self, writes: &Writes) -> Revision {
        let Etcd { keys, raft_index, .. } = &mut self.etcd;
        (keys.revision, *raft_index) = (keys.revision + 1, *raft_index + 1);
        for (key, value) in writes.clone() {
            match value {
                Some(value) => keys.entries.insert(key, Entry { value: value.into_bytes(), revision: keys.revision }),
                None => keys.entries.remove(&key),
            };
        }
        keys.revision
    }

    /// kubeadm names a member after its host, so the name recurs.
    pub fn report(&self, machine: usize) -> Option<Report> {
        let Machine { is_on, has_agent, node, .. } = &self.machines[machine];
        let member = Some(Claim { name: NAMES[machine].parse().unwrap(), address: ip(NAMES[machine]) });
        (*is_on && *has_agent && self.etcd.nodes.contains_key(node)).then(|| Report {
            unseen: None,
            role: Role::Unknown,
            member,
            ..Report::default()
        })
    }

    pub fn probe(&self, machine: usize) -> Result<Answer, Failure> {
        let Machine { member, is_on, is_wiped, is_cut, is_defragmenting, .. } = self.machines[machine];
        if !is_on || is_cut || is_defragmenting || !(is_wiped || self.lives(machine)) {
            let handshake = if is_on && !is_cut && is_defragmenting { Handshake::SpeaksTls } else { Handshake::Failed };
            return Err(Failure { handshake, words: String::new() });
        }
        let listed = |(&id, &at): (&MemberId, &usize)| {
            let (name, client_urls) = (NAMES[at].to_owned(), vec![endpoint(at).to_string()]);
            (id, Member { id, name, client_urls, ..fixtures::member(NAMES[at]) })
        };
        let (members, keys, lease, leader) = if is_wiped {
            ([listed((&member, &machine))].into(), Keys { revision: 1, ..Keys::default() }, 0, member)
        } else {
            let members = self.etcd.members.iter().map(listed).collect();
            (members, self.etcd.keys.clone(), self.etcd.lease, self.machines[self.leader].member)
        };
        Ok(Answer {
            cluster: self.etcd.id,
            member,
            leader,
            healthy: is_wiped || self.has_quorum(),
            revision: keys.revision,
            lease: Some(lease),
            details: Details { raft_index: if is_wiped { 1 } else { self.etcd.raft_index }, ..Details::default() },
            content: Some(Content { members, keys: Ok(keys) }),
            ..Answer::default()
        })
    }
}
