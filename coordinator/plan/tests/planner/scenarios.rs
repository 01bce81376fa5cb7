//! Runs the files in `tests/scenarios`.
//!
//! A line is events joined by `;` that happen before muster next looks. After it comes what muster then does and says.

use std::collections::BTreeSet;

use muster_plan::{Action, Notice, Step, sweep::SweepStep};

use crate::{sim::Sim, transcripts};

#[derive(Default)]
struct Scenario {
    sim: Sim,
    said: BTreeSet<String>,
    holds: BTreeSet<String>,
}

#[test]
fn the_planner_does_what_its_scenarios_say() {
    transcripts::check("scenarios", |scenario: &mut Scenario, line| {
        if let Some(machines) = line.strip_prefix("cluster") {
            let sim = Sim::with_cluster(&machines.split_whitespace().collect::<Vec<_>>());
            *scenario = Scenario { sim, ..Scenario::default() };
            return Vec::new();
        }
        let Scenario { sim, said, holds: held } = scenario;
        let mut lines: Vec<String> = line.split(';').filter_map(|event| sim.event(event)).collect();
        sim.probe();
        // A hold is shown to end before the action that its end allows.
        let mut show_ends = |sim: &Sim, lines: &mut Vec<String>| {
            let still = holds(sim);
            lines.extend(
                held.extract_if(.., |hold| !still.contains(hold)).map(|hold| format!("no longer held: {hold}")),
            );
        };
        lines.extend(sim.sweep().iter().map(ToString::to_string));
        sim.run(|sim, action| {
            show_ends(sim, &mut lines);
            lines.extend(describe(action));
        });
        show_ends(sim, &mut lines);
        lines.extend(state(sim).difference(said).cloned());
        (*said, *held) = (state(sim), holds(sim));
        lines
    });
}

fn holds(sim: &Sim) -> BTreeSet<String> {
    let pending = sim.plan().pending;
    pending
        .iter()
        .flat_map(|one| one.holds.iter().map(|hold| format!("{}, by {}", one.member, hold.reason())))
        .collect()
}

fn describe(action: &Action) -> Vec<String> {
    let notice = |notice: &Notice| match notice {
        Notice::Bound { node, member, adopted: false, .. } => format!("bind {} to member {member}", node.name),
        Notice::Bound { node, member, .. } => format!("adopt {} with member {member}", node.name),
        Notice::Unbound { node, why, .. } => format!("unbind {}: {why}", node.name),
        Notice::LastVoterRefused { member, .. } => format!("refuse to remove the last voter, {member}"),
        Notice::StaleAnnotation { node, .. } => format!("void the old annotation on {}", node.name),
        Notice::RequestLapsed { member, .. } => format!("void the request for {member}"),
        Notice::Restored => "notice a restore".to_owned(),
        Notice::Dropped { member, change } => format!("drop the {} of {member}", change.kind),
        Notice::Closed(past) if past.change.has_failed() => format!("give up the defragmentation of {}", past.member),
        Notice::Closed(past) => {
            format!("close the {} of {} ({:?})", past.change.kind, past.member, past.change.trigger)
        }
    };
    match action {
        Action::Record(write) => write.notices.iter().map(notice).collect(),
        Action::Probe { .. } | Action::ConfirmNodes(_) => Vec::new(),
        other => vec![other.to_string()],
    }
}

/// What status says. A scenario shows only the lines that are new.
fn state(sim: &Sim) -> BTreeSet<String> {
    let plan = sim.plan();
    let removals = plan.pending.iter().flat_map(|pending| {
        let holds = pending.holds.iter().map(|hold| format!("{}: {hold}", hold.reason()));
        let step = (pending.step != Step::Held).then(|| pending.doing());
        holds.chain(step).map(|text| format!("status of {}: {text}", pending.member))
    });
    let sweep = plan.sweep.iter().filter_map(|step| match step {
        SweepStep::Held(holds) => Some(format!("status of the recovery: {}", holds[0])),
        _ => None,
    });
    removals
        .chain(sweep)
        .chain(plan.findings.iter().map(|finding| format!("status: {:?}: {}", finding.kind, finding.message)))
        .collect()
}
