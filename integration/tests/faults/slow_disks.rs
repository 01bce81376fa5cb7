//! A member whose every flush is really held up.

use std::time::Duration;

use muster_lab::*;
use muster_proto::v1::GetStatusRequest;

#[tokio::test]
async fn a_slow_disk_is_named_and_is_not_given_the_leadership() {
    let setup = Setup { has_slow_disks: true, ..Setup::voters(&["a", "b", "c", "d"]) };
    let lab = Lab::start(setup).await;
    // With all else equal, the voter with the lowest ID would be given it.
    let slow = ["a", "b", "c"].into_iter().min_by_key(|node| lab.members[*node].id).unwrap();
    lab.make_etcd_leader("d").await;
    lab.slow_disk(slow, Duration::from_millis(80));
    let _writer = ledger::Ledger::open(&lab, Default::default()).await;
    let leader = lab.leader().await;
    let found = wait::within(Duration::from_mins(3), "the disk is named", async || {
        let status =
            lab.operator(&leader).await.get_status(GetStatusRequest::default()).await.ok()?.into_inner().status?;
        status.findings.into_iter().find(|it| it.kind == "SlowDisk" && it.node == slow && !it.note)
    });
    let found = found.await;
    assert!(found.message.contains("under 10 ms") && found.message.contains("leader changes"), "{found:?}");
    let label = format!("node=\"{slow}\"");
    assert!(lab.total(&leader, "muster_etcd_wal_fsync_p99_seconds", &[&label]).await > 0.064);
    assert_eq!(lab.metric(&leader, "muster_findings{kind=\"SlowDisk\"}").await, Some(1.0));

    lab.cli(&["remove", "d", "--yes"]).await.exits(0);
    assert_ne!(lab.healthy().await.status().await.unwrap().leader(), lab.members[slow].id);
}
