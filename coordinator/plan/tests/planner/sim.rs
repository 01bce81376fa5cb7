//! A cluster in memory, which events happen to and the planner's actions are carried out on.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use muster_common::{
    names::{ClusterId, MemberId, NodeName},
    report::{Report, Role},
};
use muster_plan::{
    Accepted, Action, Cluster, Contact, EnforcePeriod, Fault, Mode, Node, Now, Order, Outbox, Outcome, Plan, Policy,
    Refusal, Request, Sign, Store, Subject, Time, Wanted, World, advice, plan,
};

use crate::fixtures::{self, id, ip};

mod drains;
mod joins;
mod snapshots;
mod space;
mod vitals;

#[derive(Clone, Default)]
pub struct Sim {
    pub world: World,
    pub policy: Policy,
    pub time: Time,
    /// The members that are down, and since when.
    pub down: BTreeMap<MemberId, Time>,
    /// `MemberRemove` gets no answer, and does not commit.
    pub is_deaf: bool,
    /// etcd's own authentication refuses `MemberRemove`.
    denies: bool,
    /// Members that only muster cannot reach.
    cut: BTreeSet<MemberId>,
    /// How far the wall clock is ahead.
    clock_error: u64,
    joins: joins::Joins,
    spaces: space::Spaces,
    /// kube-controller-manager has stopped, so the budget's status stands still.
    is_budget_frozen: bool,
    nodes_made: u32,
    snapshot: Option<World>,
}

impl Sim {
    pub fn new() -> Self {
        let cluster = Cluster { id: ClusterId(1), leader: Some(id("a")), ..Cluster::default() };
        let world = World {
            nodes_current: true,
            nodes_listed: true,
            enforce_period: Some(EnforcePeriod::default()),
            cluster: Some(cluster),
            store: Some(Store::default()),
            ..World::default()
        };
        Self { world, policy: fixtures::ready_to_remove(), time: Duration::from_secs(1000), ..Self::default() }
    }

    pub fn now(&self) -> Now {
        Now { time: self.time, unix: self.time.as_secs() + self.clock_error }
    }

    pub fn cluster(&self) -> &Cluster {
        self.world.cluster.as_ref().unwrap()
    }

    pub fn store(&self) -> &Store {
        self.world.store.as_ref().unwrap()
    }

    pub fn plan(&self) -> Plan {
        plan(&self.world, &self.policy, self.now())
    }

