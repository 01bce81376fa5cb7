//! Findings about the drain guard: that it blocks drains, or that it would not stop one.

use muster_common::names::NodeName;

use super::{
    Margin,
    margin::{Absence, Absentee},
};
use crate::model::{Command, Finding, FindingKind, Phase, Records, Remedy, View};

pub(crate) fn guard(view: &View, records: &Records) -> Vec<Finding> {
    // Without the API nothing can be drained, and nothing is known of the guard.
    let is_api_up = view.world.nodes_current && view.cluster.has_quorum(view.now);
    let Some(guard) = view.world.guard.as_ref().filter(|_| is_api_up) else { return Vec::new() };
    match &guard.budget {
        Some(budget) if budget.is_lifted => {
            let message = "the drain guard is switched off, so nothing stops a drain";
            vec![Finding::new(FindingKind::GuardLifted, message, Remedy::for_lifted_guard()).note()]
        }
        Some(_) if guard.is_current && guard.template.is_some() => {
            let margin = Margin::of(view, records);
            let is_any_running = guard.pods.values().any(|pod| pod.phase == Phase::Running);
            let blockers = margin.blockers().filter(|_| is_any_running);
            unguarded(&margin.unguarded()).into_iter().chain(blockers.as_deref().map(blocked)).collect()
        }
        _ => {
            let message = "muster cannot see the drain guard's budget, template or Pods, so a drain may not be stopped";
            let remedy = "If that lasts, apply the chart again with drainGuard.enabled, or take --drain-guard out.";
            vec![Finding::new(FindingKind::GuardMissing, message, Remedy::say(remedy))]
        }
    }
}

fn unguarded(nodes: &[NodeName]) -> Option<Finding> {
    let names = nodes.iter().map(NodeName::as_str).collect::<Vec<_>>().join(", ");
    let message = format!("nothing stops a drain of {names}, where no guard Pod runs");
    let remedy = "One starts in seconds. If not, its Events say why, or the coordinator's log if the Pod is missing.";
    (!nodes.is_empty()).then(|| Finding::new(FindingKind::Unguarded, message, Remedy::say(remedy)))
}

fn blocked(absentees: &[Absentee]) -> Finding {
    let reasons: Vec<String> = absentees.iter().map(ToString::to_string).collect();
    let message = match absentees {
        [] => "drains of the voters' Nodes are blocked, because two voters can spare none".to_owned(),
        _ => format!("drains of the other voters' Nodes are blocked, because {}", reasons.join(", and ")),
    };
    let mut remedy = Remedy::say("A drain that is waiting goes on by itself once a voter can be spared.");
    for node in absentees.iter().filter(|it| it.why == Absence::Drained).flat_map(|it| &it.node) {
        remedy = remedy.then(format!("When the work on {node} is done:")).run(Command::Uncordon(node.clone()));
    }
    let remedy = remedy.then("To drain regardless, which can stop etcd:").run(Command::GuardOff);
    Finding::new(FindingKind::DrainsBlocked, message, remedy).note()
}
