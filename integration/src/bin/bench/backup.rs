//! Continuous backup: what a death costs, what the recorder costs etcd, and how fast an export is.
//!
//! There is one member, and it shares a real disk with the recorder. With three, the other two would hide its delays.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use etcd_client::{KvClient, Txn, TxnOp};
use futures::future::join_all;
use muster_lab::{
    Lab, Output, Process, Setup,
    bucket::{BUCKET, Bucket, User},
    process::built,
    recording::listed,
    snapshots::age_key,
    space::MIB,
    wait,
};
use serde_json::Value;
use tokio::{
    task::JoinSet,
    time::{interval, sleep},
};

use crate::report::{self, figure, judged, mebibytes};

const WRITES_A_SECOND: u32 = 500;
const WINDOW: Duration = Duration::from_secs(15);
const ROUNDS: usize = 3;
const DEATHS: usize = 8;
const CHANGES: usize = 1_000_000;
const WRITERS: usize = 100;
const REPLAYED: usize = 3000;
const MOST_MEMORY_KIB: u64 = 32 * 1024;
const PATIENCE: Duration = Duration::from_mins(10);
const NEVER: &str = "--schedule=0 0 31 2 *";

pub async fn run() {
    report::heading("Continuous backup");
    let etcd_flags = vec!["--quota-backend-bytes=8589934592"];
    let mut lab = Lab::bare(Setup { etcd: "etcd-fixed", etcd_flags, on_disk: true, ..Setup::voters(&["a"]) }).await;
    lab.api_server = None;
    crate::show_logs_on_panic(lab.path(""));
    losses(&lab).await;
    let folder = lab.path("backup");
    for (size, mebibytes) in [("100 MiB", 100), ("1 GiB", 1024)] {
        fill(&lab, mebibytes * MIB).await;
        let _ = fs::remove_dir_all(&folder);
        let recorder = lab.record("a", &folder, &[NEVER]);
        bases(&folder, 1).await;
        drop(recorder);
        // A base is overdue, so this saves one at once, and proves it.
        let recorder = lab.record("a", &folder, &["--schedule=@every 1s"]);
        let with_base = write_until(&lab, bases(&folder, 2)).await;
        memory(&format!("at {size}, with a base and its proof"), &recorder);
        drop(recorder);
        assert_eq!(listed(&folder).await["snapshots"][0]["proof"], "passed");
        if mebibytes == 1024 {
            latency(&lab, &folder, with_base).await;
        }
    }
    export(&lab, &folder).await;
}

fn value(bytes: usize) -> Vec<u8> {
    // Sixteen letters compress about as well as Kubernetes' objects do.
    (0..bytes).map(|_| fastrand::u8(b'a'..b'q')).collect()
}

async fn fill(lab: &Lab, bytes: u64) {
    while lab.sizes("a").await.0 < bytes {
        let put = |_| TxnOp::put(format!("objects/{:016x}", fastrand::u64(..)), value(1800), None);
        let batch =
            async |_| lab.etcd("a").txn(Txn::new().and_then((0..128).map(put).collect::<Vec<_>>())).await.unwrap();
        join_all((0..8).map(batch)).await;
    }
}

pub async fn bases(folder: &Path, count: usize) {
    let saved = async || {
        sleep(Duration::from_millis(250)).await;
        let names = muster_lab::snapshots::files(folder);
        (names.iter().filter(|name| name.extension().is_some_and(|end| end == "db")).count() >= count).then_some(())
    };
    wait::within(PATIENCE, "the base is saved", saved).await;
}

fn memory(when: &str, recorder: &Process) {
    let peak = recorder.memory("VmHWM");
    figure(
        &format!("The recorder's peak memory, {when}"),
        mebibytes(peak),
        String::new(),
        judged("≤ 32 MiB", peak <= MOST_MEMORY_KIB),
    );
}

async fn put(mut etcd: KvClient) -> i64 {
    etcd.put(format!("busy/{}", fastrand::u16(..5000)), value(500), None).await.unwrap().header().unwrap().revision()
}

/// A write's revision, its duration and its end.
type Write = (i64, Duration, Instant);

/// Writes at a steady rate, whether or not etcd keeps up.
async fn write_until(lab: &Lab, done: impl Future<Output = ()>) -> Vec<Write> {
    let (mut ticks, mut writes) = (interval(Duration::from_secs(1) / WRITES_A_SECOND), JoinSet::new());
    let write = async {
        loop {
            ticks.tick().await;
            let (etcd, began) = (lab.etcd("a").kv_client(), Instant::now());
            writes.spawn(async move { (put(etcd).await, began.elapsed(), Instant::now()) });
        }
    };
    tokio::select! { () = write => {}, () = done => {} }
    writes.join_all().await
}

