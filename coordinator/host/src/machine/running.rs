//! The control plane's processes, and making sure that they have stopped.
//!
//! A kubelet that has not reached the API since it started, as after a reboot without quorum, stops no Pod whose manifest
//! has gone. Nor does it start a changed one in that Pod's place. So it is restarted, and the processes are stopped here.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::Command,
    time::{Instant, sleep, timeout},
};

use crate::plan::Program;

/// How long the processes must stay gone. A container that was about to be restarted may still start once.
const QUIET: Duration = Duration::from_secs(2);
const PACE: Duration = Duration::from_millis(200);
const RESTARTS_IN: Duration = Duration::from_mins(1);

/// etcd's data folder, which tells this host's member from any other etcd on it.
#[derive(Clone, Copy)]
pub struct DataFolder<'a> {
    pub in_container: &'a Path,
    pub on_host: &'a Path,
}

/// Stops the control plane's processes. Park their manifests first, or the kubelet will start them again.
pub async fn stop(data: DataFolder<'_>) {
    let (began, mut asked) = (Instant::now(), Vec::<Pid>::new());
    let find =
        |program: Program| if program == Program::Etcd { own_etcd(data) } else { processes(program.name(), |_| true) };
    until_gone(|| {
        let running = Program::ALL
            .map(|program| {
                find(program).iter().filter_map(|path| pid(path)).map(|pid| (program, pid)).collect::<Vec<_>>()
            })
            .concat();
        for &(program, pid) in &running {
            // Only etcd has anything to save. A kube-apiserver without quorum would take 30 s to exit cleanly.
            let grace = Duration::from_secs(if program == Program::Etcd { 30 } else { 1 });
            // Ignore errors: a signal fails only if the process has just ended.
            if !asked.contains(&pid) {
                asked.push(pid);
                let _ = kill_process(pid, Signal::TERM);
            } else if began.elapsed() > grace {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
        !running.is_empty()
    })
    .await;
}

pub async fn until_gone(mut is_any_running: impl FnMut() -> bool) {
    let mut last_seen = Instant::now();
    while last_seen.elapsed() < QUIET {
        sleep(PACE).await;
        if is_any_running() {
            last_seen = Instant::now();
        }
    }
}

/// Kills any etcd or etcdutl left by a killed run. Nothing else has the scratch folder as its working directory.
pub fn stop_leftovers(scratch: &Path) {
    let works_there = |process: &PathBuf| fs::read_link(process.join("cwd")).ok() == scratch.canonicalize().ok();
    let all = ["etcd", "etcdutl", "etcdctl"].map(|program| processes(program, |_| true)).concat();
    for pid in all.into_iter().filter(|_| scratch.exists()).filter(works_there).filter_map(|path| pid(&path)) {
        let _ = kill_process(pid, Signal::KILL);
    }
}

fn pid(process: &Path) -> Option<Pid> {
    Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?)
}

/// This member's processes. Matches the data folder by inode, as another container may use the same path.
pub fn own_etcd(data: DataFolder<'_>) -> Vec<PathBuf> {
    let identity = |path: &Path| path.metadata().ok().map(|folder| (folder.dev(), folder.ino()));
    let inside = data.in_container.strip_prefix("/").unwrap_or(data.in_container);
    let has_it = |process: &PathBuf| {
        // Skip an etcd outside any container: it can see the data folder even if it uses a different one.
        let is_contained = identity(&process.join("root")) != identity(Path::new("/"));
        is_contained
            && identity(&process.join("root").join(inside)).is_some_and(|its| Some(its) == identity(data.on_host))
    };
    processes(Program::Etcd.name(), |_| true).into_iter().filter(has_it).collect()
}

/// Returns whether it worked.
pub async fn restart_kubelet() -> bool {
    let mut command = Command::new("systemctl");
    command.args(["restart", "kubelet"]).stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true);
    matches!(timeout(RESTARTS_IN, command.status()).await, Ok(Ok(status)) if status.success())
}

/// The /proc folders of a program's processes. Only the host's network counts: a Pod may run its own control plane.
pub fn processes(program: &str, will_do: impl Fn(&[&str]) -> bool) -> Vec<PathBuf> {
    let network = |process: &Path| fs::read_link(process.join("ns/net")).ok();
    let own = network(Path::new("/proc/self"));
    let is_wanted = |process: &PathBuf| {
        let line = fs::read(process.join("cmdline")).unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        let words: Vec<&str> = line.split('\0').collect();
        words.first().is_some_and(|first| first.rsplit('/').next() == Some(program))
            && network(process) == own
            && will_do(&words)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_wanted).collect()
}
