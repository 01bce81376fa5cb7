//! Recovery from NOSPACE and a routine round, at 1 GiB with half of it live. Each gets a fresh cluster.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, GetOptions};
use futures::future::join_all;
use muster_lab::{Lab, Setup, space::MIB, wait};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::report::{self, figure, judged};

const HALF: u64 = 512 * MIB;
const ROUNDS: usize = 3;
/// `a` leads etcd, and has the kube-apiserver.
const ORDER: [&str; 3] = ["b", "c", "a"];
const PATIENCE: Duration = Duration::from_mins(10);
const PACE: Duration = Duration::from_millis(10);
/// A read that needs no quorum takes this long only if the member's own database is locked.
const BLOCKED: Duration = Duration::from_millis(200);

pub async fn run() {
    report::heading("1 GiB, half of it live");
    let (mut ours, mut bare): (Vec<Duration>, Vec<Duration>) = Default::default();
    for _ in 0..ROUNDS {
        ours.push(recover(true).await);
        bare.push(recover(false).await);
    }
    let [ours, bare] = [ours, bare].map(|mut samples| {
        samples.sort();
        samples[ROUNDS / 2]
    });
    let target = judged("≤ 1.5× + 5 s", ours <= bare.mul_f64(1.5) + Duration::from_secs(5));
    figure(&format!("NOSPACE → writable (n={ROUNDS})"), format!("{ours:.1?}"), format!("{bare:.1?}"), target);

    let (ours, bare) = (round(true).await, round(false).await);
    let target = judged("1", ours.most_blocked == 1);
    figure("Most members blocked at once", ours.most_blocked.to_string(), bare.most_blocked.to_string(), target);
    let target = judged("< 200 ms", ours.stall < Duration::from_millis(200));
    figure("Slowest write through another", format!("{:.0?}", ours.stall), format!("{:.0?}", bare.stall), target);
}

async fn half_full(is_muster: bool, quota: u64) -> Lab {
    let etcd_flags = vec![&*format!("--quota-backend-bytes={quota}").leak()];
    let flags = if is_muster { vec!["--defragment"] } else { Vec::new() };
    let lab = Lab::start(Setup { etcd: "etcd-fixed", etcd_flags, flags, ..Setup::default() }).await;
    crate::show_logs_on_panic(lab.path(""));
    lab.stock(HALF).await;
    lab
}

async fn recover(is_muster: bool) -> Duration {
    let lab = half_full(is_muster, 2 * HALF).await;
    lab.fill().await;
    let (began, mut etcd) = (Instant::now(), lab.etcd("a"));
    if !is_muster {
        let revision = etcd.status().await.unwrap().header().unwrap().revision();
        etcd.compact(revision, Some(CompactionOptions::new().with_physical())).await.unwrap();
        defragment(&lab).await;
        for member in lab.out_of_space().await {
            let mut options = AlarmOptions::new();
            options.with_member(member);
            etcd.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options)).await.unwrap();
        }
    }
    wait::within(PATIENCE, "etcd takes a write", async || etcd.put("after", "", None).await.ok()).await;
    began.elapsed()
}

async fn defragment(lab: &Lab) {
    for node in ORDER {
        lab.etcd(node).defragment().await.unwrap();
    }
}

struct Round {
    most_blocked: usize,
    stall: Duration,
}

async fn round(is_muster: bool) -> Round {
    let lab = half_full(is_muster, 4 * HALF).await;
    lab.litter(HALF).await;
    let over = CancellationToken::new();
    let read = async |etcd: &mut Client| drop(etcd.get("pace", Some(GetOptions::new().with_serializable())).await);
    let write = async |etcd: &mut Client| drop(etcd.put("pace", "", None).await);
    let work = async {
        lab.compact().await;
        if !is_muster {
            defragment(&lab).await;
        }
        for node in ORDER {
            let has_shrunk = async || (lab.sizes(node).await.0 < HALF * 3 / 2).then_some(());
            wait::within(PATIENCE, "the member has shrunk", has_shrunk).await;
        }
        over.cancel();
    };
    let (reads, writes, ()) = tokio::join!(
        join_all(ORDER.map(|node| time_calls(lab.etcd(node), read, &over))),
        join_all(ORDER.map(|node| time_calls(lab.etcd(node), write, &over))),
        work
    );

    let is_blocked = |call: &&Range<Instant>| call.end - call.start > BLOCKED;
    let blocks: Vec<Vec<&Range<Instant>>> = reads.iter().map(|own| own.iter().filter(is_blocked).collect()).collect();
    let overlaps = |own: &[&Range<Instant>], call: &Range<Instant>| {
        own.iter().any(|block| block.start < call.end && call.start < block.end)
    };
    let blocked_at = |at: Instant| blocks.iter().filter(|own| own.iter().any(|block| block.contains(&at))).count();
    let elsewhere = writes.iter().zip(&blocks).flat_map(|(all, own)| all.iter().filter(|call| !overlaps(own, call)));
    Round {
        most_blocked: blocks.iter().flatten().map(|block| blocked_at(block.start)).max().unwrap(),
        stall: elsewhere.map(|call| call.end - call.start).max().unwrap(),
    }
}

async fn time_calls(
    mut etcd: Client,
    call: impl AsyncFn(&mut Client),
    over: &CancellationToken,
) -> Vec<Range<Instant>> {
    let mut calls: Vec<Range<Instant>> = Vec::new();
    while !over.is_cancelled() {
        let began = Instant::now();
        call(&mut etcd).await;
        calls.push(began..Instant::now());
        sleep(PACE).await;
    }
    calls
}
