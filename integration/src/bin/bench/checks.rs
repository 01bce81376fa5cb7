//! What the checks of hashes, disks and certificates cost etcd, at 1 GiB and with three coordinators.
//!
//! Two runs differ by more than that cost. So each kind of call is timed in bulk, and counted in one run under load.

use std::time::Duration;

use muster_common::{address::Endpoint, tls};
use muster_lab::{Lab, Output, Setup, process::tool, space::MIB, until};
use tokio::time::{Instant, interval};

use crate::report::{self, figure, judged};

const REPLICAS: [&str; 3] = ["one", "two", "three"];
const WINDOW: Duration = Duration::from_mins(2);
/// As many as 500 Nodes make by renewing their Leases.
const WRITES_A_SECOND: u32 = 50;
const IN_BULK: u32 = 100;

pub async fn run() {
    report::heading("The checks, at 1 GiB");
    let etcd_flags = vec!["--quota-backend-bytes=4294967296"];
    let mut lab = Lab::start(Setup { etcd: "etcd-fixed", etcd_flags, ..Setup::default() }).await;
    crate::show_logs_on_panic(lab.path(""));
    lab.start_coordinator("three").await;
    lab.stock(1024 * MIB).await;
    let mut compactions: Vec<i64> = Vec::new();
    for _ in 0..3 {
        lab.compact().await;
        compactions.push(lab.etcd("b").hash_kv(0).await.unwrap().compact_version());
    }
    until("every member is healthy", async || lab.cli(&["status"]).await.code == 0).await;

    let (cpu_before, pages_before, began) = (cpu(&lab), pages(&lab).await, Instant::now());
    let mut ticks = interval(Duration::from_secs(1) / WRITES_A_SECOND);
    while ticks.tick().await < began + WINDOW {
        lab.etcd("a").put(format!("lease/{}", fastrand::u32(..500)), "x".repeat(900), None).await.unwrap();
    }
    let (used, pages) = (cpu(&lab) - cpu_before, pages(&lab).await - pages_before);
    lab.stop_coordinators().await;
    lab.api_server = None;

    let files = lab.cluster_ca.issue("bench", &[]);
    let mut curl = tool("curl");
    curl.arg("--cacert").arg(&files.ca).arg("--cert").arg(&files.cert).arg("--key").arg(&files.key).arg("--silent");
    curl.args((0..IN_BULK).map(|_| format!("{}/metrics", lab.client_url("b"))));
    let page = cost(&lab, 1, async || drop(Output::of(&mut curl).await.ok())).await / IN_BULK;
    let (port, credentials): (Endpoint, _) = (lab.client_url("b").parse().unwrap(), files.load());
    let handshake = cost(&lab, IN_BULK, async || drop(tls::presented(&port, &credentials).await.unwrap())).await;
    let stored_hash = cost(&lab, IN_BULK, async || _ = lab.etcd("b").hash_kv(compactions[1]).await.unwrap()).await;
    let new_hash = cost(&lab, 3, async || _ = lab.etcd("b").hash_kv(0).await.unwrap()).await;
    let each = format!("{page:.1?}; {handshake:.1?}; {stored_hash:.1?}; {new_hash:.0?}");
    figure("A member's CPU for a page; a handshake; a stored hash; a new hash", each, String::new(), String::new());

    // Each replica asks each member: on two ports once an hour, after each compaction, and at worst once a day.
    let in_window = |cost: Duration, every: Duration| cost.mul_f64(9.0 * WINDOW.div_duration_f64(every));
    let added = page.mul_f64(pages)
        + in_window(2 * handshake, Duration::from_hours(1))
        + in_window(stored_hash, Duration::from_mins(5))
        + in_window(new_hash, Duration::from_hours(24));
    let share = 100.0 * added.div_duration_f64(used - added);
    let measure =
        format!("etcd's CPU for the checks in {WINDOW:?}, with {pages} pages and {WRITES_A_SECOND} writes a second");
    figure(&measure, format!("{added:.0?}, {share:.1}%"), format!("{:.1?}", used - added), judged("< 2%", share < 2.0));
}

fn cpu(lab: &Lab) -> Duration {
    lab.members.keys().map(|node| lab.member(node).cpu_time()).sum()
}

async fn pages(lab: &Lab) -> f64 {
    let count = |name: &'static str| lab.total(name, "muster_call_duration_seconds_count", &["method=\"metrics\""]);
    futures::future::join_all(REPLICAS.map(count)).await.into_iter().sum()
}

/// The CPU that the member b spends on each of so many calls.
async fn cost(lab: &Lab, times: u32, mut call: impl AsyncFnMut()) -> Duration {
    let before = lab.member("b").cpu_time();
    for _ in 0..times {
        call().await;
    }
    (lab.member("b").cpu_time() - before) / times
}
