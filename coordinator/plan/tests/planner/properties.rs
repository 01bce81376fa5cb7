//! Random histories, with every action judged by a checker that shares no code with the planner.

use std::{collections::BTreeSet, net::SocketAddr};

use muster_common::names::MemberId;
use muster_plan::{
    Action, Pending, Step,
    store::{List, Store, encode},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use crate::{
    fixtures::{id, ip},
    sim::Sim,
};

const MACHINES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// What people have asked for, from the events alone.
#[derive(Default)]
struct Checker {
    asked: BTreeSet<MemberId>,
    approved: BTreeSet<MemberId>,
    /// Requests that nothing has excused muster from carrying out or holding.
    owed: BTreeSet<MemberId>,
    ever_failed: BTreeSet<MemberId>,
    /// Who was down when muster last looked.
    down_at_probe: BTreeSet<MemberId>,
    voters_at_start: usize,
    removed: usize,
    restores: usize,
}

impl Checker {
    fn hear(&mut self, before: &Sim, after: &Sim, event: &str, answer: Option<&str>) {
        let (verb, subject) = event.split_once(' ').unwrap_or((event, ""));
        self.owed.retain(|member| before.cluster().members.contains_key(member));
        let is_restore = match verb {
            "restore" | "new-cluster-id" => after.world != before.world,
            // One that loses only members whose removal was already decided changes nothing that anyone asked for.
            "force-new-cluster" => before.store().records.cluster.voters.iter().any(|voter| {
                !after.cluster().members.contains_key(voter) && !before.store().records.ledger().has_intent(*voter)
            }),
            _ => false,
        };
        if is_restore {
            // Everything that was asked for before is void.
            let (ever_failed, removed) = (self.ever_failed.clone(), self.removed);
            *self = Self { ever_failed, removed, restores: self.restores + 1, ..Self::default() };
            return;
        }
        let Some(machine) = MACHINES.into_iter().find(|&machine| machine == subject.trim_start_matches('#')) else {
            return;
        };
        let (member, node) = (id(machine), before.world.nodes.get(&machine.parse().unwrap()));
        // A request that arrives while muster is catching up with a restore may be voided with the rest.
        let mut probed = before.clone();
        probed.probe();
        let is_calm = probed.plan().actions.is_empty() && probed.has_quorum();
        let is_heard = is_calm && node.is_some_and(|node| node.marks.address.is_some() && node.marks.remove.is_none());
        let is_heard = is_heard && node.is_some_and(|node| node.marks.finalizer && !node.keep);
        match (verb, answer) {
            ("delete" | "annotate-remove", _) | ("remove", Some("accepted")) => {
                self.asked.insert(member);
                self.approved.extend((verb != "delete").then_some(member));
                self.owed.extend(is_heard.then_some(member));
            }
            ("vanish", _) => {
                self.asked.insert(member);
                self.owed.remove(&member);
            }
            ("keep", Some("accepted")) => [&mut self.asked, &mut self.approved, &mut self.owed]
                .into_iter()
                .for_each(|set| _ = set.remove(&member)),
            ("unannotate" | "annotate-keep", _) => drop(self.owed.remove(&member)),
            ("fail", _) => drop(self.ever_failed.insert(member)),
            _ => {}
        }
    }

    /// Once events have stopped, each request must be done, or be held for a reason of its own.
    fn judge_the_end(&self, sim: &Sim) {
        let pending = sim.plan().pending;
        let blocks_the_rest = |other: &Pending| other.may_have_been_sent && !other.holds.is_empty();
        for one in pending.iter().filter(|one| sim.has_quorum() && one.holds.is_empty()) {
            assert!(one.step == Step::Queued && pending.iter().any(blocks_the_rest), "stuck without a reason: {one:?}");
        }
        for member in self.owed.iter().filter(|member| sim.cluster().members.contains_key(member)) {
            assert!(pending.iter().any(|one| one.member == *member), "the request for {member} was dropped");
        }
    }

    /// An explicit request for the last voter is refused.
    fn excuse_the_last_voter(&mut self, sim: &Sim) {
        self.owed.retain(|member| !(sim.cluster().is_last_voter(*member) && self.approved.contains(member)));
    }

    fn judge(&mut self, sim: &Sim, action: &Action) {
        match action {
            Action::Send { member, through, .. } => self.judge_removal(sim, *member, *through),
            Action::Patch { node, from, to, .. } => {
                let is_terminating = sim.world.nodes[&node.name].deleted_at.is_some();
                if to.finalizer && !from.finalizer {
                    assert!(!is_terminating && node.name.as_str() != "w", "a finalizer where none belongs");
                    assert_eq!(
                        to.address,
                        Some(ip(node.name.as_str()).to_string()),
                        "bound to another machine's member"
                    );
                }
                assert!(from.control_plane.is_none() || from.control_plane == to.control_plane, "a role label changed");
                assert!(node.name.as_str() != "w" || !to.has_role_label(), "the worker gained a role");
            }
            Action::Put { list: List::ApiAddresses, value, .. } => {
                let addresses: Vec<SocketAddr> = serde_json::from_str(value).unwrap();
                assert!(!addresses.is_empty() && addresses.is_sorted() && value.ends_with("]\n"));
            }
            Action::Record(write) => {
                let mut read = Store::default();
                encode(&write.to).iter().for_each(|(key, value)| read.read_record(key, value.as_bytes(), 1));
                assert_eq!((&read.records, read.unreadable.len()), (&write.to, 0), "the records do not read back");
            }
            _ => {}
        }
    }

    fn judge_removal(&mut self, sim: &Sim, member: MemberId, through: MemberId) {
        let cluster = sim.cluster();
        assert!(self.asked.contains(&member), "nobody asked");
        let rest: Vec<MemberId> = cluster
            .members
            .values()
            .filter(|other| other.id != member && !other.learner)
            .map(|other| other.id)
            .collect();
        let up = rest.iter().filter(|other| !self.down_at_probe.contains(other)).count();
        assert!(up > rest.len() - up, "it would cost quorum");
        assert!(rest.contains(&through) && !self.down_at_probe.contains(&through), "sent to the wrong member");
        assert!(cluster.leader != Some(member) || self.down_at_probe.contains(&member), "etcd's leader was not moved");
        assert!(cluster.members.values().all(|any| any.alarms.is_empty()), "there is an alarm");
        let serving: Vec<_> = sim.world.api_addresses.iter().map(|api| api.ip()).collect();
        assert_ne!(serving, [ip(&member.to_string())], "it serves the only API address");
        assert!(sim.store().records.ledger().has_intent(member), "the intent is not on record");
        if !self.approved.contains(&member) && self.ever_failed.is_empty() {
            assert!(rest.len() * 2 >= self.voters_at_start, "a mass deletion went ahead");
        }
        self.removed += 1;
    }
}

fn event() -> impl Strategy<Value = String> {
    let verbs = [
        "delete ",
        "delete ",
        "vanish ",
        "annotate-remove ",
        "unannotate ",
        "annotate-keep ",
        "remove ",
        "remove #",
        "keep ",
        "fail ",
        "recover ",
        "recover ",
        "stop-agent ",
        "forge-marks ",
        "api-on ",
        "api-on a ",
    ];
    let others = [
        "wait 1s",
        "wait 5s",
        "wait 5s",
        "new-leader",
        "lose-replies",
        "restore-replies",
        "alarm CORRUPT",
        "disarm",
        "disarm",
        "snapshot",
        "snapshot",
        "restore",
        "new-cluster-id",
        "force-new-cluster a",
        "member e",
        "learner f",
        "node w",
        "forge-marks w",
        "annotate-remove w",
        "delete w",
        "agent w claims a control-plane",
        "agent w claims c control-plane",
    ];
    prop_oneof![
        3 => (select(verbs.to_vec()), select(MACHINES.to_vec())).prop_map(|(verb, machine)| format!("{verb}{machine}")),
        2 => select(others.to_vec()).prop_map(str::to_owned),
    ]
}

#[test]
fn no_history_of_events_draws_a_wrong_action() {
    let config = ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let (removals, restores) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    // After each event muster gets a few steps, so the next one strikes part of the way through.
    let histories = (1..=5_usize, prop::collection::vec((event(), 0..8_usize), 0..30));
    let result = proptest::test_runner::TestRunner::new(config).run(&histories, |(voters, history)| {
        let mut sim = Sim::with_cluster(&MACHINES[..voters]);
        let mut checker = Checker { voters_at_start: voters, ..Checker::default() };
        let judge = |checker: &mut Checker, sim: &Sim, action: &Action| {
            let silent = sim
                .cluster()
                .members
                .values()
                .filter(|member| matches!(member.contact, muster_plan::Contact::Silent { .. }));
            checker.down_at_probe = silent.map(|member| member.id).collect();
            checker.excuse_the_last_voter(sim);
            checker.judge(sim, action);
        };
        for (event, steps) in history {
            let before = sim.clone();
            let answer = sim.event(&event);
            checker.hear(&before, &sim, &event, answer.as_deref());
            for _ in 0..steps {
                let Some(action) = sim.plan().actions.into_iter().next() else { break };
                judge(&mut checker, &sim, &action);
                sim.apply(&action);
            }
        }
        for event in ["restore-replies", "wait 5s", "wait 5s", "wait 5s"] {
            sim.event(event);
            sim.run(|sim, action| judge(&mut checker, sim, action));
        }
        checker.excuse_the_last_voter(&sim);
        checker.judge_the_end(&sim);
        restores.set(restores.get() + checker.restores);
        removals.set(removals.get() + checker.removed);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(removals.get() > 1000, "only {} removals were judged", removals.get());
    assert!(restores.get() > 300, "only {} restores were judged", restores.get());
}
