//! Rules of the gate and the safety check that a scenario cannot show, because they act between two of its steps, or
//! only on what is stored. Each test fails if its rule is taken out.

use std::{sync::Arc, time::Duration};

use muster_plan::{
    Action, Change, Contact, Fault, Member, Order, Outbox, Outcome, Records, Request, Subject, Time, Wanted,
};

use crate::{
    fixtures::{id, ip},
    sim::Sim,
};

const DEAD: &str = "fail c; stop-agent c; delete c; wait 5s";
const MOVED: &str = "readdress c to f; listen c at f; update-address c";
const PROMOTED: &str = "learner d; promote #d";
const FRAGMENTED: &str = "size 500 using 100 on a b c; defrag c";

fn cluster(machines: &str) -> Sim {
    Sim::with_cluster(&machines.split(' ').collect::<Vec<_>>())
}

/// The events happen, and muster has yet to act on them.
fn after(mut sim: Sim, events: &str) -> Sim {
    events.split(';').for_each(|event| drop(sim.event(event)));
    sim.probe();
    sim
}

fn settled(sim: Sim, events: &str) -> Sim {
    let mut sim = after(sim, events);
    sim.run(|_, _| {});
    sim
}

fn call(sim: &Sim) -> Option<Action> {
    sim.plan().actions.into_iter().find(|action| matches!(action, Action::Send { .. } | Action::MoveLeader { .. }))
}

/// Stops at the moment when muster would call etcd.
fn about_to_call(sim: Sim, events: &str) -> Sim {
    let mut sim = after(sim, events);
    for _ in 0..20 {
        match sim.plan().actions.first() {
            _ if call(&sim).is_some() => return sim,
            Some(action) => sim.apply(action),
            None => drop(sim.event("wait 1s")),
        }
    }
    panic!("`{events}` leads to no call: {:#?}", sim.plan().pending);
}

fn member<'a>(sim: &'a mut Sim, machine: &str) -> &'a mut Member {
    sim.world.cluster.as_mut().unwrap().members.get_mut(&id(machine)).unwrap()
}

fn records(sim: &mut Sim) -> &mut Records {
    Arc::make_mut(&mut sim.world.store.as_mut().unwrap().records)
}

fn change<'a>(sim: &'a Sim, machine: &str) -> Option<&'a Change> {
    sim.store().records.ledger().get(id(machine))
}

/// Two seconds on, every member but this one has been probed again.
fn miss_a_probe(sim: &mut Sim, machine: &str) {
    let before = member(sim, machine).clone();
    sim.event("wait 2s");
    *member(sim, machine) = before;
}

#[test]
fn no_call_is_sent_on_evidence_from_before_the_intent_or_over_a_second_old() {
    type Spoil = fn(&mut Sim, Time);
    let cases: [(&str, &str, Spoil); 9] = [
        ("every probe is old", "remove c", |sim, _| sim.time += Duration::from_millis(1500)),
        ("the probes are the last leader's", "remove c", |sim, _| {
            sim.time += Duration::from_millis(1);
            sim.world.outbox = Outbox::new(sim.time);
            sim.world.cluster.as_mut().unwrap().listed_at = Some(sim.time);
        }),
        ("the member list", "remove c", |sim, early| sim.world.cluster.as_mut().unwrap().listed_at = Some(early)),
        ("a voter that must stay", "remove c", |sim, at| member(sim, "b").contact = Contact::Healthy { at }),
        ("the silence", DEAD, |sim, at| {
            member(sim, "c").contact = Contact::Silent { at, since: at - Duration::from_secs(9) };
        }),
        ("the learner's progress", PROMOTED, |sim, early| member(sim, "d").learning.current_at = Some(early)),
        ("the new address", MOVED, |sim, early| member(sim, "c").found_at.values_mut().for_each(|at| *at = early)),
        ("the moved member", MOVED, |sim, _| miss_a_probe(sim, "c")),
        ("another voter, before a pause", FRAGMENTED, |sim, _| miss_a_probe(sim, "b")),
    ];
    for (stale, events, spoil) in cases {
        let mut sim = about_to_call(cluster("a b c"), events);
        let before_the_intent = sim.time - Duration::from_millis(100);
        spoil(&mut sim, before_the_intent);
        assert_eq!(call(&sim), None, "{stale}");
        sim.probe();
        assert!(call(&sim).is_some(), "{stale}");
    }
}