/// Kills the recorder under a writer, and finds the age of the oldest write that each copy lacks.
async fn losses(lab: &Lab) {
    let (bucket, folder) = (Bucket::start(lab.ip("s3"), &lab.path("s3")).await, lab.path("dying"));
    let (place, encrypt) = (format!("s3://{BUCKET}/bench"), format!("--encrypt-to={}", age_key(&lab.path("age.key"))));
    let mut worst = [Duration::ZERO; 2];
    let reached = async |source: &str| {
        let mut list = built("kubectl-muster");
        list.args(["snapshot", "list", "-o=json", source]).envs(bucket.variables(User::Reader));
        let listed: Value = serde_json::from_str(&Output::of(&mut list).await.stdout).ok()?;
        listed["spans"][0]["toRevision"].as_i64()
    };
    for _ in 0..DEATHS {
        let mut command = lab.record_command("a", &folder, &[&encrypt, "--copy-to", &place]);
        let recorder = Process::spawn(command.envs(bucket.variables(User::Writer)), lab.path("dying.log"));
        let mut died_at = Instant::now();
        // A new SeaweedFS takes 15 s to make its first volume.
        wait::within(PATIENCE, "the bucket has a base", async || reached(&place).await).await;
        let kill = async {
            sleep(Duration::from_millis(fastrand::u64(6000..10_000))).await;
            drop(recorder);
            died_at = Instant::now();
        };
        let writes = write_until(lab, kill).await;
        for (worst, source) in worst.iter_mut().zip([folder.to_str().unwrap(), &place]) {
            let reached = reached(source).await.unwrap();
            let lost = writes.iter().filter(|(revision, ..)| *revision > reached);
            *worst = lost.map(|(.., at)| died_at.saturating_duration_since(*at)).fold(*worst, Duration::max);
        }
    }
    for (copy, worst, most) in [("the folder", worst[0], 1), ("the bucket", worst[1], 10)] {
        let target = judged(&format!("≤ {most} s"), worst <= Duration::from_secs(most));
        figure(
            &format!("Changes lost from {copy}, the worst of {DEATHS} deaths"),
            format!("{worst:.2?}"),
            String::new(),
            target,
        );
    }
}

async fn latency(lab: &Lab, folder: &Path, with_base: Vec<Write>) {
    let (mut without, mut with_log) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        without.extend(write_until(lab, sleep(WINDOW)).await);
        let _recorder = lab.record("a", folder, &[NEVER]);
        lab.recorded(folder).await;
        with_log.extend(write_until(lab, sleep(WINDOW)).await);
    }
    // Each sample stands for its share of the six hours between two bases.
    let base_seconds = with_base.len() as f64 / f64::from(WRITES_A_SECOND);
    let share = base_seconds / (6.0 * 3600.0);
    let p99 = |parts: &[(&[Write], f64)]| {
        let weighted = parts
            .iter()
            .flat_map(|(writes, share)| writes.iter().map(move |write| (write.1, share / writes.len() as f64)));
        let (mut all, mut so_far) = (weighted.collect::<Vec<_>>(), 0.0);
        all.sort_by_key(|(took, _)| *took);
        let has_reached = |(_, weight): &&(Duration, f64)| {
            so_far += weight;
            so_far >= 0.99
        };
        all.iter().find(has_reached).unwrap().0.as_secs_f64() * 1000.0
    };
    let bare = p99(&[(&without, 1.0)]);
    for (when, ours) in [
        ("between bases".to_owned(), p99(&[(&with_log, 1.0)])),
        (format!("during the {base_seconds:.0} s of a 1 GiB base and its proof"), p99(&[(&with_base, 1.0)])),
        (
            "over six hours with one base, weighted from those two".to_owned(),
            p99(&[(&with_log, 1.0 - share), (&with_base, share)]),
        ),
    ] {
        let target = judged("≤ 1.1×", ours <= 1.1 * bare);
        println!("| p99 of writes {when} | {ours:.2} ms | {bare:.2} ms | {:.2}× | {target} |", ours / bare);
    }
}

async fn export(lab: &Lab, folder: &Path) {
    let recorder = lab.record("a", folder, &[NEVER]);
    let writer = async |_| {
        for _ in 0..CHANGES / WRITERS {
            put(lab.etcd("a").kv_client()).await;
        }
    };
    join_all((0..WRITERS).map(writer)).await;
    lab.recorded(folder).await;
    memory("recording as fast as etcd can write", &recorder);
    drop(recorder);
    let began = Instant::now();
    lab.export(folder, &[]).await.ok();
    let ours = began.elapsed().as_secs_f64();
    // A replay must keep the changes in order, so it can send only one at a time.
    let began = Instant::now();
    for _ in 0..REPLAYED {
        put(lab.etcd("a").kv_client()).await;
    }
    let replay = began.elapsed().as_secs_f64() * (CHANGES / REPLAYED) as f64;
    let target = judged("≤ 60 s and ≥ 20×", ours <= 60.0 && replay >= 20.0 * ours);
    println!(
        "| Export of a 1 GiB base and a million changes | {ours:.1} s | {replay:.0} s, from {REPLAYED} replayed | {:.0}× shorter | {target} |",
        replay / ours
    );
}
