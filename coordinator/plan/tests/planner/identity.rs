//! A model of identity: the real belief and planner, against machines, members, Nodes and clusters that come apart.
//!
//! It tries every short history of steps, and many long ones from a seed. Each call and write that muster makes is
//! judged against the truth, which muster sees only through readings. To show that the check can fail, each guard is
//! then taken out in turn, by hiding from the shipped code what it depends on.

use std::collections::BTreeMap;

use proptest::{
    prelude::*,
    test_runner::{RngAlgorithm, TestRng},
};
use strum::IntoEnumIterator;

mod judge;
mod replica;
mod run;
mod truth;

use judge::Violation;
use replica::Guard;
use run::{Run, Setting, Step};

/// Seconds that muster gets after a step: too few for any delay, and enough for all but steadiness.
const PAUSES: [u32; 2] = [1, 8];
const SETTINGS: [Setting; 3] = [
    Setting { holds_live: true, has_metrics: true },
    Setting { holds_live: true, has_metrics: false },
    Setting { holds_live: false, has_metrics: true },
];

type History = Vec<(Step, u32)>;
type Found = (Violation, Setting, History);

#[derive(Default, Debug)]
struct Tally {
    histories: usize,
    removals: usize,
}

fn every_history(run: &Run, history: &mut History, depth: usize, tally: &mut Tally) -> Result<(), Found> {
    // The last step is always given time to play out.
    for (step, &pause) in
        Step::iter().flat_map(|step| PAUSES[usize::from(depth == 1)..].iter().map(move |pause| (step, pause)))
    {
        let Some(next) = run.after(step, pause) else { continue };
        history.push((step, pause));
        next.judge.violation.map_or(Ok(()), |violation| Err((violation, run.setting, history.clone())))?;
        tally.histories += 1;
        tally.removals += next.judge.removals - run.judge.removals;
        if depth > 1 {
            every_history(&next, history, depth - 1, tally)?;
        }
        history.pop();
    }
    Ok(())
}

fn long_history(start: &Run, random: &mut TestRng, tally: &mut Tally) -> Result<(), Found> {
    let (mut run, mut history, steps) = (start.clone(), History::new(), Vec::from_iter(Step::iter()));
    while history.len() < 10 {
        let (step, pause) = (steps[random.random_range(0..steps.len())], PAUSES[random.random_range(0..2)]);
        let Some(next) = run.after(step, pause) else { continue };
        history.push((step, pause));
        next.judge.violation.map_or(Ok(()), |violation| Err((violation, run.setting, history.clone())))?;
        run = next;
    }
    (tally.histories, tally.removals) = (tally.histories + 1, tally.removals + run.judge.removals);
    Ok(())
}

fn search(without: Option<Guard>, depth: usize, long_histories: usize) -> Result<Tally, Found> {
    let (mut tally, starts) = (Tally::default(), SETTINGS.map(|setting| Run::new(setting, without)));
    // A guard's failure is shown by the shortest history.
    for depth in if without.is_some() { 1 } else { depth }..=depth {
        starts.iter().try_for_each(|start| every_history(start, &mut History::new(), depth, &mut tally))?;
    }
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    for start in starts.iter().cycle().take(long_histories) {
        long_history(start, &mut random, &mut tally)?;
    }
    Ok(tally)
}

/// `make model` sets `DEEP`, for more of both kinds of history.
#[test]
fn no_history_leads_muster_to_a_wrong_member_or_cluster() {
    let (depth, long_histories) = if std::env::var_os("DEEP").is_some() { (3, 20_000) } else { (2, 1_500) };
    let tally = search(None, depth, long_histories).unwrap_or_else(|found| panic!("{found:?}"));
    println!("every history of {depth} steps, and {long_histories} of 10: {tally:?}");
    assert!(tally.removals > long_histories / 4, "it hardly ever removes: {tally:?}");
}

/// Only the deep search reaches this one.
#[test]
fn a_late_watch_does_not_pass_an_answered_annotation_off_as_the_new_one() {
    use Step::*;
    let history = [(Annotate, 1), (Cut, 1), (Power, 8), (LateWatch, 1), (Rejoin, 1), (SnapshotOfACancelledRequest, 15)];
    let mut run = Run::new(SETTINGS[1], None);
    for (step, pause) in history {
        // `keep` may be refused, which ends the history.
        let Some(next) = run.after(step, pause) else { return assert_eq!(step, SnapshotOfACancelledRequest) };
        assert_eq!(next.judge.violation, None);
        run = next;
    }
}

#[test]
fn each_guard_of_identity_is_needed() {
    let mut broken = BTreeMap::new();
    for guard in Guard::iter() {
        let found =
            search(Some(guard), 3, 1_500).err().unwrap_or_else(|| panic!("nothing goes wrong without {guard:?}"));
        println!("without {guard:?}: {found:?}");
        let (violation, setting, history) = found;
        let guarded = history.iter().try_fold(Run::new(setting, None), |run, &(step, pause)| run.after(step, pause));
        assert_eq!(guarded.and_then(|run| run.judge.violation), None, "it goes wrong with {guard:?} too");
        broken.insert(violation, guard);
    }
    assert!(Violation::iter().all(|violation| broken.contains_key(&violation)), "{broken:?}");
}
