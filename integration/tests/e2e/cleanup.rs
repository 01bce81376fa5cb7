//! The lab's own programs leave nothing behind, however they end.

use std::{fs, path::PathBuf};

use muster_lab::{process::built, *};
use rustix::process::{Signal, kill_process};

/// The entry in `/proc` of an etcd that a program has started, and that etcd's data folder.
fn etcd_of(owner: &Process) -> Option<(PathBuf, PathBuf)> {
    let parent = format!("\nPPid:\t{}\n", owner.pid().as_raw_pid());
    fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).find_map(|process| {
        fs::read_to_string(process.join("status")).ok().filter(|status| status.contains(&parent))?;
        let command = fs::read_to_string(process.join("cmdline")).ok()?;
        let data = PathBuf::from(command.split('\0').find_map(|word| word.strip_prefix("--data-dir="))?);
        data.exists().then_some((process, data))
    })
}

#[tokio::test]
async fn the_bench_soak_and_demo_take_their_files_and_children_with_them() {
    let logs = scratch();
    // After SIGKILL, as after a panic that aborts, none of the program's code runs.
    for (program, signal) in [("bench", Signal::KILL), ("soak", Signal::TERM), ("demo", Signal::TERM)] {
        let owner = Process::spawn(&mut built(program), logs.path().join(program));
        let (etcd, data) = eventually("its etcd has data", async || etcd_of(&owner)).await;
        let folder = data.ancestors().nth(2).unwrap();
        kill_process(owner.pid(), signal).unwrap();
        // One that is dead and not yet reaped has no program.
        until(&format!("{program}'s etcd has stopped"), async || !etcd.join("exe").exists()).await;
        until(&format!("{program}'s folder has gone"), async || !folder.exists()).await;
    }
}