#[test]
fn a_call_under_way_is_not_repeated_and_does_not_stand_in_for_a_later_change() {
    let mut sim = about_to_call(cluster("a b c"), "remove c");
    sim.world.outbox.begin(&call(&sim).unwrap(), sim.time);
    assert_eq!(call(&sim), None);

    let mut sim = after(cluster("a b c"), "remove c");
    sim.world.outbox.calling = Some(id("c"));
    sim.run(|_, _| {});
    assert_eq!(change(&sim, "c").unwrap().intent, None);
}

#[test]
fn a_routine_change_waits_for_a_dead_members_removal_and_for_a_call_that_may_still_commit() {
    let refused = settled(cluster("a b c d e"), "deny-calls; fail e; wait 5s; remove e");
    let unanswered =
        settled(settled(cluster("a b c d e"), "lose-replies; learner f; promote #f"), "stick f 500 behind");
    for sim in [refused, unanswered] {
        let sim = settled(sim, "allow-calls; restore-replies; remove d");
        assert!(change(&sim, "d").is_some_and(|change| change.intent.is_none()), "{:#?}", sim.plan().pending);
    }
}

#[test]
fn each_call_goes_through_the_right_member() {
    let sim = about_to_call(cluster("a b c"), FRAGMENTED);
    assert!(matches!(call(&sim), Some(Action::Send { through, .. }) if through == id("c")));

    let mut sim = about_to_call(cluster("a b c d e"), "remove a; remove b");
    let moving = call(&sim).unwrap();
    assert_eq!(moving, Action::MoveLeader { from: id("a"), to: id("c") });
    let mut out_of_reach = after(sim.clone(), "cut a");
    out_of_reach.world.cluster.as_mut().unwrap().leader = Some(id("a"));
    assert!(matches!(call(&out_of_reach), Some(Action::Send { .. })), "nobody can ask it to hand over");
    for _ in 0..3 {
        sim.world.outbox.finish(&moving, &Outcome::Refused(Fault::Outside("no".to_owned())), sim.time);
    }
    assert!(matches!(call(&after(sim, "wait 1s")), Some(Action::Send { member, .. }) if member == id("a")));
}

#[test]
fn a_dry_run_records_nothing() {
    let sim = after(cluster("a b c"), "learner d");
    let write = |is_dry_run| {
        let (subject, requester) = (Subject::Member(id("d")), "tess".into());
        let order = Request::Order(Order { wanted: Wanted::Promotion, subject, requester, is_dry_run });
        order.decide(&sim.world, &sim.policy, sim.now()).unwrap().write
    };
    assert!(write(true).is_none() && write(false).is_some());
}

#[test]
fn an_approval_ends_with_its_cluster_or_as_the_last_voter_but_outlasts_a_break_once_it_is_sent() {
    let sent = settled(cluster("a b"), "lose-replies; remove b");
    assert!(change(&settled(sent, "reinstall"), "b").unwrap().requester.is_some());

    // A member with no Node has no binding whose end would drop the request.
    let unbound = settled(cluster("a b c"), "learner d; lose-replies; remove #d");
    assert!(change(&unbound, "d").is_some());
    assert_eq!(change(&settled(unbound, "new-cluster-id"), "d"), None);

    let held = settled(settled(cluster("a b"), "flap a; remove b"), "delete b");
    assert!(change(&held, "b").unwrap().requester.is_some());
    assert_eq!(change(&settled(held, "remove-by-hand a"), "b").unwrap().requester, None);
}

#[test]
fn a_deletion_that_is_first_seen_with_a_restore_is_held_from_the_first_plan() {
    let sim = after(cluster("a b c"), "delete c; rewind");
    assert_eq!(sim.plan().pending[0].holds[0].reason(), "Restored");
}

#[test]
fn commands_name_a_node_only_while_it_is_bound_to_the_member() {
    let sent = settled(cluster("a b c"), "lose-replies; remove c");
    assert_eq!(sent.plan().pending[0].subject, Subject::Node("c".parse().unwrap()));
    assert_eq!(settled(sent, "move-member c; rename-member c").plan().pending[0].subject, Subject::Member(id("c")));
}