    /// One line of a scenario. Returns the answer to a command. An event about something absent does nothing.
    pub fn event(&mut self, line: &str) -> Option<String> {
        self.time += Duration::from_millis(1);
        let words: Vec<&str> = line.split_whitespace().collect();
        match words[..] {
            _ if self.joins_event(&words).is_some() => {}
            _ if self.drains_event(&words).is_some() => {}
            _ if self.space_event(&words).is_some() => {}
            _ if self.vitals_event(&words).is_some() => {}
            [verb @ ("unrecorded-remove" | "ask-disarm" | "spare"), ref member @ ..] => {
                return Some(self.ask_alone(verb, member));
            }
            ["defrag", ref node @ ..] => return Some(self.ask_to_defragment(node.first())),
            ["also-alarm", name] => drop(self.world.cluster.as_mut()?.alarms.insert((id("a"), name.parse().unwrap()))),
            ["add-learner", machine] => return Some(self.ask_for_learner(machine)),
            ["save", ref words @ ..] => return Some(self.save_snapshot(words)),
            ["drain", node] => return Some(self.drain(node)),
            ["wait", seconds] => {
                self.time += Duration::from_secs(seconds.trim_end_matches('s').parse().unwrap());
                self.probe();
            }
            ["defaults"] => self.policy = Policy::default(),
            ["advice"] => return Some(self.advice()),
            ["recorder", machine, ref words @ ..] => self.report_backup(machine, words),
            ["last-snapshot"] => return Some(self.last_snapshot()),
            ["set", name, value] => self.set(name, value),
            ["new-leader"] => self.world.outbox = Outbox::new(self.time),
            ["lose-replies"] | ["restore-replies"] => self.is_deaf = words[0].starts_with("lose"),
            ["alarm", name] => {
                let first = *self.members().keys().next()?;
                self.world.cluster.as_mut()?.alarms = [(first, name.parse().unwrap())].into();
            }
            ["alarm", name, "on", ref owners @ ..] => {
                self.world.cluster.as_mut()?.alarms = owners.iter().map(|of| (id(of), name.parse().unwrap())).collect()
            }
            ["remedies"] => {
                let findings = self.plan().findings;
                let remedies = findings.iter().map(|found| format!("{:?}: {}", found.kind, found.remedy.on_one_line()));
                return Some(remedies.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(" | "));
            }
            ["no-api"] => (self.world.nodes_listed, self.world.nodes_current) = (false, false),
            ["disarm"] => self.world.cluster.as_mut()?.alarms.clear(),
            ["deny-calls"] | ["allow-calls"] => self.denies = words[0].starts_with("deny"),
            ["after-observing"] => {
                self.world.enforce_period =
                    Some(EnforcePeriod { name: format!("{:?}", self.time), follows: Some(Mode::Observe) })
            }
            ["reinstall"] => {
                self.world.enforce_period = Some(EnforcePeriod { name: format!("{:?}", self.time), follows: None })
            }
            ["jump-clock", seconds] => self.clock_error += seconds.trim_end_matches('s').parse::<u64>().unwrap(),
            ["corrupt-record"] => self.world.store.as_mut()?.read_record("muster/v1/records/nodes/x", b"{", 1),
            ["delete-cluster-record"] => {
                Arc::make_mut(&mut self.world.store.as_mut()?.records).cluster = Default::default()
            }
            ["new-cluster-id"] => self.world.cluster.as_mut()?.id.0 += 1,
            ["rewind"] => self.world.rewound = true,
            ["snapshot"] => self.snapshot = Some(self.world.clone()),
            ["restore"] => {
                let World { nodes, cluster, store, .. } = self.snapshot.clone()?;
                let (vanished, outbox) = (BTreeMap::new(), Outbox::new(self.time));
                self.world = World { nodes, cluster, store, vanished, outbox, rewound: true, ..self.world.clone() };
            }
            ["force-new-cluster", survivor] if self.members().contains_key(&id(survivor)) => {
                self.members().retain(|&member, _| member == id(survivor));
                self.down.remove(&id(survivor));
                self.probe();
            }
            ["force-new-cluster", _] => {}
            ["api-on", ref machines @ ..] => {
                self.world.api_addresses = machines.iter().map(|on| SocketAddr::new(ip(on), 6443)).collect()
            }
            ["agent", node, "claims", machine, role] => {
                self.world
                    .reports
                    .insert(node.parse().unwrap(), fixtures::claim(machine, role.parse().unwrap_or(Role::Unknown)));
            }
            ["address", node, "is", machine] => self.node(node)?.addresses = [ip(machine)].into(),
            [verb @ ("remove" | "keep" | "check" | "check-stop" | "promote" | "update-address"), ref subjects @ ..] => {
                return Some(self.command(verb, subjects));
            }
            [verb, ref machines @ ..] => machines.iter().for_each(|machine| _ = self.happen(verb, machine)),
            [] => {}
        }
        None
    }

    fn happen(&mut self, verb: &str, machine: &str) -> Option<()> {
        let (name, now): (NodeName, Time) = (machine.parse().unwrap(), self.time);
        match verb {
            "member" | "learner" => {
                let member = muster_plan::Member { learner: verb == "learner", ..fixtures::member(machine) };
                self.members().entry(member.id).or_insert(member);
            }
            "node" => {
                self.nodes_made += 1;
                let node = Node { marked_at: now, ..fixtures::node(machine, &format!("uid-{}", self.nodes_made)) };
                self.world.nodes.entry(name).or_insert(node);
            }
            "rename-member" => self.members().get_mut(&id(machine))?.name = "renamed".to_owned(),
            "label" => self.node(machine)?.marks.control_plane = Some(String::new()),
            "cordon" => self.node(machine)?.cordoned = true,
            "on-k3s" => self.node(machine)?.managed_by_distribution = true,
            "disable-etcd" => self.node(machine)?.etcd_disabled = true,
            "blind-agent" => {
                drop(self.world.reports.insert(name, Report { unseen: Some("why".to_owned()), ..Report::default() }))
            }
            "move-member" => self.members().get_mut(&id(machine))?.addresses = [ip("z")].into(),
            "stop-agent" => drop(self.world.reports.remove(&name)),
            "fail" => {
                self.down.entry(id(machine)).or_insert(now);
                self.members().get_mut(&id(machine))?.failed_at = Some(now);
            }
            "recover" => drop(self.down.remove(&id(machine))),
            "cut" => drop(self.cut.insert(id(machine))),
            "flap" => self.members().get_mut(&id(machine))?.steady_at = now + Duration::from_secs(10),
            "remove-by-hand" => drop(self.members().remove(&id(machine))),
            "delete" => drop(self.node(machine)?.deleted_at.get_or_insert(now)),
            "vanish" => drop(self.world.nodes.remove(&name)),
            "annotate-remove" => self.node(machine)?.marks.remove = Some("true".to_owned()),
            "unannotate" => self.node(machine)?.marks.remove = None,
            "annotate-keep" => self.node(machine)?.keep = true,
            "forge-marks" => {
                let marks = &mut self.node(machine)?.marks;
                (marks.name, marks.finalizer) = (Some(fixtures::member("a").name), true);
            }
            _ => panic!("no such event: {verb}"),
        }
        self.collect_garbage();
        Some(())
    }

