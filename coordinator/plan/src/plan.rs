//! One plan, stage by stage.
//!
//! A plan first works out what the records should say. Nodes are patched and etcd is changed only according to records
//! that are already stored, so a leader can die between any two steps.

use muster_common::time::{Now, Time};

use crate::{
    features::{
        self, backup,
        drains::{self, Margin},
        health::size,
        space::sweep::{self, SweepStep},
    },
    gate::{self, Draft, epoch},
    model::{Action, Finding, Mode, Pending, Policy, Records, View, World},
    nodes::{binding, lists, marks},
    report,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub pending: Vec<Pending>,
    pub findings: Vec<Finding>,
    /// No voter can be spared for a drain. This is worked out whether or not the drain guard is installed.
    pub blocks_drains: bool,
    pub expected_voters: Option<usize>,
    /// Present while etcd is out of space.
    pub sweep: Option<SweepStep>,
    /// When a delay ends, and planning again may give a different answer.
    pub wake_at: Option<Time>,
}

pub fn plan(world: &World, policy: &Policy, now: Now) -> Plan {
    if policy.mode == Mode::Release {
        return release(world);
    }
    let Some(view) = View::new(world, policy, now) else { return Plan::default() };

    let mut draft = Draft::new(view.stored);
    size::track(&view, &mut draft.records.cluster);
    epoch::track(&view, &mut draft);
    gate::carry_over(&view, &mut draft);
    binding::update(&view, &mut draft);
    drains::record(&view, &mut draft.records);
    backup::track(&view, &mut draft.records);
    let proposals = features::proposals(&view, &draft.records);
    let pending = gate::pass(&view, &mut draft, proposals);
    draft.records.nodes.retain(|_, record| !record.is_empty());

    let findings = report::findings(&view, &draft.records);
    let blocks_drains = Margin::of(&view, &draft.records).blockers().is_some();
    let expected_voters = size::expected(&view, &draft.records);
    let wake_at = pending.iter().filter_map(|pending| pending.step.ends_at()).min();
    // A stale view is good enough for status, but muster must not act on it.
    let actions = if view.is_current() { actions(&view, draft) } else { Vec::new() };
    Plan { actions, pending, findings, blocks_drains, expected_voters, sweep: sweep::step(&view), wake_at }
}

fn actions(view: &View, draft: Draft) -> Vec<Action> {
    let mut actions = lists::writes(view, &draft.records);
    actions.extend(drains::actions(view, &draft.records).into_iter().map(Action::Guard));
    let must_record = draft.records != *view.stored || view.world.outbox.unsettled || view.is_rewound();
    // Missing finalizers may be the only sign of a break in enforcing, so restore them only after it is recorded.
    if !(must_record && view.follows_a_break()) {
        actions.extend(marks::patches(view, &draft.records));
    }
    if !view.can_read_records() {
        // Write no record and take no step: the unreadable record may contain a hold or an intent.
    } else if must_record {
        actions.push(Action::Record(draft.into_write(view.store, view.raft_index())));
    } else {
        actions.extend(draft.steps);
    }
    actions
}

/// The plan for release mode, which uninstalls. Finalizers come off even when etcd is out of reach.
fn release(world: &World) -> Plan {
    let empty = Records::default();
    let forget = world.store.iter().filter(|store| *store.records != empty);
    let forget = forget.map(|store| Action::Record(Draft::new(&empty).into_write(store, None)));
    Plan {
        actions: world.nodes.values().filter_map(marks::without_finalizer).chain(forget).collect(),
        ..Plan::default()
    }
}
