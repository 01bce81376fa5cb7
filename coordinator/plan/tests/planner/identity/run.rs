//! The steps of a history, and the seconds between them.

use std::time::Duration;

use muster_common::names::{ClusterId, MemberId};
use muster_plan::{
    Action, Expected, Mode, Now, Outbox, Outcome, Policy, Stint, Subject, Time,
    command::Request,
    plan,
    store::{self, LEADER_KEY, Writes},
};

use super::{
    judge::Judge,
    replica::{Guard, Replica},
    truth::{B, C, Etcd, Machine, Truth},
};

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub holds_live: bool,
    /// etcd's leader can be asked whom it hears.
    pub has_metrics: bool,
}

/// Most are about machine c. Those that switch something on switch it off the next time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Step {
    DeleteNode,
    Annotate,
    Approve,
    Keep,
    /// All three Nodes, and the watch stalls after the first.
    DeleteAllWithALateWatch,
    /// The watch stalls for 5 s.
    LateWatch,
    /// The same machine registers under another name, with no role label and so no agent.
    Rename,
    /// The kubelet registers its Node again.
    Register,
    Power,
    PowerB,
    Agent,
    Cut,
    /// It becomes etcd's leader, and is cut from muster.
    LeadAndCut,
    /// It has no agent meanwhile.
    Defragment,
    Wipe,
    /// Its member is removed by hand, and it joins again under the same name.
    Rejoin,
    Snapshot,
    /// A removal is asked for, caught in a snapshot, and cancelled.
    SnapshotOfACancelledRequest,
    Restore,
    RestoreWithNewIds,
    RestartMuster,
    /// No replica runs through it.
    RestoreUnseen,
    /// While muster only observes, the Node gets `keep-member` and is forced away, and the machine is switched off.
    Reinstall,
}

impl Step {
    /// Machine c gets a new Node or a new member, or muster's records of them go back.
    fn pairs_anew(self) -> bool {
        use Step::*;
        matches!(self, Rename | Register | Rejoin | Restore | RestoreWithNewIds | RestoreUnseen)
    }
}

#[derive(Clone)]
pub struct Run {
    pub setting: Setting,
    pub judge: Judge,
    truth: Truth,
    replica: Replica,
    snapshot: Option<Etcd>,
    now: Time,
    watch_stalled_until: Time,
}

impl Run {
    pub fn new(setting: Setting, without: Option<Guard>) -> Self {
        let (judge, truth, replica) = (Judge::default(), Truth::new(), Replica::new("first".to_owned(), without));
        let now = Duration::from_secs(100);
        let mut run = Self { setting, judge, truth, replica, snapshot: None, now, watch_stalled_until: now };
        run.pass(5);
        assert!(run.truth.etcd.nodes.values().all(|node| node.marks.finalizer), "not every Node was bound");
        run
    }

    /// Nothing if the step is impossible.
    pub fn after(&self, step: Step, seconds: u32) -> Option<Self> {
        let mut next = self.clone();
        next.take(step)?;
        // With no finalizer left it is a first install, which may have nothing to go by but its one endpoint. That is a
        // stated limit.
        let is_installed = next.truth.etcd.nodes.values().any(|node| node.marks.finalizer);
        let looks_afresh = matches!(step, Step::Wipe | Step::RestartMuster | Step::RestoreUnseen | Step::Reinstall);
        (is_installed || !looks_afresh || !next.truth.machines[C].is_wiped).then_some(())?;
        let Machine { node, member, .. } = &next.truth.machines[C];
        if step.pairs_anew() && node.as_str() != "c" {
            next.judge.renamed_in_silence.insert(*member);
        }
        next.pass(seconds);
        Some(next)
    }