    fn set(&mut self, name: &str, value: &str) {
        match name {
            "mode" => self.policy.mode = value.parse().unwrap(),
            "dead-member-delay" => self.policy.dead_member_delay = Duration::from_secs(value.parse().unwrap()),
            "manage-learners" => self.policy.manage_learners = value.parse().unwrap(),
            "expected-voters" => self.policy.expected_voters = value.parse().ok(),
            "defragment" => self.policy.defragment = value.parse().unwrap(),
            "snapshot-max-age" => self.policy.snapshot_max_age = value.parse().ok().map(Duration::from_secs),
            "backup-max-lag" => self.policy.backup_max_lag = value.parse().ok().map(Duration::from_secs),
            "remove-annotation" => self.policy.remove_annotation = value.parse().unwrap(),
            "min-voters" => self.policy.min_voters = value.parse().unwrap(),
            "hold-live-members" => self.policy.hold_live_members = value.parse().unwrap(),
            _ => panic!("no such setting: {name}"),
        }
    }

    /// What status offers for each member that is down, and for each wait that is not a hold.
    fn advice(&self) -> String {
        let on_member = |member| advice(&self.world, &self.policy, self.now(), member, true);
        let on_members = self.cluster().members.values().filter_map(on_member).map(|remedy| remedy.on_one_line());
        let on_waits = self.plan().pending.into_iter().filter_map(|pending| {
            let left = pending.step.silence_left(self.time)?.as_secs();
            let remedy = pending.remedy(self.policy.mode).unwrap_or_default();
            Some(format!("{left}s left. {}", remedy.on_one_line()).trim_end().to_owned())
        });
        on_members.chain(on_waits).reduce(|all, next| format!("{all} | {next}")).unwrap_or("none".to_owned())
    }

    /// A subject is a Node's name, or `#` and a member's ID.
    fn command(&mut self, verb: &str, subjects: &[&str]) -> String {
        self.probe();
        let subject = |word: &&str| {
            word.strip_prefix('#').map_or_else(|| Subject::Node(word.parse().unwrap()), |hex| Subject::Member(id(hex)))
        };
        let subjects: Vec<Subject> = subjects.iter().map(subject).collect();
        let (world, policy, now) = (&self.world, &self.policy, self.now());
        let accepted = match verb {
            "remove" => {
                Request::Remove { subject: subjects[0].clone(), requester: "tess".into() }.decide(world, policy, now)
            }
            "keep" => Request::Keep { subject: subjects[0].clone() }.decide(world, policy, now),
            "promote" | "update-address" => {
                let wanted =
                    if verb == "promote" { Wanted::Promotion } else { Wanted::AddressUpdate { expected: None } };
                let order = Order { wanted, subject: subjects[0].clone(), requester: "tess".into(), is_dry_run: false };
                Request::Order(order).decide(world, policy, now)
            }
            _ => {
                let check = if verb == "check" { muster_plan::check_removal } else { muster_plan::check_stop };
                let check = check(world, policy, now, &subjects);
                let each = |check: muster_plan::Preview| {
                    check
                        .targets
                        .iter()
                        .map(|member| format!("{:?}", member.removability))
                        .collect::<Vec<_>>()
                        .join(", ")
                };
                return check.map_or_else(|refusal| format!("refused: {refusal}"), each);
            }
        };
        self.answer(accepted)
    }

