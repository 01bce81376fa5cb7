//! An exhaustive check of the real planner, and of the real bookkeeping in `Outbox`, against a model of the rest.
//!
//! Within a budget it tries every order of requests, member failures, lost and late writes, crashes, and steps by
//! a deposed leader. The delays are zero, so that they protect nothing. To show that the check can fail, each
//! guard is then taken out in turn.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Mutex,
};

use stateright::{Checker, HasDiscoveries, Model, Property};
use strum::IntoEnumIterator;

mod effects;
mod judge;
mod state;
mod steps;
mod view;

use state::{Budget, Extra, Guard, State, Violation};
use steps::Step;

struct Check {
    members: usize,
    extra: Extra,
    budget: Budget,
    without: Option<Guard>,
    /// Fingerprints of the states that are known to finish.
    finishing: Mutex<HashSet<u64>>,
}

const ASKED: &str = "no member goes, and none is added, unless that was asked for";
const QUORUM: &str = "no change is sent that its probe showed would cost quorum";
const APPROVAL: &str = "no approval hold ends by itself";
const MASS: &str = "deletions alone never halve a healthy cluster";
const TIMER: &str = "no timer sends the removal of a member that votes, or has been seen to";
const ONE_PAUSE: &str = "no defragmentation is sent while another member's may be running";
const FINISHES: &str = "once faults stop, every request is done or under a stated hold";

impl Model for Check {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![State::new(self.members, self.extra, self.budget, self.without)]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        steps.extend(state.steps());
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        state.after(&step)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let all = vec![
            Property::<Self>::always(ASKED, |_, state| state.violation != Some(Violation::Unasked)),
            Property::<Self>::always(QUORUM, |_, state| state.violation != Some(Violation::Quorum)),
            Property::<Self>::always(APPROVAL, |_, state| state.violation != Some(Violation::HoldEnded)),
            Property::<Self>::always(MASS, |_, state| state.violation != Some(Violation::MassDeletion)),
            Property::<Self>::always(TIMER, |_, state| state.violation != Some(Violation::TimerOnAVoter)),
            Property::<Self>::always(ONE_PAUSE, |_, state| state.violation != Some(Violation::TwoPaused)),
            Property::<Self>::always(FINISHES, Self::finishes),
        ];
        all.into_iter().filter(|property| self.without.is_none_or(|guard| protects(guard) == property.name)).collect()
    }
}

impl Check {
    fn run(members: usize, extra: Extra, budget: Budget, without: Option<Guard>) -> impl Checker<Self> {
        let check = Self { members, extra, budget, without, finishing: Mutex::default() };
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        check.checker().threads(threads).finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join()
    }

    /// Lets the leader work undisturbed. stateright's own `eventually` cannot see a livelock.
    fn finishes(&self, start: &State) -> bool {
        let mut state = start.undisturbed();
        let mut path: Vec<u64> = Vec::new();
        let finishes = loop {
            let mut hasher = DefaultHasher::new();
            state.hash(&mut hasher);
            let fingerprint = hasher.finish();
            if self.finishing.lock().unwrap().contains(&fingerprint) {
                break true;
            } else if path.contains(&fingerprint) {
                break false;
            }
            path.push(fingerprint);
            match state.progress() {
                Some(next) => state = next,
                None => break state.has_answered_every_request(),
            }
        };
        if finishes {
            self.finishing.lock().unwrap().extend(path);
        }
        finishes
    }
}

fn protects(guard: Guard) -> &'static str {
    match guard {
        Guard::QuorumCheck | Guard::FreshProbe | Guard::LearnerCheck => QUORUM,
        Guard::VoteMemory | Guard::AssumedLastLook => TIMER,
        Guard::OpenIntents | Guard::UnsettledWrites | Guard::AssumedToken | Guard::AssumedCompareAndSwap => ASKED,
        Guard::RecordedHolds => APPROVAL,
        Guard::PauseMemory => ONE_PAUSE,
        Guard::PeakMemory => MASS,
        Guard::AssumedCallDeadline => FINISHES,
    }
}

fn budget([requests, failures, mishaps]: [u8; 3]) -> Budget {
    Budget { requests, failures, mishaps }
}

/// `make model` sets `DEEP`, for more requests and more failures.
#[test]
fn every_invariant_holds_for_three_to_five_voters() {
    let runs = match std::env::var_os("DEEP") {
        None => [(3, [2, 1, 1]), (4, [2, 1, 1]), (5, [2, 1, 1])],
        Some(_) => [(3, [3, 1, 0]), (3, [3, 0, 1]), (5, [2, 2, 0])],
    };
    runs.into_iter().for_each(|(voters, limits)| holds(voters, Extra::Nothing, limits));
}

#[test]
fn every_invariant_holds_with_a_learner_or_a_member_that_moved() {
    use Extra::*;
    let runs = match std::env::var_os("DEEP") {
        None => [
            (2, Learner, [2, 1, 1]),
            (2, ManagedLearner, [2, 1, 1]),
            (4, ManagedLearner, [1, 1, 1]),
            (3, Moved, [2, 1, 0]),
        ],
        Some(_) => [
            (4, Learner, [2, 1, 1]),
            (3, ManagedLearner, [2, 1, 1]),
            (4, ManagedLearner, [2, 2, 0]),
            (3, Moved, [2, 1, 1]),
        ],
    };
    runs.into_iter().for_each(|(members, extra, limits)| holds(members, extra, limits));
}

#[test]
fn every_invariant_holds_with_defragmentation() {
    let runs = match std::env::var_os("DEEP") {
        None => [(3, [1, 1, 1]), (5, [0, 1, 1])],
        Some(_) => [(3, [2, 1, 1]), (5, [1, 1, 1])],
    };
    runs.into_iter().for_each(|(voters, limits)| holds(voters, Extra::Fragmented, limits));
}

#[test]
fn every_invariant_holds_with_a_learner_to_add() {
    let runs = match std::env::var_os("DEEP") {
        None => [(2, [3, 1, 1]), (4, [2, 1, 0])],
        Some(_) => [(3, [3, 1, 1]), (4, [2, 1, 1])],
    };
    runs.into_iter().for_each(|(machines, limits)| holds(machines, Extra::Outsider, limits));
}

fn holds(members: usize, extra: Extra, limits: [u8; 3]) {
    let checker = Check::run(members, extra, budget(limits), None);
    println!("{members} members, {extra:?}, {:?}: {} states", budget(limits), checker.unique_state_count());
    if let Some((name, path)) = checker.discoveries().into_iter().next() {
        panic!("\"{name}\" fails after {:?}", path.into_actions());
    }
}

#[test]
fn each_guard_is_needed() {
    for guard in Guard::iter() {
        let limits = match protects(guard) {
            ASKED => [3, 0, 1],
            ONE_PAUSE => [1, 0, 1],
            _ => [2, 1, 1],
        };
        let is_of_learners = protects(guard) == TIMER || guard == Guard::LearnerCheck;
        let (members, extra) = match guard {
            _ if is_of_learners => (2, Extra::ManagedLearner),
            Guard::PauseMemory => (5, Extra::Fragmented),
            _ => (3, Extra::Nothing),
        };
        let checker = Check::run(members, extra, budget(limits), Some(guard));
        let steps =
            checker.discovery(protects(guard)).unwrap_or_else(|| panic!("nothing goes wrong without {guard:?}"));
        println!("without {guard:?}, \"{}\" fails after {:?}", protects(guard), steps.into_actions());
    }
}
