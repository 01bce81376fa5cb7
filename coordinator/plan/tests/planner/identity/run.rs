//! One history as it runs: the seconds between its steps, and the judge's notes on them.

use std::time::Duration;

use muster_plan::Time;

use super::{
    judge::Judge,
    replica::{Guard, Replica},
    truth::{C, Etcd, Machine, Truth},
};

mod server;
mod steps;

pub use steps::Step;

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub holds_live: bool,
    /// etcd's leader can be asked whom it hears.
    pub has_metrics: bool,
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
            if was_down_before
                && is_waiting
                && is_in_sight
                && self.holds_token()
                && self.now >= self.watch_stalled_until
            {
                self.judge.doubtful.insert(member);
            }
        }
    }

    /// The excuse ends once the member has answered under the new name, while muster could record it.
    fn watch_the_renamed(&mut self) {
        let could_record = self.truth.has_quorum() && self.holds_token() && self.now >= self.watch_stalled_until;
        if could_record && self.truth.lives(C) && self.truth.probe(C).is_ok() {
            self.judge.renamed_in_silence.clear();
        }
    }
}
