//! The leader dies at each of its writes in turn, and every run ends in the same state.

use kube::ResourceExt;
use muster_lab::{
    api::has_finalizer,
    proxy::{Moment, Strike, Write},
    *,
};
use serde_json::{Value, json};

fn proxied() -> Setup {
    Setup { proxied: true, flags: vec!["--live-member-delay=0s"], ..Setup::default() }.without_etcds_own_check()
}

/// Waits for `is_done`, starting the coordinator afresh if the trap kills it. Returns the write that it died at.
async fn survive(lab: &mut Lab, is_done: impl AsyncFn(&Lab) -> bool) -> Option<Write> {
    until("the work is done or cut short", async || lab.trap.sprung().is_some() || is_done(lab).await).await;
    if lab.trap.disarm() {
        return None;
    }
    let died_at = lab.trap.springs().await;
    lab.start_coordinator("one").await;
    until("the work is done", async || is_done(lab).await).await;
    Some(died_at)
}

/// The Nodes and members that the records speak of, and the endpoints key.
async fn stored(lab: &Lab) -> Value {
    let records = lab.keys("muster/v1/records/").await;
    let records: Vec<Value> = records.iter().map(|entry| serde_json::from_slice(entry.value()).unwrap()).collect();
    let mut bound: Vec<_> =
        records[1..].iter().map(|record| (record["node"].to_string(), record["binding"]["memberId"].clone())).collect();
    bound.sort_by_key(|(node, _)| node.clone());
    json!({"bound": bound, "removals": records[0]["removals"], "endpoints": lab.value(ENDPOINTS).await})
}

fn expected(lab: &Lab, nodes: &[&str]) -> Value {
    let mut addresses: Vec<_> = nodes.iter().map(|node| lab.ip(node)).collect();
    addresses.sort();
    let bound: Vec<_> = nodes.iter().map(|node| (json!(node).to_string(), lab.hex(node))).collect();
    json!({"bound": bound, "removals": {}, "endpoints": format!("{}\n", json!(addresses))})
}

async fn crash_at_every_write(moment: Moment) {
    let mut lab = Lab::start(proxied()).await;
    lab.stop_coordinator("two").await;
    let (mut in_binding, mut in_removal) = (Vec::new(), Vec::new());
    // Kind by kind, because timing decides how many writes of the records come before each of the others.
    let all = [Write::Key, Write::MoveLeader, Write::MemberRemove, Write::Node];
    let (mut kinds, mut skip) = (all.iter().copied().peekable(), 0);
    while let Some(&only) = kinds.peek() {
        let arm = |lab: &Lab| lab.trap.arm(Strike { only, skip, moment, victim: Some(lab.coordinators["one"].pid()) });
        lab.join("d").await;
        lab.create_node("d").await;
        lab.settled().await;
        arm(&lab);
        lab.start_agent("d", &["--role=control-plane"]).await;
        let is_bound = async |lab: &Lab| {
            has_finalizer(&lab.node("d").await) && stored(lab).await == expected(lab, &["a", "b", "c", "d"])
        };
        let binding = survive(&mut lab, is_bound).await;
        let d = lab.bound("d").await;
        assert_eq!(json!(d.labels()), json!({ETCD_LABEL: "true", CONTROL_PLANE: "true", MASTER: "true"}));

        lab.make_etcd_leader("d").await;
        lab.settled().await;
        arm(&lab);
        lab.delete_node("d").await;
        let is_gone = async |lab: &Lab| {
            lab.find_node("d").await.is_none() && stored(lab).await == expected(lab, &["a", "b", "c"])
        };
        let removal = survive(&mut lab, is_gone).await;
        assert_eq!(lab.roll().await, "a b c");
        let history = lab.settled().await.history;
        let closed: Vec<&str> =
            history.iter().filter(|past| past.member_id == lab.hex("d")).map(|past| past.trigger.as_str()).collect();
        assert_eq!(closed, ["NodeDeleted"]);
        lab.kill_node("d");

        in_binding.extend(binding);
        in_removal.extend(removal);
        skip += 1;
        if binding.or(removal).is_none() {
            kinds.next();
            skip = 0;
        }
    }
    assert!([Write::Key, Write::Node].iter().all(|write| in_binding.contains(write)), "{in_binding:?}");
    assert!(all.iter().all(|write| in_removal.contains(write)), "{in_removal:?}");
}

#[tokio::test]
async fn before_each_write_lands() {
    crash_at_every_write(Moment::Before).await;
}

#[tokio::test]
async fn after_each_write_lands() {
    crash_at_every_write(Moment::After).await;
}

#[tokio::test]
async fn a_lost_reply_to_member_remove_ends_the_same() {
    let lab = Lab::start(proxied()).await;
    lab.trap.arm(Strike { only: Write::MemberRemove, skip: 0, moment: Moment::After, victim: None });
    lab.delete_node("c").await;
    lab.gone("c").await;
    assert_eq!(lab.trap.sprung(), Some(Write::MemberRemove));
    until("it is closed", async || stored(&lab).await == expected(&lab, &["a", "b"])).await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn a_removal_that_may_have_been_sent_cannot_be_kept_and_finishes_when_it_is_safe() {
    let mut lab = Lab::start(proxied()).await;
    lab.stop_coordinator("two").await;
    lab.settled().await;
    lab.trap.arm(Strike {
        only: Write::MemberRemove,
        skip: 0,
        moment: Moment::Before,
        victim: Some(lab.coordinators["one"].pid()),
    });
    lab.delete_node("c").await;
    lab.trap.springs().await;
    lab.member("b").pause();
    lab.start_coordinator("one").await;
    lab.held("c", "QuorumRisk").await;
    lab.cli(&["keep", "c"]).await.exits(4).says("may have been sent");
    lab.member("b").resume();
    lab.gone("c").await;
    assert_eq!(lab.roll().await, "a b");
}

#[tokio::test]
async fn the_standby_finishes_when_the_only_given_endpoint_was_the_one_removed() {
    let mut lab = Lab::start(proxied()).await;
    lab.stop_coordinators().await;
    for name in ["one", "two"] {
        lab.start_coordinator_with(name, &[&format!("--etcd-endpoints={}", lab.client_url("c"))]).await;
    }
    let leader = lab.leader().await;
    lab.settled().await;
    lab.trap.arm(Strike {
        only: Write::MemberRemove,
        skip: 0,
        moment: Moment::After,
        victim: Some(lab.coordinators[&leader].pid()),
    });
    lab.delete_node("c").await;
    lab.trap.springs().await;
    lab.kill_node("c");
    lab.gone("c").await;
    assert_ne!(lab.leader().await, leader);
    assert_eq!(lab.roll().await, "a b");
}
