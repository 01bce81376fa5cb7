//! The simulated cluster's drain guard: its kubelets, its disruption controller, and evictions.

use muster_plan::{Budget, Guard, GuardAction, GuardPod, Phase, Template};

use super::Sim;
use crate::fixtures::id;

impl Sim {
    /// Nothing if the line is about something else.
    pub(super) fn drains_event(&mut self, words: &[&str]) -> Option<()> {
        match *words {
            ["guard"] => {
                let (template, budget) = (Some(Template::default()), Some(Budget::default()));
                self.world.guard = Some(Guard { is_current: true, template, budget, ..Guard::default() });
            }
            ["uncordon", node] => self.node(node).unwrap().cordoned = false,
            ["freeze-budget"] => self.is_budget_frozen = true,
            ["guard", state @ ("on" | "off")] => self.budget().is_lifted = state == "off",
            ["end-guard", machine] => self.guard().pods.get_mut(&id(machine)).unwrap().phase = Phase::Ended,
            ["stall-guard", machine] => {
                let pod = self.guard().pods.get_mut(&id(machine)).unwrap();
                (pod.phase, pod.is_ready) = (Phase::Starting, false);
            }
            ["reinstall-guard"] => {
                self.guard().template = Some(Template { install: "again".to_owned(), ..Template::default() });
                self.guard().pods.clear();
            }
            ["lose-guard-watch"] => self.guard().is_current = false,
            _ => return None,
        }
        Some(())
    }

    /// As kube-apiserver decides it.
    pub(super) fn drain(&mut self, machine: &str) -> String {
        self.node(machine).unwrap().cordoned = true;
        let Budget { minimum, healthy, allowed, .. } = self.budget().clone();
        let may_go = self.guard().pods.get(&id(machine)).is_none_or(|pod| match minimum {
            _ if !pod.is_protected => true,
            Some(minimum) if !pod.is_ready => healthy >= minimum,
            _ => allowed > 0,
        });
        if may_go {
            self.guard().pods.remove(&id(machine));
            self.count_guards();
        }
        format!("the drain of {machine} {}", if may_go { "completes" } else { "waits" })
    }

    pub(super) fn guard_action(&mut self, action: GuardAction) {
        let seen_at = self.time;
        match action {
            GuardAction::Place { member, node, .. } => {
                let (uid, template) = (format!("{seen_at:?}"), self.guard().template.clone().unwrap());
                let (phase, is_vouched_for, is_ready, is_protected) = (Phase::Running, false, false, true);
                let pod =
                    GuardPod { uid, node: node.name, template, phase, is_vouched_for, is_ready, is_protected, seen_at };
                self.guard().pods.insert(member, pod);
            }
            GuardAction::Vouch { member, is_vouched_for, .. } => {
                let pod = self.guard().pods.get_mut(&member).unwrap();
                (pod.is_vouched_for, pod.is_ready) = (is_vouched_for, is_vouched_for);
            }
            GuardAction::Protect { member, is_protected, .. } => {
                self.guard().pods.get_mut(&member).unwrap().is_protected = is_protected
            }
            GuardAction::Remove { member, .. } => drop(self.guard().pods.remove(&member)),
            GuardAction::SetMinimum { minimum, .. } => self.budget().minimum = Some(minimum),
            GuardAction::Spend { healthy, allowed, .. } => {
                (self.budget().healthy, self.budget().allowed) = (healthy, allowed)
            }
        }
        self.count_guards();
    }

    fn count_guards(&mut self) {
        let healthy = self.guard().pods.values().filter(|pod| pod.is_ready && pod.is_protected).count();
        if !self.is_budget_frozen {
            let budget = self.budget();
            (budget.healthy, budget.allowed) =
                (healthy, budget.minimum.map_or(0, |minimum| healthy.saturating_sub(minimum)));
        }
    }

    fn guard(&mut self) -> &mut Guard {
        self.world.guard.as_mut().unwrap()
    }

    fn budget(&mut self) -> &mut Budget {
        self.guard().budget.as_mut().unwrap()
    }
}
