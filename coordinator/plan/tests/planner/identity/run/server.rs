//! The model's stand-in for the server: it feeds the shipped belief and planner, and carries out their actions.

use std::time::Duration;

use muster_plan::{
    Action, Expected, Now, Outbox, Outcome, Policy, Request, plan,
    store::{self, LEADER_KEY, Writes},
};

use super::Run;
use crate::identity::replica::Guard;

impl Run {
    pub(super) fn renew_lease(&mut self) {
        self.truth.etcd.lease = self.truth.write(&Writes::new());
        if self.replica.has(Guard::LeaseProof) {
            self.replica.belief.saw_lease(Some(self.truth.etcd.lease), self.now);
        }
        if self.replica.leading_since.is_none() {
            self.replica.leading_since = Some(self.now);
            self.replica.belief.await_agents(self.now);
        }
    }

    pub(super) fn probe(&mut self) {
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

    pub(super) fn holds_token(&self) -> bool {
        self.replica
            .belief
            .keys()
            .entries
            .get(LEADER_KEY)
            .is_some_and(|entry| entry.value == self.replica.token.as_bytes())
    }

    pub(super) fn work(&mut self) {
        let Some(since) = self.replica.leading_since.filter(|_| self.truth.has_quorum()) else { return };
        if !self.holds_token() {
            let is_checked = self.replica.belief.writer_is_checked_since(since) || !self.replica.has(Guard::LeaseProof);
            if !is_checked || self.write([(LEADER_KEY.to_owned(), Some(self.replica.token.clone()))].into()).is_none() {
                return;
            }
            self.replica.outbox = Outbox::new(self.now);
            self.probe();
        }
        let mut done: Vec<Action> = Vec::new();
        while done.len() < 20 && self.truth.has_quorum() && self.holds_token() {
            let mut actions = plan(&self.replica.world(&self.truth), &self.policy(), self.time()).actions.into_iter();
            // Asking again within the second would bring nothing new.
            let Some(action) = actions.find(|action| !done.contains(action)) else { return };
            self.apply(&action);
            done.push(action);
        }
    }

    pub(super) fn ask(&mut self, request: &Request) -> Option<()> {
        let world = self.replica.world(&self.truth);
        let is_settled =
            plan(&world, &self.policy(), self.time()).actions.iter().all(|action| !matches!(action, Action::Record(_)));
        (self.holds_token() && is_settled).then_some(())?;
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
        Policy { hold_live_members: self.setting.holds_live, ..crate::fixtures::ready_to_remove() }
    }

    fn time(&self) -> Now {
        Now { time: self.now, unix: self.now.as_secs() }
    }
}