#[test]
fn a_deletion_that_observe_mode_saw_counts_as_one_of_a_silent_member() {
    let was_silent = |events: &str| change(&settled(cluster("a b c"), events), "c").unwrap().was_silent;
    assert!(was_silent("after-observing; delete c") && !was_silent("delete c"));
}

#[test]
fn the_history_is_bounded_and_defragmentations_push_nothing_else_out() {
    let mut sim = cluster("a b c");
    for _ in 0..25 {
        sim = settled(settled(settled(sim, "learner d; remove #d"), FRAGMENTED), "wait 1s");
    }
    let history = sim.store().records.ledger().history();
    let count = |machine| history.iter().filter(|past| past.member == id(machine)).count();
    assert_eq!((count("d"), count("c")), (20, 1));
}

#[test]
fn the_records_forget_old_peaks_and_promoted_learners_and_keep_what_a_later_leader_needs() {
    let mut sim = settled(cluster("a b c d"), "remove d");
    assert_eq!(records(&mut sim).cluster.peaks.len(), 1);
    records(&mut sim).cluster.spared.insert(id("b"));
    member(&mut sim, "a").details.raft_index = 77;
    let mut sim = settled(sim, "wait 601s; annotate-keep c; delete c");
    let stored = &records(&mut sim).cluster;
    assert!(stored.peaks.is_empty() && stored.spared.is_empty() && stored.kept.contains_key(&id("c")));
    assert_eq!(stored.raft_index, 77);

    let mut observing = settled(cluster("a b c"), "set mode observe; reinstall");
    assert_eq!(records(&mut observing).cluster.enforce_period.as_deref(), Some(""));
}

#[test]
fn a_restore_that_lost_the_clusters_record_still_begins_a_later_epoch() {
    let mut sim = settled(cluster("a b c"), "rewind");
    let before = records(&mut sim).cluster.epoch;
    assert!(records(&mut settled(sim, "delete-cluster-record")).cluster.epoch > before);
}

#[test]
fn an_annotation_dies_with_its_binding_and_outlives_a_restore_only_if_it_was_fulfilled() {
    let is_void = |mut sim: Sim| {
        while !matches!(sim.plan().actions[0], Action::Record(_)) {
            sim.apply(&sim.plan().actions[0]);
        }
        sim.apply(&sim.plan().actions[0]);
        records(&mut sim).nodes.values().any(|record| record.annotation_void)
    };
    let held = || settled(cluster("a b c"), "api-on c; annotate-remove c");
    assert!(is_void(after(held(), "move-member c; rename-member c")));
    assert!(is_void(after(held(), "rewind")) && !is_void(after(held(), "remove-by-hand c; rewind")));
}

#[test]
fn the_api_counts_as_on_a_members_machine_at_any_address_that_the_machine_is_known_by() {
    type Know = fn(&mut Sim);
    let ways: [(&str, Know); 4] = [
        ("none", |_| {}),
        ("the Node's", |sim| sim.world.nodes.values_mut().for_each(|node| _ = node.addresses.insert(ip("f")))),
        ("the agent's", |sim| {
            let reports = records(sim).nodes.values_mut().flat_map(|record| &mut record.report);
            reports.for_each(|report| _ = report.addresses.insert(ip("f")));
        }),
        ("the binding's", |sim| {
            records(sim).nodes.values_mut().flat_map(|record| &mut record.binding).for_each(|it| it.address = ip("f"));
        }),
    ];
    for (way, know) in ways {
        let mut sim = after(cluster("a b c"), "api-on f");
        know(&mut sim);
        assert_eq!(sim.event("check c").unwrap() == "Safe", way == "none", "{way}");
    }
}

#[test]
fn a_guard_pod_on_another_node_does_not_show_that_a_cordoned_one_is_undrained() {
    let mut sim = settled(cluster("a b c"), "guard");
    assert_eq!(after(sim.clone(), "cordon a").event("check-stop b").unwrap(), "Safe");
    sim.world.guard.as_mut().unwrap().pods.get_mut(&id("a")).unwrap().node = "c".parse().unwrap();
    assert_eq!(after(sim, "cordon a").event("check-stop b").unwrap(), "Held");
}
