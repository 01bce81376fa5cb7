//! `history`, `top` and `undelete` on a large backup.
//!
//! The objects are copies of a real Pod, Lease and ConfigMap, each with a name, a UID and 200 letters of its own. They
//! are written straight into etcd, since the API would take hours, and the real recorder records them.

use std::{
    fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use etcd_client::{CompactionOptions, DeleteOptions, Txn, TxnOp};
use futures::{StreamExt, stream};
use muster_lab::{Lab, Process, Setup, flag, objects::shop, process::built, space::MIB};
use tokio::time::sleep;

use crate::{
    backup::bases,
    report::{self, figure, judged, mebibytes},
};

const CHANGES: usize = 1_000_000;
const AT_A_TIME: usize = 100;
const IN_A_NAMESPACE: usize = 1000;
const MOST_MEMORY_KIB: u64 = 128 * 1024;

/// A stored object, and where its name, its UID and its filler are.
struct Template {
    value: Vec<u8>,
    blanks: [usize; 3],
}

impl Template {
    async fn of(lab: &Lab, key: &str, (kind, namespace): (&str, &str)) -> Self {
        let name = key.rsplit('/').next().unwrap();
        lab.run(&format!("annotate {kind} {name} -n {namespace} filler={}", "f".repeat(200))).await;
        let uid = lab.run(&format!("get {kind} {name} -n {namespace} -o=jsonpath={{.metadata.uid}}")).await;
        let value = lab.keys(key).await.remove(0).into_key_value().1;
        let place = |text: &str| value.windows(text.len()).position(|it| it == text.as_bytes()).unwrap();
        Self { blanks: [place(name) + name.len() - 8, place(&uid), place(&"f".repeat(200))], value }
    }

    fn put(&self, folder: &str, number: usize) -> TxnOp {
        let (mut value, [name, uid, filler]) = (self.value.clone(), self.blanks);
        [name, uid].into_iter().for_each(|at| value[at..at + 8].copy_from_slice(format!("{number:08}").as_bytes()));
        value[filler..filler + 200].fill_with(|| fastrand::u8(b'a'..b'q'));
        TxnOp::put(key(folder, number), value, None)
    }
}

fn key(folder: &str, number: usize) -> String {
    format!("/registry/{folder}/{number:08}")
}

pub async fn run() {
    report::heading("History and undelete");
    let etcd_flags = vec!["--quota-backend-bytes=8589934592", "--unsafe-no-fsync"];
    let mut lab = Lab::bare(Setup { etcd: "etcd-fixed", etcd_flags, on_disk: true, ..Setup::voters(&["a"]) }).await;
    crate::show_logs_on_panic(lab.path(""));
    let controllers = lab.start_controllers();
    lab.kubectl(&["apply", &shop()]).await.ok();
    lab.has_pods("shop", 2).await;
    lab.run("create configmap 00000000 -n shop").await;
    let first = async |prefix: &str| lab.keys(prefix).await[0].key_str().unwrap().to_owned();
    let pod = Template::of(&lab, &first("/registry/pods/shop/").await, ("pod", "shop")).await;
    let lease = Template::of(&lab, &first("/registry/leases/kube-system/").await, ("lease", "kube-system")).await;
    let map = Template::of(&lab, &first("/registry/configmaps/shop/").await, ("configmap", "shop")).await;
    drop(controllers);
    lab.api_server = None;

    let mut pods: usize = 0;
    while lab.sizes("a").await.0 < 1024 * MIB {
        send(&lab, pods..pods + 10_000, |number| pod.put("pods/shop", number)).await;
        pods += 10_000;
    }
    send(&lab, 0..IN_A_NAMESPACE, |number| map.put("configmaps/shop", number)).await;
    let folder = lab.backup_folder();
    let _recorder = lab.record("a", &folder, &["--schedule=0 0 31 2 *"]);
    bases(&folder, 1).await;
    println!("| The base has {pods} Pods of {} bytes; a Lease has {} | | | | |", pod.value.len(), lease.value.len());

    // Of twenty changes, twelve renew a Lease, six update a Pod, one creates a Pod and one deletes a Pod.
    let change = |number: usize| match number % 20 {
        0 => pod.put("pods/shop", pods + number / 20),
        1 => TxnOp::delete(key("pods/shop", number / 20), None),
        2..8 => pod.put("pods/shop", pods / 2 + number / 20 + number % 20 * 1000),
        _ => lease.put("leases/kube-node-lease", number % 5000),
    };
    let mut at_first: Vec<Duration> = Vec::new();
    for (from, to, rounds) in [(0, CHANGES, 3), (CHANGES, 10 * CHANGES, 1)] {
        for start in (from..to).step_by(CHANGES / 10) {
            send(&lab, start..start + CHANGES / 10, change).await;
            // Compact only what has been recorded, or the log would have a gap.
            let revision = lab.recorded(&folder).await;
            lab.etcd("a").compact(revision, Some(CompactionOptions::new().with_physical())).await.unwrap();
        }
        sleep(Duration::from_secs(5)).await;
        let one = format!("pod/{:08}", pods / 2 + 10_000);
        let commands = [(&["history", &one, "-n=shop"][..], 2), (&["history", "--deleted"], 2), (&["top"], 5)];
        for (place, (args, most)) in commands.into_iter().enumerate() {
            let (took, memory) =
                median(&lab, built("kubectl-muster").args(args).arg(flag("from", &folder)), rounds).await;
            let target = match at_first.get(place).map(|first| took.div_duration_f64(*first)) {
                Some(ratio) => judged(&format!("{ratio:.1}× that at a million, ≤ 10×"), ratio <= 10.0),
                None => judged(
                    &format!("≤ {most} s, ≤ 128 MiB"),
                    took.as_secs_f64() <= most.into() && memory <= MOST_MEMORY_KIB,
                ),
            };
            let measure = format!("`{}`, {to} changes in {} MiB", args.join(" "), log_bytes(&folder) / MIB);
            figure(&measure, format!("{took:.2?}, {}", mebibytes(memory)), String::new(), target);
            at_first.extend((from == 0).then_some(took));
        }
        if from == 0 {
            undelete(&lab).await;
        }
    }
}

async fn send(lab: &Lab, numbers: std::ops::Range<usize>, change: impl Fn(usize) -> TxnOp) {
    let transactions = numbers
        .step_by(AT_A_TIME)
        .map(|first| Txn::new().and_then(Vec::from_iter((first..first + AT_A_TIME).map(&change))));
    stream::iter(transactions).for_each_concurrent(4, async |txn| drop(lab.etcd("a").txn(txn).await.unwrap())).await;
}

fn log_bytes(folder: &Path) -> u64 {
    muster_lab::recording::log_files(folder).iter().map(|file| file.metadata().map_or(0, |it| it.len())).sum()
}

/// The median time, and the highest memory in KiB.
async fn median(lab: &Lab, command: &mut Command, rounds: usize) -> (Duration, u64) {
    let (mut times, mut peak): (Vec<Duration>, u64) = Default::default();
    for _ in 0..rounds {
        let (began, mut process) = (Instant::now(), Process::spawn(command, lab.path("command.log")));
        while process.is_running() {
            peak = peak.max(process.memory_if_alive("VmHWM").unwrap_or(0));
            sleep(Duration::from_millis(5)).await;
        }
        times.push(began.elapsed());
        assert_eq!(process.exit_code().await, Some(0), "{}", process.log());
    }
    times.sort();
    (times[rounds / 2], peak)
}

/// With `--yes`, the answer is given at the moment when the plan has been printed.
async fn undelete(lab: &Lab) {
    let at = format!("--at={}", lab.recorded(&lab.backup_folder()).await);
    for prefix in ["/registry/namespaces/shop", "/registry/configmaps/shop/"] {
        lab.etcd("a").delete(prefix, Some(DeleteOptions::new().with_prefix())).await.unwrap();
    }
    let mut command = built("kubectl-muster");
    command.args(["undelete", "ns/shop", "--yes", &at, &flag("from", lab.backup_folder())]);
    command
        .arg(format!("--etcd-endpoints={}", lab.client_url("a")))
        .args(lab.cluster_ca.issue("bench", &[]).flags("etcd"));
    let _ = fs::remove_file(lab.path("undelete.log"));
    let (began, mut process) = (Instant::now(), Process::spawn(&mut command, lab.path("undelete.log")));
    process.logs("To put back").await;
    let planned = began.elapsed();
    assert_eq!(process.exit_code().await, Some(0), "{}", process.log());
    let took = began.elapsed() - planned;
    assert_eq!(lab.keys("/registry/configmaps/shop/").await.len(), IN_A_NAMESPACE);
    figure("`undelete`, until its plan is shown", format!("{planned:.2?}"), String::new(), String::new());
    let measure = format!("`undelete` of {IN_A_NAMESPACE} objects, from the answer to its end");
    figure(&measure, format!("{took:.2?}"), String::new(), judged("≤ 5 s", took <= Duration::from_secs(5)));
}
