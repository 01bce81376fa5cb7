//! Removals under an alarm, which no ledger keeps apart. Every state of up to five voters is tried.

use muster_plan::{Action, Alarm, Kind, Outcome, Refusal, Unrecorded};

use crate::{fixtures::id, sim::Sim};

const MACHINES: [&str; 5] = ["a", "b", "c", "d", "e"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Sound,
    Diverged,
    Down,
    /// It works, and only muster cannot reach it.
    OutOfReach,
}

fn every_cluster() -> impl Iterator<Item = Vec<State>> {
    let states = [State::Sound, State::Diverged, State::Down, State::OutOfReach];
    (1..=5).flat_map(move |size| {
        (0..4_usize.pow(size)).map(move |n| (0..size).map(|at| states[n / 4_usize.pow(at) % 4]).collect())
    })
}

/// Each caller may decide before any other's call lands, so all that are allowed must be safe together.
#[test]
fn all_the_removals_that_are_allowed_at_once_leave_the_sound_majority_whole() {
    let mut allowed = [0, 0];
    let fresh = Vec::from_iter((1..=5).map(|size| Sim::with_cluster(&MACHINES[..size])));
    for (states, alarm) in every_cluster().flat_map(|it| [(it.clone(), Alarm::NoSpace), (it, Alarm::Corrupt)]) {
        let those = |wanted: State| {
            Vec::from_iter(MACHINES.into_iter().zip(&states).filter(|(_, it)| **it == wanted).map(|(it, _)| it))
        };
        let (sound, mut sim) = (those(State::Sound), fresh[states.len() - 1].clone());
        sim.event(&format!("alarm {alarm}"));
        sim.event(&format!("fail {}", those(State::Down).join(" ")));
        sim.event(&format!("cut {}", those(State::OutOfReach).join(" ")));
        // Each that has diverged has done so in its own way.
        sim.event(&format!("hashes {} {}", sound.concat(), those(State::Diverged).join(" ")));
        let goes = |machine: &&str| {
            let mut own = sim.clone();
            own.remove_unrecorded(machine).is_ok() && !own.cluster().members.contains_key(&id(machine))
        };
        let gone = Vec::from_iter(MACHINES[..states.len()].iter().copied().filter(goes));
        let is_spared = |machine: &&str| !gone.contains(machine);
        assert!(sound.iter().chain(&those(State::OutOfReach)).all(is_spared), "{states:?} under {alarm}: {gone:?}");
        let is_corrupt = alarm == Alarm::Corrupt;
        assert!(gone.is_empty() || !is_corrupt || sound.len() * 2 > states.len(), "{states:?}: {gone:?}");
        if sound.len() * 2 > states.len() {
            assert_eq!(gone.len(), those(State::Down).len() + those(State::Diverged).len(), "{states:?} under {alarm}");
        }
        allowed[usize::from(is_corrupt)] += gone.len();
    }
    assert!(allowed.iter().all(|&count| count > 100), "{allowed:?}");
}

/// c is dead and etcd is full, and a coordinator is about to send c's removal.
fn about_to_remove() -> (Sim, Unrecorded, Action) {
    let mut sim = Sim::with_cluster(&MACHINES[..3]);
    sim.event("alarm NOSPACE");
    sim.event("fail c");
    let change = Unrecorded::new(id("c"), Kind::Removal, sim.time).only_under_alarm();
    let call = next(&mut sim, &change).unwrap().unwrap();
    assert!(matches!(call, Action::Send { .. }), "{call}");
    (sim, change, call)
}

fn next(sim: &mut Sim, change: &Unrecorded) -> Result<Option<Action>, Refusal> {
    sim.probe();
    change.next(sim.world.clone(), &sim.policy, sim.now())
}

#[test]
fn a_removal_that_ends_the_alarm_is_reported_as_made() {
    let (mut sim, mut change, call) = about_to_remove();
    change.finish(&call, &Outcome::Done, sim.time);
    sim.world.cluster.as_mut().unwrap().members.remove(&id("c"));
    sim.event("disarm");
    assert!(matches!(next(&mut sim, &change), Ok(None)));
}

#[test]
fn a_passing_obstacle_is_a_refusal_only_until_the_call_is_sent() {
    let obstacles: [fn(&mut Sim); 3] =
        [|sim| drop(sim.event("disarm")), |sim| drop(sim.event("fail b")), |sim| sim.world.store = None];
    for (number, obstacle) in obstacles.into_iter().enumerate() {
        let (mut sim, mut change, call) = about_to_remove();
        obstacle(&mut sim);
        assert!(next(&mut sim, &change).is_err(), "obstacle {number}");
        change.finish(&call, &Outcome::Done, sim.time);
        assert!(matches!(next(&mut sim, &change), Ok(Some(Action::Probe { .. }))), "obstacle {number}");
    }
}
