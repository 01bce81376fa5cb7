//! `recover` and `rejoin` together, over three hosts and every order of events within a budget.
//!
//! The real [`muster_host::plan`] decides each step. Between any two steps a run can be killed, a host can lose or regain
//! power, a cluster can take a write or be fenced, and the person can type another command or finish by hand.
#![allow(clippy::unwrap_used, clippy::panic, reason = "all of this is test code")]

use muster_host::plan::Request;
use stateright::{Checker, Model, Property};

mod steps;
mod way_out;
mod world;

use world::{Blindness, HOSTS, World, snapshot};

#[derive(Clone, Debug, PartialEq)]
enum Event {
    Type(usize, Request),
    Step,
    Kill,
    Power(usize),
    FinishByHand(usize),
    Write(usize),
    Fence,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    world: World,
    commands: u8,
    /// Everything else that can happen, but for a kill.
    upsets: u8,
}

struct Hosts {
    commands: u8,
    upsets: u8,
    blindness: Option<Blindness>,
}

impl Model for Hosts {
    type State = State;
    type Action = Event;

    fn init_states(&self) -> Vec<State> {
        let worlds = World::beginnings(self.blindness);
        worlds.into_iter().map(|world| State { world, commands: self.commands, upsets: self.upsets }).collect()
    }

    fn actions(&self, State { world, commands, upsets }: &State, events: &mut Vec<Event>) {
        if world.wrong.is_some() {
            return;
        }
        let powered = || HOSTS.into_iter().filter(|&host| world.hosts[host].has_power);
        if world.running.is_some() {
            events.extend([Event::Step, Event::Kill]);
        } else if *commands > 0 {
            let requests = [Request::Recover, snapshot(), Request::Rejoin];
            events.extend(powered().flat_map(|host| requests.clone().map(|request| Event::Type(host, request))));
            events.extend(powered().filter(|&host| !world.hosts[host].parked.is_empty()).map(Event::FinishByHand));
        }
        if *upsets > 0 {
            events.extend(HOSTS.map(Event::Power));
            events.extend(powered().filter(|&host| world.serves(host)).map(Event::Write));
            events.push(Event::Fence);
        }
    }

    fn next_state(&self, last: &State, event: Event) -> Option<State> {
        let mut state = last.clone();
        let world = &mut state.world;
        match event.clone() {
            Event::Type(host, request) => world.type_command(host, request),
            Event::Step => drop(world.step()),
            Event::Kill => world.running = None,
            Event::Power(host) => world.switch_power(host),
            Event::FinishByHand(host) => world.hosts[host].parked.clear(),
            Event::Write(host) => world.write(host, None),
            Event::Fence => world.fence_old_clusters(),
        }
        let has_changed = *world != last.world;
        state.commands -= u8::from(matches!(event, Event::Type(..)));
        state.upsets -= u8::from(matches!(event, Event::Power(_) | Event::Write(_) | Event::Fence));
        has_changed.then_some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("nothing goes wrong", |_, state: &State| state.world.wrong.is_none()),
            Property::always("what is printed leads out", |_, state: &State| {
                state.world.running.is_some() || state.world.wrong.is_some() || way_out::exists(&state.world)
            }),
            Property::sometimes("a host rejoins a recovered cluster", |_, state: &State| {
                state.world.clusters.values().skip(1).any(|cluster| cluster.voters().count() > 1)
            }),
            Property::sometimes("a recovery is recovered", |_, state: &State| state.world.clusters.len() > 2),
        ]
    }
}

#[test]
fn no_order_of_events_loses_data_splits_the_cluster_lies_or_leaves_no_way_out() {
    let commands = if std::env::var_os("DEEP").is_some() { 3 } else { 2 };
    let checker = Hosts { commands, upsets: 2, blindness: None }.checker().threads(2).spawn_bfs().join();
    println!("{} states of the hosts", checker.unique_state_count());
    if let Some(path) = checker.discovery("nothing goes wrong").or(checker.discovery("what is printed leads out")) {
        let last = path.last_state().clone();
        panic!("{:?}\nfrom {:?}\nto {last:?}", path.clone().into_actions(), path.into_states()[0]);
    }
    checker.assert_properties();
}

/// The model would be worthless if it could not fail.
#[test]
fn each_thing_that_a_run_goes_by_is_needed() {
    for (blindness, wrong) in [
        (Blindness::OtherMembers, "second cluster"),
        (Blindness::OthersRevisions, "acknowledged"),
        (Blindness::OwnDisk, "acknowledged"),
        (Blindness::Request, "what was typed"),
    ] {
        let model = Hosts { commands: 2, upsets: 2, blindness: Some(blindness) };
        let mut states = model.init_states();
        let mut seen = std::collections::HashSet::new();
        let found = std::iter::from_fn(|| {
            let state = states.pop()?;
            states.extend(model.next_states(&state).into_iter().filter(|next| seen.insert(next.clone())));
            Some(state.world.wrong)
        })
        .flatten()
        .any(|found| found.contains(wrong));
        assert!(found, "{blindness:?}");
    }
}

/// This takes three commands, and so is beyond the budget of `make test`.
#[test]
fn there_is_a_way_out_when_two_rejoins_are_killed_as_voters_and_the_only_api_is_lost() {
    let mut world = World::beginnings(None).remove(2);
    world.type_command(0, Request::Recover);
    while world.running.is_some() {
        world.step();
    }
    for host in [1, 2] {
        world.switch_power(host);
        world.type_command(host, Request::Rejoin);
        let has_joined = |world: &World| world.clusters[&2].voters().any(|voter| voter == host);
        while !has_joined(&world) {
            assert!(matches!(world.step(), steps::Outcome::GoesOn));
        }
        world.running = None;
    }
    world.switch_power(0);
    assert!(world.works(1) && !world.serves(1) && !world.serves(2));
    assert!(way_out::exists(&world));
}
