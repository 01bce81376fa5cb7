//! One plan, stage by stage.
//!
//! A plan first works out what the records should say. Nodes are patched and etcd is changed only on the strength of
//! records that are already stored, so a leader can die between any two steps.

use muster_common::time::{Now, Time};

use crate::{
    action::Action,
    audit, binding,
    drains::{self, Margin},
    epoch,
    finding::Finding,
    gate, lists, marks,
    policy::{Mode, Policy},
    progress::Pending,
    proposals,
    records::Records,
    size, snapshot,
    sweeper::{self, SweepStep},
    view::{Draft, View},
    world::World,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub pending: Vec<Pending>,
    pub findings: Vec<Finding>,
    /// No voter can be spared. It is worked out with or without the guard.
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
    snapshot::expect(&view, &mut draft.records.cluster.snapshots);
    let proposals = proposals::all(&view, &draft.records);
    let pending = gate::pass(&view, &mut draft, proposals);
    draft.records.nodes.retain(|_, record| !record.is_empty());

    let findings = audit::findings(&view, &draft.records);
    let blocks_drains = Margin::of(&view, &draft.records).blockers().is_some();
    let expected_voters = size::expected(&view, &draft.records);
    let wake_at = pending.iter().filter_map(|pending| pending.step.ends_at()).min();
    // A stale view is good enough to show, and not to act on.
    let actions = if view.is_current() { actions(&view, draft) } else { Vec::new() };
    Plan { actions, pending, findings, blocks_drains, expected_voters, sweep: sweeper::step(&view), wake_at }
}

fn actions(view: &View, draft: Draft) -> Vec<Action> {
    let mut actions = lists::writes(view, &draft.records);
    actions.extend(drains::actions(view, &draft.records).into_iter().map(Action::Guard));
    let must_record = draft.records != *view.stored || view.world.outbox.unsettled || view.is_rewound();
    // The missing finalizers may be all that shows the break, so they go back on only once it is dealt with.
    if !(must_record && view.follows_a_break()) {
        actions.extend(marks::patches(view, &draft.records));
    }
    if !view.can_read_records() {
        // The record that cannot be read may be the one that matters.
    } else if must_record {
        actions.push(Action::Record(draft.into_write(view.store, view.raft_index())));
    } else {
        actions.extend(draft.steps);
    }
    actions
}

/// Uninstalling. Finalizers come off even when etcd is out of reach.
fn release(world: &World) -> Plan {
    let empty = Records::default();
    let forget = world.store.iter().filter(|store| *store.records != empty);
    let forget = forget.map(|store| Action::Record(Draft::new(&empty).into_write(store, None)));
    Plan {
        actions: world.nodes.values().filter_map(marks::without_finalizer).chain(forget).collect(),
        ..Plan::default()
    }
}
