//! A member with one value changed in its file, which etcd itself does not notice unless it is asked to look.

use std::time::Duration;

use muster_lab::{
    disks::TRUE_VALUE,
    ledger::Ledger,
    recording::listed,
    shown::{finding, joined},
    space::MIB,
    *,
};
use muster_proto::v1::{Status, Verdict};

const KEY: &str = "precious";

async fn lab_with(etcd: &'static str) -> Lab {
    let lab = Lab::start(Setup { etcd, ..Setup::flags(&["--steady-delay=1s"]) }).await;
    // If a member stops while it is hashing, muster suspects a crash and asks for no more hashes for a while.
    lab.compared().await;
    lab
}

async fn is_whole_again(lab: &mut Lab, node: &str) {
    lab.serving(node).await;
    assert_eq!(lab.etcd(node).get(KEY, None).await.unwrap().kvs()[0].value_str().unwrap(), TRUE_VALUE);
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn the_minority_is_named_gives_no_backup_and_is_replaced() {
    let mut lab = lab_with("etcd-fixed").await;
    lab.furnish("c", &[]);
    let (folder, alone) = (lab.path("backup"), lab.path("alone"));
    let recorder = lab.record_and_report("c", &folder, &[]);
    lab.recorded(&folder).await;
    lab.flip_a_value("c", KEY).await;
    let found = lab.finding("Diverged", "c").await;
    assert!(found.remedy.contains("As root on c:\n$ kubectl muster rejoin"), "{found:?}");
    lab.cli(&["check", "--stop", "b"]).await.exits(3);
    assert_eq!(lab.total(&lab.leader().await, "muster_etcd_diverged", &[]).await, 1.0);

    let has_stopped = |status: &Status| status.backups.iter().any(|copy| copy.problem.contains("has diverged"));
    lab.status_when("its recorder has stopped", has_stopped).await;
    drop(recorder);
    let unaided = lab.record("c", &alone, &[]);
    unaided.logs("cannot save a base; retrying error=the data of member").await;
    assert_eq!(listed(&alone).await["snapshots"].as_array().map_or(0, Vec::len), 0);
    // A follower is preferred, so without the comparison c would be chosen half of the time.
    let file = lab.path("saved.db");
    for round in 0..4 {
        let saved = if round % 2 == 0 {
            lab.save(&file, &[]).await
        } else {
            lab.directly("c", &["snapshot", "save", file.to_str().unwrap()]).await
        };
        saved.exits(0);
        let bytes = std::fs::read(&file).unwrap();
        assert!(bytes.windows(TRUE_VALUE.len()).any(|it| it == TRUE_VALUE.as_bytes()), "round {round}");
        [file.clone(), lab.path("saved.db.json")].iter().for_each(|saved| std::fs::remove_file(saved).unwrap());
    }
    lab.on_host("c", &["rejoin", "--yes"]).await.exits(0);
    is_whole_again(&mut lab, "c").await;
}

#[tokio::test]
async fn on_etcd_3_4_too_and_even_if_it_leads() {
    let mut lab = lab_with("etcd-3.4").await;
    lab.flip_a_value("b", KEY).await;
    lab.make_etcd_leader("b").await;
    lab.finding("Diverged", "b").await;
    until("it is removed", async || lab.cli(&["remove", "b", "--yes"]).await.code == 0).await;
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
}

/// Two voters are never asked for a new hash unless the stored ones differ, so only those can have found it.
#[tokio::test]
async fn the_hashes_that_compaction_leaves_find_it_and_neither_of_two_is_blamed() {
    let mut lab = Lab::start(Setup { etcd: "etcd-fixed", ..Setup::voters(&["a", "b"]) }).await;
    lab.flip_a_value("b", KEY).await;
    let (leader, mut pages_seen) = (lab.leader().await, 0.0);
    // muster learns of a compaction from a metrics page, reads one every 25 s, and needs to have seen two.
    let found = wait::within(Duration::from_mins(2), "it is found", async || {
        let pages = lab.total(&leader, "muster_call_duration_seconds_count", &[r#"method="metrics""#]).await;
        // etcd keeps only its last ten hashes, so compacting more often would push out the one that muster asks for.
        if std::mem::replace(&mut pages_seen, pages) != pages {
            lab.compact().await;
        }
        finding(&lab.status_when("any", |_| true).await, "Diverged").cloned()
    });
    let found = found.await;
    assert!(found.member_id.is_empty() && !found.remedy.contains("rejoin"), "{found:?}");
}

#[tokio::test]
async fn compactions_and_defragmentations_raise_no_false_alarm() {
    let mut lab = lab_with("etcd-fixed").await;
    lab.stock(4 * MIB).await;
    let (mut etcd, mut other) = (lab.etcd("a"), lab.etcd("b"));
    let churn = tokio::spawn(async move {
        for round in 0.. {
            let Ok(put) = etcd.put(format!("churn/{}", round % 7), "x", None).await else { continue };
            let _ = etcd.delete(format!("churn/{}", round % 5), None).await;
            if round % 10 == 0 {
                let _ = etcd.compact(put.header().unwrap().revision(), None).await;
            }
            if round % 100 == 0 {
                let _ = other.defragment().await;
            }
        }
    });
    for _ in 0..4 {
        // A new coordinator compares at once, and a member that has restarted has lost the hashes that it stored.
        lab.stop_coordinators().await;
        lab.restart_member("c").await;
        lab.start_coordinator("one").await;
        lab.status_when("they are compared again", |status: &Status| {
            assert!(finding(status, "Diverged").is_none(), "{status:?}");
            status.hashes_compared_at.is_some()
        })
        .await;
    }
    churn.abort();
}

#[tokio::test]
async fn rejoin_replaces_a_corrupt_member_and_ends_the_alarm_wherever_it_is_killed() {
    let etcd_flags = vec!["--experimental-corrupt-check-time=2s"];
    let mut lab = Lab::start(Setup { etcd_flags, ..Setup::flags(&["--steady-delay=1s"]) }).await;
    let ledger = Ledger::open(&lab, Default::default()).await;
    ["b", "c"].iter().for_each(|node| drop(lab.furnish(node, &[])));
    lab.flip_a_value("c", KEY).await;
    until("etcd raises CORRUPT", async || {
        lab.printed().await.contains("ends the alarm. As root on c: kubectl muster rejoin")
    })
    .await;
    assert!(joined(&lab.direct("a", &[]).await).contains("As root on c: kubectl muster rejoin"));
    lab.cli(&["disarm", "--yes"]).await.exits(4).says(&lab.hex("c"));
    lab.on_host("b", &["rejoin", "--yes"]).await.exits(4);
    lab.directly("a", &["remove", "b", "--yes"]).await.exits(3).says("Corrupt");

    let rejoin = runbook_command("kubectl muster rejoin ");
    let rejoin = [rejoin.split_whitespace().nth(2).unwrap(), "--yes"];
    let mut said = String::new();
    for step in ["stopping the control plane", "removing member", "moving the old data aside", "disarming CORRUPT"] {
        // A quick step may have begun before the last kill landed.
        if !said.contains(step) {
            said = lab.on_host_until("c", &rejoin, step).await;
        }
    }
    lab.on_host("c", &rejoin).await.exits(0).says("is back as the voter");
    is_whole_again(&mut lab, "c").await;
    ledger.has_lost_nothing(&lab).await;
}

#[tokio::test]
async fn an_alarm_that_the_hashes_do_not_bear_out_is_only_disarmed() {
    let mut lab = lab_with("etcd-3.5").await;
    lab.furnish("c", &[]);
    lab.raise_corrupt("c").await;
    until("the hashes agree", async || lab.printed().await.contains("No data needs replacing")).await;
    lab.on_host("c", &["rejoin", "--yes"]).await.exits(4);
    lab.follow_runbook("kubectl muster disarm ", &[]).await.exits(0).says("CORRUPT has been disarmed");
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;

    // A replica that has only just seen the alarm has yet to compare the hashes, and that is no reason to refuse.
    for _ in 0..3 {
        lab.raise_corrupt("c").await;
        for node in ["a", "b", "c"] {
            lab.serving(node).await;
        }
        lab.cli(&["disarm", "--yes"]).await.exits(0).says("CORRUPT has been disarmed");
        lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
    }

    // A voter that is down may be the one whose data differs.
    lab.stop_coordinators().await;
    // With no write after a compaction, the others answer with the hash that they stored, and c will have lost its own.
    lab.api_server = None;
    lab.compact().await;
    lab.serving("c").await;
    lab.kill_member("c");
    lab.raise_corrupt("b").await;
    lab.directly("a", &["disarm", "--yes"]).await.exits(4).says(&lab.hex("c"));
    lab.restart_member("c").await;
    lab.paste_direct("a", "kubectl muster disarm").await.exits(0);
    lab.put("written", "again").await;
}