    fn take(&mut self, step: Step) -> Option<()> {
        let truth = &mut self.truth;
        let member = truth.machines[C].member;
        let (api_is_up, is_listed) = (truth.has_quorum(), truth.etcd.members.contains_key(&member));
        let c = &mut truth.machines[C];
        match step {
            Step::DeleteNode => self.delete(C)?,
            Step::Annotate => {
                let node = truth
                    .etcd
                    .nodes
                    .get_mut(&c.node)
                    .filter(|node| api_is_up && is_listed && node.marks.remove.is_none())?;
                node.marks.remove = Some("true".to_owned());
                self.judge.meant.insert(member);
                self.judge.approved.insert(member);
            }
            Step::Approve => {
                self.ask(&Request::Remove { subject: Subject::Member(member), requester: "tess".to_owned() })?;
                self.judge.meant.insert(member);
                self.judge.approved.insert(member);
            }
            Step::Keep => {
                self.judge.meant.get(&member)?;
                self.ask(&Request::Keep { subject: Subject::Member(member) })?;
                self.judge.forget(member);
            }
            Step::DeleteAllWithALateWatch => {
                (truth.etcd.members.len() == 3).then_some(())?;
                self.delete(C)?;
                self.replica.watch(&self.truth, self.now);
                self.watch_stalled_until = self.now + Duration::from_secs(5);
                self.delete(B).and_then(|()| self.delete(0))?;
                self.judge.doubtful.extend(self.truth.etcd.members.keys());
            }
            Step::LateWatch => self.watch_stalled_until = self.now + Duration::from_secs(5),
            Step::Rename => {
                (api_is_up && c.is_on && c.node.as_str() == "c" && !self.judge.meant.contains(&member)).then_some(())?;
                c.has_agent = false;
                truth.register(C, "renamed", false);
            }
            Step::Register => {
                let name =
                    Some(c.node.clone()).filter(|name| api_is_up && c.is_on && !truth.etcd.nodes.contains_key(name))?;
                truth.register(C, name.as_str(), true);
            }
            Step::Power => c.is_on ^= true,
            Step::PowerB => truth.machines[B].is_on ^= true,
            Step::Agent => c.has_agent ^= true,
            Step::Cut => c.is_cut ^= true,
            Step::LeadAndCut => (truth.leader, c.is_cut, c.has_agent) = (C, true, false),
            Step::Defragment => (c.is_defragmenting, c.has_agent) = (!c.is_defragmenting, c.is_defragmenting),
            Step::Wipe => c.is_wiped = (!c.is_wiped).then_some(true)?,
            Step::Rejoin => {
                (api_is_up && truth.lives(0) && truth.lives(B)).then_some(())?;
                let new = MemberId(truth.new_id());
                truth.etcd.members.retain(|_, machine| *machine != C);
                truth.etcd.members.insert(new, C);
                let c = &mut truth.machines[C];
                (c.member, c.is_on, c.is_wiped) = (new, true, false);
            }
            Step::Snapshot => self.snapshot = Some(truth.etcd.clone()),
            Step::SnapshotOfACancelledRequest => {
                std::mem::replace(&mut truth.machines[B].is_on, false).then_some(())?;
                for step in [Step::Annotate, Step::Snapshot, Step::Keep, Step::PowerB] {
                    self.take(step)?;
                    self.pass(1);
                }
            }
            Step::Restore | Step::RestoreWithNewIds => self.restore(step == Step::RestoreWithNewIds)?,
            Step::RestartMuster => self.restart(),
            Step::RestoreUnseen => {
                // A log that had hardly begun cannot be seen to begin again. That is a stated limit.
                self.snapshot.as_ref().filter(|snapshot| snapshot.raft_index > 1_000)?;
                self.restore(false)?;
                self.restart();
            }
            Step::Reinstall => {
                let is_any_going = truth.etcd.nodes.values().any(muster_plan::Node::is_terminating);
                (api_is_up && !is_any_going && !self.judge.meant.contains(&member)).then_some(())?;
                truth.etcd.nodes.remove(&c.node)?;
                c.is_on = false;
                truth.etcd.stint = Stint { name: truth.new_id().to_string(), follows: Some(Mode::Observe) };
                self.restart();
            }
        }
        Some(())
    }

    /// Deletes the Node that a machine first had. If it has another by now, that is only tidying up.
    fn delete(&mut self, machine: usize) -> Option<()> {
        let (api_is_up, name) = (self.truth.has_quorum(), super::truth::NAMES[machine].parse().unwrap());
        let node = self.truth.etcd.nodes.get_mut(&name).filter(|node| api_is_up && !node.is_terminating())?;
        node.deleted_at = Some(self.now);
        let machine = &self.truth.machines[machine];
        let has_another_node = machine.node != name && self.truth.etcd.nodes.contains_key(&machine.node);
        self.judge.meant.extend((!has_another_node).then_some(machine.member));
        Some(())
    }

