//! Records that muster cannot read.

use kube::ResourceExt;
use muster_lab::{api::has_finalizer, *};
use muster_proto::v1::Health;
use serde_json::{Map, Value};

#[tokio::test]
async fn a_corrupt_or_newer_record_holds_removals_and_is_never_overwritten() {
    let mut lab = Lab::start(Setup::default()).await;
    let key = format!("muster/v1/records/nodes/{}", lab.node("b").await.uid().unwrap());
    let good = lab.value(&key).await.unwrap();
    lab.kill_node("c");

    for (bad, problem) in
        [("{\"version\":1,\x1b[2J", "corrupt"), (&good.replace("\"version\":1", "\"version\":2"), "version 2")]
    {
        lab.put(&key, bad).await;
        lab.settled_when("it is reported", |status| {
            status.findings.iter().any(|finding| finding.message.contains(problem))
        })
        .await;
        lab.delete_node("c").await;
        assert!(lab.held("c", "UnreadableRecord").await.remedy.contains(&key));
        lab.cli(&["remove", "c", "--yes"]).await.exits(3);
        lab.renewals(1).await;
        assert_eq!(lab.value(&key).await.unwrap(), bad);
        assert!(has_finalizer(&lab.node("b").await));
        assert_eq!(lab.roll().await, "a b c");
    }
    lab.put(&key, &good).await;
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn deleting_the_record_of_a_hold_does_not_end_it() {
    let mut lab = Lab::start(Setup::flags(&["--hold-live-members"])).await;
    let key = "muster/v1/records/cluster";
    lab.delete_node("c").await;
    lab.held("c", "MemberAlive").await;
    lab.put(key, "{").await;
    lab.kill_node("c");
    lab.settled_when("c is silent", |status| status.members.iter().any(|member| member.health() == Health::Silent))
        .await;
    assert!(lab.held("c", "UnreadableRecord").await.remedy.contains(&format!("etcdctl del {key}")));

    lab.etcd("a").delete(key, None).await.unwrap();
    lab.held("c", "Restored").await;
    lab.renewals(1).await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn records_with_only_the_fields_of_bb46741_still_hold_a_removal() {
    let mut lab = Lab::start(Setup::default().with_defaults()).await;
    lab.delete_node("c").await;
    lab.held("c", "MemberAlive").await;
    lab.stop_coordinators().await;
    lab.kill_node("c");
    let first_fields =
        ["clusterId", "voters", "peaks", "removals", "history", "node", "report", "binding", "keep", "annotationVoid"];
    for stored in lab.keys("muster/v1/records/").await {
        let mut record: Map<String, Value> = serde_json::from_slice(stored.value()).unwrap();
        record.retain(|field, _| first_fields.contains(&field.as_str()));
        record.insert("version".to_owned(), 1.into());
        lab.put(stored.key_str().unwrap(), &Value::from(record).to_string()).await;
    }

    lab.start_coordinator("one").await;
    lab.spared("c", "MemberAlive").await;
    lab.cli(&["remove", "c", "--yes"]).await.ok();
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}
