//! Memory, and what muster costs when nothing happens.

use std::{collections::BTreeSet, fs, time::Duration};

use etcd_client::WatchOptions;
use futures::{StreamExt, stream};
use kube::api::{Patch, PatchParams, PostParams};
use muster_lab::{process::built, *};
use serde_json::{Value, from_value, json};
use tokio::time::timeout;

use crate::{
    failover::scheduler,
    report::{figure, judged, mebibytes},
};

const REST: Duration = Duration::from_secs(30);
const HEARTBEATS: u32 = 500;
/// kube-apiserver renews a Lease of its own.
const LEASES: &str = "/registry/leases/";

pub fn worker(number: usize) -> String {
    format!("worker-{number:04}")
}

pub async fn populate(lab: &Lab, nodes: usize) {
    let (api, options) = (lab.nodes(), PostParams::default());
    let create =
        async |number: usize| drop(api.create(&options, &from_value(realistic(number)).unwrap()).await.unwrap());
    stream::iter(0..nodes - lab.members.len()).for_each_concurrent(8, create).await;
}

/// About 12 KB, most of it the 50 images that a kubelet lists.
fn realistic(number: usize) -> Value {
    let name = worker(number);
    let image = |at: usize| {
        let repository = format!("registry.example.com/team-{}/service-{at}", at % 7);
        json!({"names": [format!("{repository}@sha256:{:064x}", at * 7919), format!("{repository}:v1.{at}.0")], "sizeBytes": 50_000_000 + at})
    };
    let resources = json!({"cpu": "16", "memory": "65838412Ki", "pods": "110", "ephemeral-storage": "203056560Ki", "hugepages-2Mi": "0"});
    json!({
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "topology.kubernetes.io/zone": "zone-a"},
            "annotations": {"node.alpha.kubernetes.io/ttl": "0", "volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "status": {
            "addresses": [{"type": "InternalIP", "address": format!("127.1.{}.{}", number / 250, 1 + number % 250)}, {"type": "Hostname", "address": name}],
            "capacity": resources, "allocatable": resources, "conditions": conditions(0),
            "images": (0..50).map(image).collect::<Vec<_>>(),
        },
    })
}

fn conditions(beat: u32) -> Value {
    let time = format!("2026-01-01T00:{:02}:{:02}Z", beat / 60, beat % 60);
    let condition = |kind: &str| json!({"type": kind, "status": "True", "reason": "KubeletReady", "message": "kubelet is posting ready status", "lastHeartbeatTime": time});
    ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(condition).into()
}

pub async fn run(lab: &Lab) {
    // A stall in the part before can have started a fresh list of the Nodes.
    lab.renewals(2).await;
    lab.settled().await;
    let leader = &lab.coordinators[&lab.leader().await];
    let before = leader.cpu_time();
    for beat in 1..=HEARTBEATS {
        let status = Patch::Merge(json!({"status": {"conditions": conditions(beat)}}));
        lab.nodes().patch_status(&worker(beat as usize % 100), &PatchParams::default(), &status).await.unwrap();
    }
    let each = (leader.cpu_time() - before) / HEARTBEATS;
    figure("Leader's CPU for one worker heartbeat", format!("{} µs", each.as_micros()), String::new(), String::new());

    let (before, agent_before) = (leader.cpu_time(), lab.agents["a"].cpu_time());
    let written = writes_at_rest(lab).await;
    let share = |time: Duration| 100.0 * time.as_secs_f64() / REST.as_secs_f64();
    let (ours, agents) = (share(leader.cpu_time() - before), share(lab.agents["a"].cpu_time() - agent_before));
    figure(
        "At rest: CPU of the leader; of an agent",
        format!("{ours:.2}%; {agents:.2}%"),
        String::new(),
        judged("< 0.5%", ours < 0.5),
    );
    figure(
        "At rest: keys written, but for Leases",
        written.len().to_string(),
        String::new(),
        judged("none", written.is_empty()),
    );

    let peak = lab.coordinators.values().map(|process| process.memory("VmHWM")).max().unwrap();
    let theirs = mebibytes(scheduler(lab).await.memory("VmHWM"));
    figure("Coordinator's peak memory", mebibytes(peak), theirs, judged("< 30 MiB", peak < 30 * 1024));
    let (resident, size) =
        (lab.agents["a"].memory("VmRSS"), fs::metadata(built("muster-agent").get_program()).unwrap().len());
    figure("Agent's resident memory", mebibytes(resident), String::new(), judged("≤ 10 MiB", resident <= 10 * 1024));
    let guard = Process::spawn(built("muster-agent").arg("guard"), lab.path("guard.log"));
    lab.renewals(1).await;
    let resident = guard.memory("VmRSS");
    figure("Drain guard's resident memory", mebibytes(resident), String::new(), judged("< 5 MiB", resident < 5 * 1024));
    figure(
        "Agent's program, which is all of its image",
        format!("{:.1} MB", size as f64 / 1e6),
        String::new(),
        judged("≤ 12 MB", size <= 12_000_000),
    );
}

async fn writes_at_rest(lab: &Lab) -> BTreeSet<String> {
    let mut all = lab.etcd("a").watch("", Some(WatchOptions::new().with_all_keys())).await.unwrap();
    let mut keys: BTreeSet<String> = BTreeSet::new();
    let _ = timeout(REST, async {
        while let Some(response) = all.message().await.unwrap() {
            keys.extend(response.events().iter().map(|event| event.kv().unwrap().key_str().unwrap().to_owned()));
        }
    })
    .await;
    assert!(keys.remove(&format!("{LEASES}{NAMESPACE}/muster")), "the watch missed even muster's Lease");
    // The other is kube-apiserver's mark for compaction.
    keys.retain(|key| !key.starts_with(LEASES) && key != "compact_rev_key");
    keys
}
