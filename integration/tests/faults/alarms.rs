//! What stands in the way of a recovery from NOSPACE, and the one command that gets past each.

use std::time::Duration;

use muster_lab::{
    ledger::Ledger,
    proxy::{Moment, Strike, Write},
    shown::finding,
    space::MIB,
    *,
};
use muster_proto::v1::{Status, Verdict};
use serde_json::json;

fn setup(flags: &[&'static str]) -> Setup {
    let flags = [flags, &["--steady-delay=1s"]].concat();
    Setup { etcd: "etcd-fixed", proxied: true, ..Setup::flags(&flags) }.with_small_quota()
}

async fn takes_writes(lab: &Lab) {
    lab.has_space_again().await;
    lab.kubectl(&["create", "configmap", &format!("after-{}", fastrand::u32(..))]).await.ok();
}

async fn alarm_says(lab: &Lab, words: &str) -> Status {
    lab.status_when(words, |status| finding(status, "Alarm").is_some_and(|alarm| alarm.message.contains(words))).await
}

#[tokio::test]
async fn a_dead_voter_is_removed_under_nospace_even_if_the_coordinator_dies_at_the_call() {
    for moment in [None, Some(Moment::Before), Some(Moment::After)] {
        let mut lab = Lab::start(setup(&[])).await;
        lab.stop_coordinator("two").await;
        let (stock, ledger) = (lab.stock(2 * MIB).await, Ledger::open(&lab, Default::default()).await);
        lab.kill_member("c");
        lab.fill().await;
        let status = alarm_says(&lab, "waits for").await;
        assert_eq!(status.findings.iter().filter(|finding| !finding.note).count(), 1, "{status:?}");
        // A working member is not removed without a record, whoever asks.
        let request = json!({"member_id": lab.hex("b")}).to_string();
        lab.grpcurl("one", &lab.operator_files().await, &request, "muster.v1.Cluster/RemoveMember").await.says("HELD");

        let id = lab.hex("c");
        if let Some(moment) = moment {
            let victim = Some(lab.coordinators["one"].pid());
            lab.trap.arm(Strike { only: Write::MemberRemove, skip: 0, moment, victim });
            assert_ne!(lab.paste("kubectl muster remove", &["--yes"]).await.code, 0);
            lab.start_coordinator("one").await;
            let remove = async || lab.follow_runbook("kubectl muster remove --id ID ", &[("ID", &id)]).await.code == 0;
            until("the command is repeated", remove).await;
            until("it recovers", async || lab.follow_runbook("kubectl muster defrag ", &[]).await.code == 0).await;
        } else {
            lab.paste(&format!("kubectl muster remove --id {id}"), &["--yes"]).await.exits(0).says("has been removed");
        }
        takes_writes(&lab).await;
        assert_eq!(lab.roll().await, "a b");
        ledger.has_lost_nothing(&lab).await;
        lab.has_stock(stock).await;
    }
}

#[tokio::test]
async fn a_learner_that_is_low_and_then_full_has_a_remedy_of_its_own() {
    let mut lab = Lab::start(setup(&["--defragment"]).without_etcds_own_check()).await;
    let peers = lab.add_learner("d").await;
    lab.spawn_member("d", &[&peers, "--initial-cluster-state=existing", "--quota-backend-bytes=12582912"]);
    lab.register("d").await;
    // Small values leave few free pages, so the live data can near the quota before the file reaches it.
    let mut keys = (0..).map(|number| format!("small/{number:06}"));
    for key in keys.by_ref().take(1000) {
        lab.put(&key, &"x".repeat(8000)).await;
    }
    until("it is low", async || {
        for key in keys.by_ref().take(16) {
            lab.put(&key, &"x".repeat(8000)).await;
        }
        lab.sizes("d").await.1 > 10 * MIB
    })
    .await;
    let remedy = lab.finding("LowSpace", "d").await.remedy;
    assert!(remedy.contains("--quota-backend-bytes") && !remedy.contains("muster defrag"), "{remedy}");
    lab.cli(&["defrag"]).await.says("stays low on space");

    lab.fill().await;
    alarm_says(&lab, "is full").await;
    assert!(!lab.printed().await.contains("promote"));
    lab.paste(&format!("kubectl muster remove --id {}", lab.hex("d")), &["--yes"]).await.exits(0);
    takes_writes(&lab).await;
}

#[tokio::test]
async fn a_quota_that_cannot_be_read_ends_in_one_command() {
    let mut lab = Lab::start(setup(&["--defragment"])).await;
    lab.start_members(&["c"], &["--quota-backend-bytes=-1"]).await;
    lab.fill().await;
    alarm_says(&lab, "does not say what its quota is").await;
    lab.paste("kubectl muster disarm", &["--yes"]).await.exits(0).says("NOSPACE has been disarmed");
    takes_writes(&lab).await;
    lab.cli(&["disarm", "--yes"]).await.exits(0).says("no alarm");
}

#[tokio::test]
async fn a_smaller_quota_after_a_restart_is_known_before_anything_is_disarmed() {
    let mut lab = Lab::start(setup(&["--defragment"])).await;
    lab.stock(8 * MIB).await;
    // The coordinators sleep through the restart, so that no probe of theirs fails.
    lab.coordinators.values().for_each(Process::pause);
    lab.start_members(&["c"], &["--quota-backend-bytes=4194304"]).await;
    lab.fill().await;
    lab.coordinators.values().for_each(Process::resume);
    alarm_says(&lab, "live data fills").await;
    assert_eq!(lab.logged("did: disarm"), [""; 0]);
    lab.cli(&["disarm", "--yes"]).await.exits(4).says("at its quota");
}

#[tokio::test]
async fn pods_that_fill_the_quota_can_be_deleted_after_the_printed_command() {
    let lab = Lab::start(Setup { voters: vec!["a"], ..setup(&["--defragment"]) }).await;
    lab.kubectl(&["create", "serviceaccount", "default"]).await.ok();
    let pods: kube::Api<k8s_openapi::api::core::v1::Pod> = kube::Api::namespaced(lab.kube(), "default");
    let has_stopped = async || lab.printed().await.contains("Pods and Namespaces cannot be deleted");
    let mut made = 0;
    let mut add_a_pod = async || {
        let metadata = json!({"name": format!("p{made}"), "annotations": {"filler": "x".repeat(200_000)}});
        let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "c", "image": "none"}]}});
        let created = pods.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await;
        made += usize::from(created.is_ok());
        created.is_ok()
    };
    while lab.sizes("a").await.1 < 30 * MIB {
        add_a_pod().await;
    }
    // A defragmentation packs the live data tighter, so there may still be room after it.
    until("it has stopped", async || {
        until("there is one more Pod, or no room", async || add_a_pod().await || has_stopped().await).await;
        lab.fill().await;
        has_stopped().await
    })
    .await;
    lab.kubectl(&["delete", "pod", "p0"]).await.exits(1).says("space exceeded");

    lab.paste("kubectl muster disarm", &["--yes"]).await.exits(0);
    // The deletions use up the room, and the recovery from that alarm gives more back.
    for number in 0..made / 4 {
        until("the Pod goes", async || {
            let deleted = pods.delete(&format!("p{number}"), &Default::default()).await;
            let is_gone = deleted.is_ok() || matches!(&deleted, Err(kube::Error::Api(status)) if status.is_not_found());
            if !is_gone && lab.follow_runbook("kubectl muster defrag ", &[]).await.code != 0 {
                lab.follow_runbook("kubectl muster disarm ", &[]).await;
            }
            is_gone
        })
        .await;
    }
    // The file may be at its quota still. The next recovery compacts the deletions, and so ends the alarms for good.
    lab.fill().await;
    takes_writes(&lab).await;
}

