//! Five members and two coordinators under random faults, with an independent checker.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Parser;
use futures::FutureExt;
use muster_lab::Lab;
use tokio::time::{sleep, timeout};

mod backup;
mod checker;
mod history;
mod joins;
mod operator;
mod recoveries;
mod restore;
mod schedule;
mod stage;

use checker::{Checker, Violation};
use schedule::{Episode, Event};
use stage::Stage;

/// Runs a seeded schedule of faults, and exits 1 if the checker finds anything.
#[derive(Parser)]
struct Flags {
    /// The same seed and counts give the same schedule; by default a random one
    #[arg(long)]
    seed: Option<u64>,
    /// At least this many faults
    #[arg(long, default_value = "500")]
    faults: usize,
    /// At least this many removals
    #[arg(long, default_value = "50")]
    removals: usize,
    /// This many losses of quorum, each mended with recover and rejoin; by default one for every 100 faults
    #[arg(long)]
    recoveries: Option<usize>,
    /// Stop early after this long
    #[arg(long, default_value = "60m", value_parser = humantime::parse_duration)]
    limit: Duration,
    /// Run no muster, and send MemberRemove as soon as a Node is deleted
    #[arg(long)]
    unguarded: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let flags = Flags::parse();
    let (seed, started) = (flags.seed.unwrap_or_else(|| fastrand::u64(..1_000_000)), Instant::now());
    println!("To replay: --seed {seed} --faults {} --removals {}", flags.faults, flags.removals);
    let is_guarded = !flags.unguarded;
    let (mut checker, mut faults) = (Checker::default(), BTreeMap::<&str, usize>::new());
    let mut sound: Option<Stage> = None;
    let episodes = schedule::draw(seed, flags.faults, flags.removals);
    for (number, episode) in episodes.iter().enumerate().take_while(|_| started.elapsed() < flags.limit) {
        let mut stage = match sound.take() {
            Some(stage) => stage,
            None => {
                checker.usage.clear();
                Stage::new(is_guarded).await
            }
        };
        println!("{:>4}s {number:>3} {:?}", started.elapsed().as_secs(), episode.events().collect::<Vec<_>>());
        episode.events().filter_map(Event::fault).for_each(|kind| *faults.entry(kind).or_default() += 1);
        let before = checker.violations.clone();
        play(&mut stage, episode, &mut checker).await;
        if checker.violations != before && is_guarded {
            show(&stage.lab).await;
        }
        // What one violation has left behind must not be counted as the next.
        sound = (checker.violations == before).then_some(stage);
    }
    drop(sound);
    let rounds = flags.recoveries.unwrap_or(flags.faults / 100);
    if rounds > 0 && is_guarded {
        faults.insert("quorum lost for good", rounds);
        if AssertUnwindSafe(recoveries::run(seed, rounds, &mut checker)).catch_unwind().await.is_err() {
            checker.report(Violation::NoConvergence, "a recovery did not end well");
        }
    }

    let Checker { violations, removals, others, writes, usage, proven_spans } = &checker;
    usage.iter().for_each(|(name, [first, last])| {
        println!("{name}: heap {} → {} KiB, descriptors {} → {}", first.0, last.0, first.1, last.1)
    });
    faults.iter().for_each(|(kind, count)| println!("{count:>5} {kind}"));
    others.iter().for_each(|(call, count)| println!("{count:>5} {call} sent"));
    println!("{proven_spans:>5} spans of the log proven");
    let (faults, writes, seconds) = (faults.values().sum::<usize>(), writes.len(), started.elapsed().as_secs());
    println!(
        "{faults} faults, {removals} removals and {writes} acknowledged writes in {seconds}s. Violations: {violations:?}"
    );
    u8::from(!violations.is_empty()).into()
}

async fn play(stage: &mut Stage, episode: &Episode, checker: &mut Checker) {
    let (trap, history) = (stage.lab.trap.clone(), stage.history.clone());
    let wrongly_removed = async {
        while !trap.removed().into_iter().any(|member| history.lock().is_to_stay(member)) {
            sleep(Duration::from_millis(200)).await;
        }
    };
    // The lab's waits give up by panicking.
    let failure = tokio::select! {
        played = AssertUnwindSafe(stage.play(episode, checker)).catch_unwind() => played.err(),
        () = wrongly_removed => None,
    };
    if let Some(failure) = failure {
        checker.report(Violation::NoConvergence, failure.downcast_ref::<String>().map_or("the lab failed", |why| why));
    }
    for node in episode.replaced() {
        // One is left only if the episode has failed already.
        let _ = timeout(Duration::from_secs(10), checker.judge_wiped(&stage.lab, node)).await;
    }
    stage.turn_page(checker);
    checker.judge_processes(&mut stage.lab);
}

async fn show(lab: &Lab) {
    lab.coordinators.values().for_each(|process| process.show_log(25));
    match timeout(Duration::from_secs(15), lab.cli(&["status"])).await {
        Ok(status) => println!("--- last status\n{}{}", status.stdout, status.stderr),
        Err(_) => println!("--- no status came"),
    }
}
