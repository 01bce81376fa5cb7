//! The old members come back after a recovery, with a quorum of their own.

use muster_lab::{shown::finding, *};
use muster_proto::v1::Verdict;

use crate::recovery::setup;

/// Returns the printed `rejoin`, once muster leads on the new cluster.
async fn recover_a(lab: &mut Lab) -> Vec<String> {
    let rejoin = lab.recover("a", &[]).await;
    lab.settled_when("muster follows", |status| status.members.len() == 1).await;
    rejoin
}

async fn serves(lab: &Lab, expected: bool) {
    let what = format!("the old cluster {} kube-apiserver", if expected { "serves" } else { "refuses" });
    until(&what, async || lab.serves_its_api("b").await == Some(expected)).await;
}

async fn split_brain(lab: &Lab, why: &str) {
    lab.status_when(why, |status| finding(status, "SplitBrain").is_some_and(|it| it.message.contains(why))).await;
    // Time for a fence that is wrongly on its way.
    lab.renewals(1).await;
    assert!(eventually("it has quorum", async || lab.serves_its_api("b").await).await);
}

#[tokio::test]
async fn they_are_fenced_unasked_and_rejoin_and_the_recovered_host_never_joins_them() {
    let mut lab = Lab::start(setup()).await;
    lab.cut_power(&["b", "c"]);
    let rejoin = recover_a(&mut lab).await;
    lab.put("since the recovery", "").await;
    // Only the lineage tells this coordinator of the other hosts.
    lab.stop_coordinators().await;
    lab.start_coordinator_with("one", &[&format!("--etcd-endpoints={}", lab.client_url("a"))]).await;
    ["b", "c"].iter().for_each(|node| lab.spawn_member(node, &[]));
    serves(&lab, false).await;
    assert!(eventually("a answers", async || lab.serves_its_api("a").await).await);
    lab.status_when("it is noted", |status| finding(status, "OldClusterFenced").is_some()).await;
    lab.cli(&["status"]).await.says(&rejoin[..3].join(" "));
    lab.on_host("b", &["recover", "--yes"]).await.exits(4).says(&rejoin[..3].join(" "));

    lab.cli(&["unfence"]).await.exits(2).says("give --yes");
    lab.cli(&["unfence", "--yes"]).await.exits(0).says("serves its kube-apiservers again");
    split_brain(&lab, "someone took the fence off").await;
    assert_eq!(lab.metric("one", r#"muster_findings{kind="SplitBrain"}"#).await, Some(1.0));
    lab.direct("a", &[]).await.exits(3).says("SplitBrain");

    // Its own etcd is down, so only its disk says that it is the recovered one.
    lab.member("a").pause();
    lab.on_host("a", &["rejoin", "--yes"]).await.exits(4).says("is from a recovery").says("--abandon-recovery");
    lab.member("a").resume();

    lab.settled().await;
    lab.paste("kubectl muster fence", &["--yes"]).await.exits(0).says("is fenced");
    serves(&lab, false).await;
    for node in ["b", "c"] {
        lab.rejoin(node, &rejoin).await;
    }
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy && status.members.len() == 3).await;
    assert_eq!(lab.etcd("c").get("since the recovery", None).await.unwrap().count(), 1);
    lab.cli(&["fence", "--yes"]).await.exits(4).says("no cluster");
}

#[tokio::test]
async fn those_that_never_stopped_or_have_users_of_their_own_are_left_to_a_person() {
    let mut lab = Lab::start(setup()).await;
    ["b", "c"].iter().for_each(|node| lab.member(node).pause());
    // Two that hang may have quorum, for all that `recover` can tell.
    lab.cut_power(&["c"]);
    recover_a(&mut lab).await;
    lab.member("b").resume();
    lab.spawn_member("c", &[]);
    split_brain(&lab, "were running during the recovery").await;
    let old = format!("{:x}", lab.etcd("b").status().await.unwrap().header().unwrap().cluster_id());
    let noted = async || lab.etcd("a").get("muster/v1/split-brain", None).await.unwrap().take_kvs().pop();
    assert_eq!(eventually("the doubt is on record", noted).await.value_str().unwrap(), old);

    lab.etcd("b").user_add("tess", "", Some(etcd_client::UserAddOptions::new().with_no_pwd())).await.unwrap();
    split_brain(&lab, "users of its own").await;
    lab.cli(&["fence", "--yes"]).await.exits(4).says("users of its own");
    lab.etcd("b").user_delete("tess").await.unwrap();

    // What a coordinator that died after each of its calls leaves. The next fence goes on from there.
    let password = lab.value("muster/v1/lineage").await.unwrap();
    let password = serde_json::from_str::<serde_json::Value>(&password).unwrap()["fence"]["password"].clone();
    for calls in 1..=5 {
        let mut old = lab.etcd("b");
        old.role_add("muster-fenced").await.unwrap();
        for call in 2..=calls {
            match call {
                2 => drop(old.role_add("root").await.unwrap()),
                3 => drop(old.user_add("root", password.as_str().unwrap(), None).await.unwrap()),
                4 => drop(old.user_grant_role("root", "root").await.unwrap()),
                _ => drop(
                    old.user_add("host", "", Some(etcd_client::UserAddOptions::new().with_no_pwd())).await.unwrap(),
                ),
            }
        }
        lab.cli(&["fence", "--yes"]).await.exits(0);
        assert!(!eventually("b answers", async || lab.serves_its_api("b").await).await);
        lab.cli(&["unfence", "--yes"]).await.exits(0);
        assert!(old.user_list().await.unwrap().users().is_empty());
    }

    // The other replica has another name in its certificate, and gets in by the password.
    lab.cli(&["fence", "--yes"]).await.exits(0);
    assert!(lab.logged(password.as_str().unwrap()).is_empty(), "the leader that fenced has logged the password");
    lab.stop_coordinator(&lab.leader().await).await;
    lab.settled_when("it is noted", |status| finding(status, "OldClusterFenced").is_some()).await;
    assert!(lab.logged(password.as_str().unwrap()).is_empty());

    // The recovered host is lost in turn, and the old cluster is all there is.
    lab.cut_power(&["a"]);
    lab.on_host("b", &["recover", "--yes"]).await.exits(4).says("was fenced").says("unfence --direct");
    let mut unfence = lab.cli_command(&["unfence", "--yes", "--direct", "--etcd-endpoints", &lab.client_url("b")]);
    Output::of(unfence.args(lab.cluster_ca.issue("host", &[]).flags("etcd"))).await.exits(0).says("again");
    serves(&lab, true).await;
}

#[tokio::test]
async fn a_recovery_from_a_fenced_member_leaves_the_fence_behind() {
    let mut lab = Lab::start(setup()).await;
    lab.cut_power(&["b", "c"]);
    recover_a(&mut lab).await;
    ["b", "c"].iter().for_each(|node| lab.spawn_member(node, &[]));
    serves(&lab, false).await;
    lab.cut_power(&["a", "c"]);
    lab.recover("b", &[]).await;
    assert!(lab.etcd("b").role_list().await.unwrap().roles().is_empty());

    // The first recovery comes back, and the person gives it up for the second.
    lab.settled_when("muster follows", |status| status.members.iter().map(|it| &it.id).eq([&lab.hex("b")])).await;
    lab.restart_member("a").await;
    let refused = lab.on_host("a", &["rejoin", "--yes"]).await.exits(4).says("each may have writes");
    let printed = refused.stderr.lines().find_map(|line| line.strip_prefix("$ kubectl muster ")).unwrap();
    lab.on_host_until("a", &printed.split(' ').chain(["--yes"]).collect::<Vec<_>>(), "promoting the learner").await;
    lab.rejoin("a", &printed.split(' ').chain(["--yes"]).map(str::to_owned).collect::<Vec<_>>()).await;
    assert_eq!(lab.roll().await, "a b");
}