#[tokio::test]
async fn history_that_nothing_compacts_is_named_and_compacted_if_asked() {
    let lab = Lab::start(setup(&[])).await;
    let stock = lab.stock(MIB).await;
    until("history fills most of it", async || {
        for _ in 0..8 {
            lab.put("litter", &"x".repeat(30_000)).await;
        }
        lab.sizes("a").await.1 > 26 * MIB
    })
    .await;
    let low = lab.status_when("it is low", |status| {
        finding(status, "LowSpace").is_some_and(|it| it.remedy.contains("compact now"))
    });
    assert!(!finding(&low.await, "LowSpace").unwrap().remedy.contains("muster defrag"));
    lab.paste("kubectl muster compact", &["--yes"]).await.exits(0).says("Compacted to revision");
    until("the files are defragmented", async || lab.paste("kubectl muster defrag", &["--yes"]).await.code == 0).await;
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
    lab.has_stock(stock).await;
}

#[tokio::test]
async fn a_defragmentation_waits_for_a_snapshot_that_is_being_read() {
    let lab = Lab::start(Setup { etcd: "etcd-fixed", ..Setup::flags(&["--steady-delay=1s"]) }).await;
    // More than the connection buffers, so that the stream stays open while nobody reads it.
    lab.stock(24 * MIB).await;
    lab.fragment(4 * MIB).await;
    let mut stream = lab.connect(lab.client_url("b").parse().unwrap()).await.snapshot().await.unwrap();
    stream.message().await.unwrap();

    let read_to_the_end = async {
        lab.status_when("it waits", |status| {
            status.changes.iter().any(|it| it.step.contains("snapshot is being read"))
        })
        .await;
        let read =
            tokio::time::timeout(Duration::from_secs(20), async { lab.etcd("b").get("ready", None).await.unwrap() })
                .await;
        read.expect("the member must serve meanwhile");
        while stream.message().await.unwrap().is_some() {}
    };
    let (defragmented, ()) = tokio::join!(lab.cli(&["defrag", "b", "--yes"]), read_to_the_end);
    defragmented.exits(0).says("DONE");
}