    fn answer(&mut self, accepted: Result<Accepted, Refusal>) -> String {
        match accepted {
            Ok(Accepted { preview, write: None, .. }) if !preview.targets.is_empty() => {
                let holds = preview.holds().iter().map(|hold| format!("held by {}: {hold}", hold.reason()));
                holds.reduce(|all, next| format!("{all} | {next}")).unwrap_or("already done".to_owned())
            }
            Ok(accepted) => {
                accepted.write.iter().for_each(|write| self.apply(&Action::Record(write.clone())));
                if accepted.member.is_some() { "accepted" } else { "already gone" }.to_owned()
            }
            Err(refusal) => format!("refused: {refusal}"),
        }
    }

    pub fn has_quorum(&self) -> bool {
        let up = self.cluster().voters().filter(|voter| !self.down.contains_key(&voter.id)).count();
        up * 2 > self.cluster().voters().count()
    }

    pub fn probe(&mut self) {
        self.time += Duration::from_millis(1);
        let (at, has_quorum, cluster) = (self.time, self.has_quorum(), self.world.cluster.as_mut().unwrap());
        for member in cluster.members.values_mut() {
            member.contact = match self.down.get(&member.id) {
                Some(&since) => Contact::Silent { at, since },
                None if self.cut.contains(&member.id) => Contact::OutOfReach { at, sign: Sign::HeardByLeader },
                None if has_quorum && !member.learner && !member.vitals.has_diverged => Contact::Healthy { at },
                None => Contact::Answering { at },
            };
            self.joins.probe(member, at);
            self.spaces.probe(member);
        }
        let healthy = cluster.voters().filter(|voter| voter.healthy_since(at)).map(|voter| voter.id);
        cluster.leader = healthy.min_by_key(|&id| Some(id) != cluster.leader);
        cluster.listed_at = if has_quorum { Some(at) } else { cluster.listed_at };
    }

    pub fn apply(&mut self, action: &Action) {
        self.time += Duration::from_millis(1);
        let store = self.world.store.as_mut().unwrap();
        self.world.outbox.begin(action, self.time);
        let mut outcome = Outcome::Done;
        match action.clone() {
            Action::Record(write) => {
                store.replace_records(write.to, self.time);
                self.world.rewound = false;
            }
            Action::Put { list, value, .. } => drop(store.lists.insert(list, (value, 1))),
            Action::Patch { node, to, .. } => self.world.nodes.get_mut(&node.name).unwrap().marks = *to,
            Action::ConfirmGone { node } => drop(self.world.vanished.insert(node.uid, self.time)),
            Action::ConfirmNodes(_) => self.world.nodes_confirmed_at = Some(self.time),
            Action::Guard(action) => self.guard_action(action),
            Action::Probe { .. } => self.probe(),
            Action::MoveLeader { to, .. } => self.world.cluster.as_mut().unwrap().leader = Some(to),
            Action::Send { .. } if self.denies => outcome = Outcome::Refused(Fault::Denied),
            Action::Send { .. } if self.is_deaf => outcome = Outcome::Unknown(Fault::Outside("no answer".to_owned())),
            Action::Send { kind, member, .. } => outcome = self.commit(&kind, member),
        }
        self.world.outbox.finish(action, &outcome, self.time);
        self.collect_garbage();
    }

    /// Plans and applies until there is nothing to do, and shows `see` each action first.
    pub fn run(&mut self, mut see: impl FnMut(&Self, &Action)) {
        for _ in 0..200 {
            let Some(action) = self.plan().actions.into_iter().next() else { return };
            see(self, &action);
            self.apply(&action);
        }
        panic!("it never settles: {:#?}", self.plan().actions);
    }

    fn collect_garbage(&mut self) {
        self.world.nodes.retain(|_, node| node.deleted_at.is_none() || node.marks.finalizer);
    }

    fn members(&mut self) -> &mut BTreeMap<MemberId, muster_plan::Member> {
        &mut self.world.cluster.as_mut().unwrap().members
    }

    fn node(&mut self, name: &str) -> Option<&mut Node> {
        self.world.nodes.get_mut(&name.parse().unwrap())
    }

    /// Voters, each with a Node and an agent, all bound.
    pub fn with_cluster(machines: &[&str]) -> Self {
        let mut sim = Self::new();
        for machine in machines {
            for event in [
                format!("member {machine}"),
                format!("node {machine}"),
                format!("agent {machine} claims {machine} unknown"),
            ] {
                sim.event(&event);
            }
        }
        sim.probe();
        sim.run(|_, _| {});
        sim
    }
}
