//! One cluster of three that loses quorum under a writer again and again, and is brought back by `recover` and `rejoin`.
//!
//! It is a lab of its own, because the proxies of the other would answer for a host that has lost power.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    time::{Duration, Instant},
};

use fastrand::Rng;
use muster_lab::{ledger::Ledger, *};
use muster_proto::v1::Verdict;

use crate::checker::{Checker, Violation};

const FENCED_WITHIN: Duration = Duration::from_secs(10);
const RECOVER_STEPS: [&str; 5] = [
    "stopping the control plane",
    "restoring",
    "moving the old data aside",
    "starting etcd",
    "starting kube-apiserver",
];
const REJOIN_STEPS: [&str; 4] =
    ["stopping the control plane", "moving the old data aside", "adding a learner", "starting etcd"];

pub async fn run(seed: u64, rounds: usize, checker: &mut Checker) {
    let mut lab = Lab::start(Setup { etcd: "etcd-3.5", ..Setup::flags(&["--steady-delay=250ms"]) }).await;
    let (mut rng, mut kept) = (Rng::with_seed(seed), BTreeSet::<String>::new());
    for node in ["a", "b", "c"] {
        lab.furnish(node, &[]);
    }
    // They run through every recovery, so each sees its member lost, fenced as part of the old cluster, and replaced.
    let _recorders = ["a", "b", "c"].map(|node| lab.record(node, &backup_of(&lab, node), &["--schedule=@every 15s"]));
    for _ in 0..rounds {
        let mut hosts = ["a", "b", "c"];
        rng.shuffle(&mut hosts);
        let ([survivor, lost @ ..], loses_power) = (hosts, rng.bool());
        let step = rng.choice(RECOVER_STEPS).unwrap();
        println!("recovery on {survivor}, which loses power too: {loses_power}; killed at `{step}`");

        // After a linearizable read the survivor has every earlier write.
        lab.serving(survivor).await;
        let ledger = Ledger::through(&lab, vec![lab.etcd(survivor)], kept.clone()).await;
        let wanted = kept.len() + rng.usize(3..15);
        until("the writer is under way", async || ledger.acknowledged().len() >= wanted).await;
        lab.cut_power(if loses_power { &hosts } else { &lost });
        lab.on_host_until(survivor, &["recover", "--yes"], step).await;
        let rejoin = lab.recover(survivor, &[]).await;
        checker.judge_ledger(&lab, &ledger).await;
        kept = ledger.acknowledged();
        drop(ledger);
        lab.settled_when("muster follows", |status| status.members.iter().map(|it| &it.id).eq([&lab.hex(survivor)]))
            .await;

        lost.iter().for_each(|node| lab.start_from_manifest(node));
        eventually("the old cluster has quorum", async || lab.serves_its_api(lost[0]).await).await;
        let had_quorum = Instant::now();
        until("it is fenced", async || lab.serves_its_api(lost[0]).await == Some(false)).await;
        println!("fenced {:.1?} after it had quorum", had_quorum.elapsed());
        if had_quorum.elapsed() > FENCED_WITHIN {
            checker.report(Violation::OldClusterServed, &format!("for {:?}", had_quorum.elapsed()));
        }
        for node in lost {
            lab.on_host_until(
                node,
                &rejoin.iter().map(String::as_str).collect::<Vec<_>>(),
                rng.choice(REJOIN_STEPS).unwrap(),
            )
            .await;
            lab.rejoin(node, &rejoin).await;
        }
        lab.settled_when("all is well again", |status| status.verdict() == Verdict::Healthy).await;
        lab.roll_becomes("a b c").await;
        for node in hosts {
            checker.judge_backup(&lab, &backup_of(&lab, node), &kept).await;
        }
    }
}

fn backup_of(lab: &Lab, node: &str) -> PathBuf {
    lab.path(format!("backup-{node}"))
}
