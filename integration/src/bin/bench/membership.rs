//! Removing a fourth member: a dead one, and etcd's leader.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use muster_lab::*;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::{
    observe::{Object, pause},
    report::{Samples, Target, compare},
};

const ROUNDS: usize = 15;
const WRITE_EVERY: Duration = Duration::from_millis(3);

pub async fn run(lab: &mut Lab) {
    let (mut ours, mut bare) = (Samples::default(), Samples::default());
    for _ in 0..ROUNDS {
        lab.add_node("d").await;
        ours.push(dead_node_goes(lab, false).await);
        lab.join("d").await;
        lab.create_node("d").await;
        lab.edit("d", json!({"finalizers": ["example.com/bare"]})).await;
        bare.push(dead_node_goes(lab, true).await);
    }
    compare("Node of a long-dead member deleted → Node gone", &ours, &bare, Target::AtMost(2.5));

    let (mut ours, mut bare) = (Samples::default(), Samples::default());
    for _ in 0..ROUNDS {
        lab.add_node("d").await;
        ours.push(stall(lab, async |lab| lab.annotate("d", REMOVE, "true").await).await);
        lab.delete_node("d").await;
        lab.gone("d").await;
        lab.join("d").await;
        // The reply may be lost with the leader.
        bare.push(
            stall(lab, async |lab| {
                drop(timeout(Duration::from_secs(3), lab.etcd("a").member_remove(lab.members["d"].id)).await)
            })
            .await,
        );
    }
    compare("Write stall while etcd's leader is removed", &ours, &bare, Target::Faster(25.0));
}

pub async fn let_die(lab: &mut Lab) {
    lab.make_etcd_leader("a").await;
    lab.kill_node("d");
    let (id, dead) = (lab.hex("d"), muster_proto::v1::Life::Dead);
    lab.status_when("d is dead", |status| status.members.iter().any(|one| one.id == id && one.life() == dead)).await;
    // So that the deletion comes at any point between two rounds of probes.
    pause(Duration::from_secs(1)).await;
}

async fn dead_node_goes(lab: &mut Lab, by_hand: bool) -> Duration {
    let mut node = Object::watch(lab.nodes(), "d").await;
    let_die(lab).await;
    // The watch has taken the warm connection, so this opens another.
    lab.node("d").await;
    let started = Instant::now();
    lab.delete_node("d").await;
    if by_hand {
        lab.etcd("a").member_remove(lab.members["d"].id).await.unwrap();
        lab.edit("d", json!({"finalizers": null})).await;
    }
    node.deleted().await;
    let took = started.elapsed();
    assert_eq!(lab.roll().await, "a b c");
    took
}

/// The longest gap between acknowledged writes. They are sent on a timer, so one that is lost delays no other.
async fn stall(lab: &mut Lab, remove: impl AsyncFnOnce(&Lab)) -> Duration {
    lab.make_etcd_leader("d").await;
    lab.settled().await;
    pause(Duration::from_millis(500)).await;
    let (acknowledged, etcd) = (Arc::new(Mutex::new(Vec::<Instant>::new())), lab.etcd("b"));
    let write = async {
        let mut ticks = interval(WRITE_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            let (mut etcd, acknowledged) = (etcd.kv_client(), acknowledged.clone());
            tokio::spawn(async move {
                if let Ok(Ok(_)) = timeout(Duration::from_millis(200), etcd.put("bare/write", "", None)).await {
                    acknowledged.lock().push(Instant::now());
                }
            });
        }
    };
    let removal = async {
        sleep(Duration::from_millis(100)).await;
        remove(lab).await;
        lab.roll_becomes("a b c").await;
        // Long enough for an election to show, had the removal only just caused one.
        let gone_at = Instant::now() + Duration::from_millis(1200);
        until("writes go on", async || acknowledged.lock().last() > Some(&gone_at)).await;
    };
    tokio::select! { () = write => {}, () = removal => {} }
    lab.kill_node("d");
    acknowledged.lock().windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
}
