//! muster's release build beside its baselines, on real etcd and kube-apiserver. `docs/performance.md` has the method.

use std::{fs, panic, path::PathBuf};

use clap::{Parser, ValueEnum};
use muster_lab::{Lab, Setup, process::show_log};

mod backup;
mod checks;
mod failover;
mod fleet;
mod footprint;
mod history;
mod latency;
mod limits;
mod membership;
mod observe;
mod outage;
mod recovery;
mod report;
mod snapshot;
mod space;

/// Measures muster against its baselines, and prints a Markdown table for each cluster size.
#[derive(Parser)]
struct Flags {
    /// Cluster sizes to run at
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    nodes: Vec<usize>,
    /// Parts to run; by default all
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// How much of each limit on connections the part `limits` fills, in percent
    #[arg(long, default_value = "100")]
    fill: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    Latency,
    Membership,
    Footprint,
    Failover,
    Outage,
    Fleet,
    Limits,
    Space,
    Snapshot,
    Recovery,
    Backup,
    History,
    Checks,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let flags = Flags::parse();
    muster_lab::raise_descriptor_limit();
    let chosen = Part::value_variants().iter().filter(|part| flags.only.is_empty() || flags.only.contains(part));
    let (once, for_each_size): (Vec<Part>, Vec<Part>) = chosen.partition(|part| {
        matches!(
            part,
            Part::Limits | Part::Space | Part::Snapshot | Part::Recovery | Part::Backup | Part::History | Part::Checks
        )
    });
    if once.contains(&Part::Limits) {
        limits::run(flags.fill).await;
    }
    if once.contains(&Part::Space) {
        space::run().await;
    }
    if once.contains(&Part::Snapshot) {
        snapshot::run().await;
    }
    if once.contains(&Part::Recovery) {
        recovery::run().await;
    }
    if once.contains(&Part::Backup) {
        backup::run().await;
    }
    if once.contains(&Part::History) {
        history::run().await;
    }
    if once.contains(&Part::Checks) {
        checks::run().await;
    }
    for &nodes in flags.nodes.iter().filter(|_| !for_each_size.is_empty()) {
        // The baselines cause one election after another, and muster would wait minutes for the voters to be steady.
        let mut lab = Lab::start(Setup { own_slices: true, ..Setup::flags(&["--steady-delay=0s"]) }).await;
        show_logs_on_panic(lab.path(""));
        footprint::populate(&lab, nodes).await;
        lab.stop_coordinators().await;
        for name in ["one", "two"] {
            lab.start_coordinator(name).await;
        }
        lab.settled_when("the agents are back", |status| status.agents.len() == 3).await;

        report::heading(&format!("{nodes} Nodes"));
        for part in &for_each_size {
            match part {
                Part::Latency => latency::run(&mut lab).await,
                Part::Membership => membership::run(&mut lab).await,
                Part::Footprint => footprint::run(&lab).await,
                Part::Failover => failover::run(&mut lab).await,
                Part::Outage => outage::run(&lab).await,
                Part::Fleet => fleet::run(&mut lab, nodes).await,
                Part::Limits
                | Part::Space
                | Part::Snapshot
                | Part::Recovery
                | Part::Backup
                | Part::History
                | Part::Checks => {
                    unreachable!()
                }
            }
        }
    }
}

/// A release build aborts, so the lab does not get to show them before they are deleted.
fn show_logs_on_panic(folder: PathBuf) {
    panic::set_hook(Box::new(move |panic| {
        let files = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(|path| path.extension().is_some_and(|end| end == "log")).for_each(|log| show_log(&log, 10));
        eprintln!("{panic}");
    }));
}