    fn restore(&mut self, with_new_ids: bool) -> Option<()> {
        let mut etcd = Etcd { raft_index: 3, ..self.snapshot.take()? };
        if with_new_ids {
            etcd.id = ClusterId(self.truth.new_id());
            etcd.members = etcd.members.values().map(|&machine| (MemberId(self.truth.new_id()), machine)).collect();
        }
        for (&member, &at) in &etcd.members {
            let machine = &mut self.truth.machines[at];
            (machine.member, machine.is_on, machine.is_wiped) = (member, true, false);
        }
        // A kubelet registers its Node again if the snapshot lacks it.
        let renamed = Some(self.truth.machines[C].node.clone())
            .filter(|name| name.as_str() != "c" && !etcd.nodes.contains_key(name));
        self.truth.etcd = etcd;
        renamed.iter().for_each(|name| self.truth.register(C, name.as_str(), false));
        self.judge.down_at.clear();
        self.judge.doubtful.clear();
        Some(())
    }

    fn restart(&mut self) {
        self.replica = Replica::new(self.truth.new_id().to_string(), self.replica.without);
        self.judge.down_at.clear();
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.truth.go_on();
            self.replica.nodes_current &= self.truth.has_quorum();
            if self.truth.has_quorum() {
                self.renew_lease();
            }
            self.probe();
            self.work();
            self.watch_the_silent();
            self.watch_the_renamed();
        }
    }

    fn renew_lease(&mut self) {
        self.truth.etcd.lease = self.truth.write(&Writes::new());
        if self.replica.has(Guard::LeaseProof) {
            self.replica.belief.saw_lease(Some(self.truth.etcd.lease), self.now);
        }
        if self.replica.leading_since.is_none() {
            self.replica.leading_since = Some(self.now);
            self.replica.belief.await_agents(self.now);
        }
    }

    fn probe(&mut self) {
        self.now += Duration::from_millis(1);
        self.replica.probe(&self.truth, self.setting.has_metrics, self.now);
        let replica = &mut self.replica;
        if std::mem::replace(&mut replica.restores, replica.belief.restores()) != replica.restores {
            (replica.outbox, replica.nodes_current, replica.nodes_confirmed_at) = (Outbox::new(self.now), false, None);
            replica.vanished.clear();
        }
        if self.truth.has_quorum() && (self.now >= self.watch_stalled_until || !replica.nodes_current) {
            replica.watch(&self.truth, self.now);
        }
    }

    /// The judge's notes on members that are down, for as long as muster could have known.
    fn watch_the_silent(&mut self) {
        let world = self.replica.belief.world();
        for (&member, &machine) in self.truth.etcd.members.iter().filter(|(_, machine)| !self.truth.lives(**machine)) {
            let is_known = world.cluster.as_ref().is_some_and(|cluster| cluster.members.contains_key(&member));
            let was_down_before = is_known
                && self
                    .judge
                    .down_at
                    .insert(machine, self.now)
                    .is_some_and(|at| self.now < at + Duration::from_secs(2));
            let is_waiting =
                self.truth.etcd.nodes.get(&self.truth.machines[machine].node).is_some_and(|node| node.is_terminating());
            let is_in_sight =
                self.truth.has_quorum() && self.setting.has_metrics && !self.truth.machines[self.truth.leader].is_cut;
            if was_down_before && is_waiting && is_in_sight && self.is_fenced() && self.now >= self.watch_stalled_until
            {
                self.judge.doubtful.insert(member);
            }
        }
    }

    /// The excuse ends once the member has answered under the new name, while muster could record it.
    fn watch_the_renamed(&mut self) {
        let could_record = self.truth.has_quorum() && self.is_fenced() && self.now >= self.watch_stalled_until;
        if could_record && self.truth.lives(C) && self.truth.probe(C).is_ok() {
            self.judge.renamed_in_silence.clear();
        }
    }

    fn is_fenced(&self) -> bool {
        self.replica
            .belief
            .keys()
            .entries
            .get(LEADER_KEY)
            .is_some_and(|entry| entry.value == self.replica.token.as_bytes())
    }

    fn work(&mut self) {
        let Some(since) = self.replica.leading_since.filter(|_| self.truth.has_quorum()) else { return };
        if !self.is_fenced() {
            let is_checked = self.replica.belief.writer_is_checked_since(since) || !self.replica.has(Guard::LeaseProof);
            if !is_checked || self.write([(LEADER_KEY.to_owned(), Some(self.replica.token.clone()))].into()).is_none() {
                return;
            }
            self.replica.outbox = Outbox::new(self.now);
            self.probe();
        }
        let mut done: Vec<Action> = Vec::new();
        while done.len() < 20 && self.truth.has_quorum() && self.is_fenced() {
            let mut actions = plan(&self.replica.world(&self.truth), &self.policy(), self.time()).actions.into_iter();
            // Asking again within the second would bring nothing new.
            let Some(action) = actions.find(|action| !done.contains(action)) else { return };
            self.apply(&action);
            done.push(action);
        }
    }

    fn ask(&mut self, request: &Request) -> Option<()> {
        let world = self.replica.world(&self.truth);
        let is_settled =
            plan(&world, &self.policy(), self.time()).actions.iter().all(|action| !matches!(action, Action::Record(_)));
        (self.is_fenced() && is_settled).then_some(())?;
        let accepted = request.decide(&world, &self.policy(), self.time()).ok()?;
        (self.api_has(&accepted.rests_on) || !self.replica.has(Guard::KeepConfirmed)).then_some(())?;
        self.apply(&Action::Record(accepted.write?));
        Some(())
    }

    fn apply(&mut self, action: &Action) {
        self.now += Duration::from_millis(1);
        self.replica.outbox.begin(action, self.now);
        let done = self.carry_out(action);
        self.replica.outbox.finish(action, &done.map_or(Outcome::OVERTAKEN, |()| Outcome::Done), self.now);
        self.truth.etcd.nodes.retain(|_, node| !node.is_terminating() || node.marks.finalizer);
        if matches!(action, Action::Patch { .. }) && self.now >= self.watch_stalled_until {
            self.replica.watch(&self.truth, self.now);
        }
    }

    fn carry_out(&mut self, action: &Action) -> Option<()> {
        match action {
            Action::Record(write) => self.write(store::writes(&write.from, &write.to))?,
            Action::Put { list, value, .. } => {
                self.write([(list.key(self.replica.belief.program()), Some(value.clone()))].into())?
            }
            Action::Patch { node, from, to, .. } => {
                self.judge.write(&self.truth, self.replica.following()?);
                let is_unchanged = |now: &&mut muster_plan::Node| now.uid == node.uid && now.marks == **from;
                self.truth.etcd.nodes.get_mut(&node.name).filter(is_unchanged)?.marks = (**to).clone();
            }
            Action::ConfirmGone { node } => {
                self.truth.etcd.nodes.get(&node.name).is_none_or(|now| now.uid != node.uid).then_some(())?;
                self.replica.vanished.insert(node.uid.clone(), self.now);
            }
            Action::ConfirmNodes(all) => {
                self.api_has(all).then_some(())?;
                self.replica.nodes_confirmed_at = Some(self.now);
            }
            Action::Guard(_) => panic!("the model has no drain guard"),
            Action::Probe { .. } => self.probe(),
            Action::MoveLeader { to, .. } => self.truth.leader = *self.truth.etcd.members.get(to)?,
            Action::Send { member, .. } => {
                self.judge.write(&self.truth, self.replica.following()?);
                let could_tell = self.shows_any_sign(*self.truth.etcd.members.get(member)?);
                self.judge.removal(&self.truth, *member, self.setting.holds_live, could_tell, self.now);
                self.truth.etcd.members.remove(member);
            }
        }
        Some(())
    }

    fn api_has(&self, all: &[Expected]) -> bool {
        all.iter().all(|one| self.truth.etcd.nodes.get(&one.node.name).map(Expected::from).as_ref() == Some(one))
    }

    /// A live member that shows none is taken for dead. That is a stated limit, and no guard could close it.
    fn shows_any_sign(&self, machine: usize) -> bool {
        let (own, leader) = (&self.truth.machines[machine], &self.truth.machines[self.truth.leader]);
        let leader_can_be_asked = self.setting.has_metrics && !leader.is_cut && !leader.is_defragmenting;
        !own.is_cut || machine == self.truth.leader || leader_can_be_asked || self.truth.report(machine).is_some()
    }

    fn write(&mut self, writes: Writes) -> Option<()> {
        self.judge.write(&self.truth, self.replica.following()?);
        let revision = self.judge.violation.is_none().then(|| self.truth.write(&writes))?;
        self.replica.belief.wrote(writes, revision, self.now);
        Some(())
    }

    fn policy(&self) -> Policy {
        Policy { hold_live_members: self.setting.holds_live, ..Policy::default() }
    }

    fn time(&self) -> Now {
        Now { time: self.now, unix: self.now.as_secs() }
    }
}
