//! Saving a snapshot of 1 GiB to a local file, beside `etcdctl snapshot save` from the same member and then
//! `etcdutl snapshot status`, which reads every page as muster does.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use muster_lab::{Lab, Process, Setup, flag, process::tool, space::MIB};
use tokio::time::sleep;

use crate::report::{self, Samples, Target, figure, judged, mebibytes};

const ROUNDS: usize = 5;
const PACE: Duration = Duration::from_millis(5);
const MOST_ADDED: u64 = 16 * 1024;

pub async fn run() {
    report::heading("A snapshot of 1 GiB");
    let lab = Lab::start(Setup { etcd: "etcd-fixed", ..Setup::default() }).await;
    crate::show_logs_on_panic(lab.path(""));
    lab.stock(1024 * MIB).await;
    lab.settled().await;
    let (leader, lease) = (lab.leader().await, lab.lease().await.unwrap().spec.unwrap());
    let (file, through_leader) = (lab.path("bench.db"), format!("--coordinator={}", lab.url(&leader)));
    let files = lab.cluster_ca.issue("etcdctl", &[]);
    let coordinator = &lab.coordinators[&leader];
    let at_rest = coordinator.memory("RssAnon");
    let idle = Process::spawn(&mut lab.cli_command(&["status", "--watch"]), lab.path("watch.log"));
    idle.logs("HEALTHY").await;

    let (mut ours, mut bare, mut peaks) = (Samples::default(), Samples::default(), [0, 0]);
    for _ in 0..ROUNDS {
        let (took, [plugin, relay]) = time(&lab, &mut lab.save_command(&file, &[&through_leader]), coordinator).await;
        ours.push(took);
        peaks = [peaks[0].max(plugin), peaks[1].max(relay)];
        fs::remove_file(&file).unwrap();
        let mut etcdctl = tool("etcdctl-3.4");
        etcdctl.args(["snapshot", "save"]).arg(&file).arg(format!("--endpoints={}", lab.client_url("b")));
        etcdctl.args([flag("cacert", &files.ca), flag("cert", &files.cert), flag("key", &files.key)]);
        let (saving, _) = time(&lab, &mut etcdctl, coordinator).await;
        let (reading, _) = time(&lab, tool("etcdutl-3.5").args(["snapshot", "status"]).arg(&file), coordinator).await;
        bare.push(saving + reading);
        fs::remove_file(&file).unwrap();
    }
    report::compare("Save to a file, and read every page", &ours, &bare, Target::AtMost(1.25));
    for (who, peak, rest) in [("plugin", peaks[0], idle.memory("RssAnon")), ("coordinator", peaks[1], at_rest)] {
        let target = judged("adds < 16 MiB", peak < rest + MOST_ADDED);
        figure(&format!("The {who}'s peak memory"), mebibytes(peak), format!("{} at rest", mebibytes(rest)), target);
    }
    let is_kept = lab.lease().await.unwrap().spec.unwrap().acquire_time == lease.acquire_time;
    figure("The Lease", (if is_kept { "kept" } else { "lost" }).to_owned(), String::new(), judged("kept", is_kept));
}

/// Returns how long it ran, and the most memory that it and the coordinator had meanwhile, in KiB.
async fn time(lab: &Lab, command: &mut Command, coordinator: &Process) -> (Duration, [u64; 2]) {
    let began = Instant::now();
    let (mut process, mut peaks) = (Process::spawn(command, lab.path("save.log")), [0, 0]);
    while process.is_running() {
        peaks = [
            peaks[0].max(process.memory_if_alive("RssAnon").unwrap_or(0)),
            peaks[1].max(coordinator.memory("RssAnon")),
        ];
        sleep(PACE).await;
    }
    let took = began.elapsed();
    assert_eq!(process.exit_code().await, Some(0));
    (took, peaks)
}
