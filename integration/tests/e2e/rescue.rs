//! What `recover` and `rejoin` refuse, and that they change nothing when they do.

use std::fs;

use muster_lab::{process::tool, snapshots::age_key, *};

/// Runs a command on a node's host, and demands that its files and its data are as they were.
async fn on(lab: &Lab, node: &str, words: &[&str]) -> Output {
    let mut command = lab.host_command(node, words);
    let list = async || {
        let mut find = tool("find");
        find.arg("-L").arg(lab.root(node)).args(["(", "-name", "member", "-o", "-name", "pki", ")", "-prune"]);
        Output::of(find.args(["-o", "-type", "f", "-print"])).await.ok()
    };
    let (before, output) = (list().await, Output::of(&mut command).await);
    assert_eq!(list().await, before);
    output
}

#[tokio::test]
async fn recover_refuses_beside_a_quorum_and_behind_a_survivor() {
    let mut lab = Lab::start(Setup { partitionable: true, ..Setup::default() }).await;
    let (backups, key) = (lab.path("backups/"), lab.path("age.key"));
    let saved = lab.save(&backups, &["--encrypt-to", &age_key(&key), "-o=json"]).await.exits(0).json();
    let (snapshot, identity) = (flag("snapshot", &backups), flag("identity", &key));
    lab.partition.isolate(&lab.members["c"]);
    lab.put("after", "").await;
    on(&lab, "c", &["recover", "--yes"]).await.exits(4).says("has quorum").says("kubectl muster rejoin");
    on(&lab, "a", &["recover", "--yes", &snapshot]).await.exits(4).says("has quorum");

    lab.api_server = None;
    lab.kill_member("a");
    let ahead = format!("as root on {}", lab.ip("b"));
    on(&lab, "c", &["recover", "--yes"]).await.exits(4).says("is further ahead").says(&ahead);
    on(&lab, "c", &["recover", "--yes", &snapshot]).await.exits(4).says("the snapshot is only at").says(&ahead);
    on(&lab, "b", &["recover", "--dry-run"]).await.exits(0).says("etcdutl from PATH").says("nothing was changed");
    on(&lab, "b", &["recover"]).await.exits(2).says("Have the kubelet stop").says("give --yes");
    on(&lab, "b", &["rejoin", "--yes"]).await.exits(5).says("Lost quorum");

    // Both may be working, for all that this host can tell.
    ["b", "c"].iter().for_each(|node| lab.member(node).pause());
    on(&lab, "a", &["recover", "--yes", &snapshot]).await.exits(4).says("may have quorum");

    lab.kill_member("b");
    lab.wipe_member("c").await;
    on(&lab, "c", &["recover", "--yes"]).await.exits(4).says("none of the cluster's data");
    on(&lab, "a", &["recover", "--dry-run", &snapshot, &identity]).await.exits(0).says("has lost its data");
    on(&lab, "a", &["recover", "--yes", &snapshot]).await.exits(2).says("give --identity").says("as it was");
    let file = saved["place"].as_str().unwrap();
    let mut bytes = fs::read(file).unwrap();
    bytes[100_000] ^= 1;
    fs::write(file, bytes).unwrap();
    on(&lab, "a", &["recover", "--yes", &snapshot, &identity])
        .await
        .exits(4)
        .says("cannot be restored")
        .says("as it was");
    // No disk has room for it.
    let huge = lab.path("huge.db");
    fs::File::create(&huge).unwrap().set_len(1 << 43).unwrap();
    on(&lab, "a", &["recover", "--yes", &flag("snapshot", huge)]).await.exits(4).says("make room");
}

#[tokio::test]
async fn recover_goes_by_what_is_inside_each_file() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.plant_a_victim().await;
    let folder = lab.path("backups/");
    lab.save(&folder, &[]).await.ok();
    let bare = folder.join("by-etcdctl");
    fs::rename(lab.snapshot("a").await, &bare).unwrap();
    lab.zero_a_page("c").await;
    lab.coordinators.clear();
    lab.api_server = None;

    // Neither its manifest nor the API names the others. Its database does, and so does the snapshot.
    lab.kill_member("a");
    let b_has_quorum = async || lab.etcd("b").get("any", None).await.is_ok();
    until("b and c have a leader", b_has_quorum).await;
    on(&lab, "a", &["recover", "--yes"]).await.exits(4).says("has quorum");
    fs::rename(lab.members["a"].data.join("member"), write(lab.path("copy/note"), "").with_file_name("member"))
        .unwrap();
    on(&lab, "a", &["recover", "--yes", &flag("snapshot", &bare)]).await.exits(4).says("has quorum");

    lab.kill_member("b");
    lab.kill_member("c");
    for mode in ["--dry-run", "--yes"] {
        on(&lab, "c", &["recover", mode]).await.exits(4).says("is damaged").says("give --snapshot");
    }
    on(&lab, "a", &["recover", "--yes", &flag("snapshot", &folder)]).await.exits(2).says("by-etcdctl").says("/etcd-");
    on(&lab, "a", &["recover", "--dry-run", &flag("snapshot", lab.path("copy"))]).await.exits(0).says("It has no hash");

    let manifest = lab.path("root-a/etc/kubernetes/manifests/etcd.yaml");
    write(&manifest, fs::read_to_string(&manifest).unwrap().replace("3.5.16", "3.3.0"));
    on(&lab, "a", &["recover", "--yes", &flag("snapshot", &bare)]).await.exits(4).says("the snapshot is from etcd 3.");
}

#[tokio::test]
async fn rejoin_refuses_a_healthy_member_and_what_the_coordinator_would_not_do() {
    let mut lab = Lab::start(Setup::default()).await;
    on(&lab, "c", &["rejoin", "--yes"]).await.exits(4).says("is healthy");
    lab.wipe_member("c").await;
    lab.seen_healthy("c", false).await;
    let plan = on(&lab, "c", &["rejoin", "--dry-run", "--etcd-endpoints", &lab.client_url("a"), "-o=json"]).await;
    assert!(plan.exits(0).json()["plan"][1].as_str().unwrap().contains(&lab.hex("c")));

    lab.stop_coordinators().await;
    lab.start_coordinator_with("one", &["--mode=observe"]).await;
    lab.status_when("it leads", |status| status.stale.is_empty()).await;
    on(&lab, "c", &["rejoin", "--yes", "--etcd-endpoints", &lab.client_url("a")]).await.exits(4).says("observe mode");
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn a_host_that_is_not_plain_kubeadm_is_told_what_to_do() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    on(&lab, "a", &["recover", "--yes", "--snapshot=/no/such.db"]).await.exits(1).says("/no");
    let root = lab.furnish("a", &["--force-new-cluster"]);
    on(&lab, "a", &["recover", "--yes"]).await.exits(4).says("--force-new-cluster");
    let manifest = lab.furnish("a", &[]).join("etc/kubernetes/manifests/etcd.yaml");
    fs::copy(&manifest, manifest.with_extension("yaml.bak")).unwrap();
    on(&lab, "a", &["rejoin", "--yes"]).await.exits(4).says("etcd.yaml.bak");
    fs::remove_file(manifest).unwrap();
    on(&lab, "a", &["recover", "--yes"]).await.exits(4).says("not a kubeadm");
    write(root.join("etc/etcd.env"), "");
    on(&lab, "a", &["recover", "--yes"]).await.exits(4).says("recover-control-plane.yml");
    for (program, unit) in [("rke2", "rke2-server"), ("k3s", "k3s")] {
        fs::create_dir_all(root.join(format!("var/lib/rancher/{program}/server"))).unwrap();
        on(&lab, "a", &["recover", "--yes"]).await.exits(4).says(&format!("{program} server --cluster-reset"));
        on(&lab, "a", &["rejoin", "--yes"]).await.exits(4).says(&format!("systemctl stop {unit}"));
    }
}

#[tokio::test]
async fn an_expired_certificate_is_not_taken_for_lost_data() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    lab.put("muster/v1/used", "").await;
    let mut params = pki::params("etcd-a");
    params.not_after = time::OffsetDateTime::now_utc() - time::Duration::days(1);
    // etcd reads the file again for each connection.
    lab.cluster_ca.save("etcd-a", lab.cluster_ca.sign(params, None, &[lab.ip("a")]));
    on(&lab, "a", &["recover", "--yes"]).await.exits(4).says("etcd-a.crt has expired").says("kubeadm certs renew");
    // The same where the manifest does not show which file it is.
    lab.furnish("a", &["--cert-file=/elsewhere.crt"]);
    on(&lab, "a", &["recover", "--yes"]).await.exits(4).says("may be sound").says("kubeadm certs renew");
    let status = lab.direct("a", &[]).await.exits(1).says("kubeadm certs renew");
    assert!(!status.stdout.contains("muster recover"));
}

#[tokio::test]
async fn recover_refuses_beside_a_member_that_has_restarted_and_cannot_say_how_far_it_is() {
    let mut lab = Lab::bare(Setup::default()).await;
    lab.put("muster/v1/used", "").await;
    lab.cut_power(&["a", "b", "c"]);
    lab.spawn_member("b", &[]);
    until("b has started", async || muster::get(lab.members["b"].peer_listen, "/version").await.is_some()).await;
    on(&lab, "a", &["recover", "--yes"])
        .await
        .exits(4)
        .says("do not say how far they are")
        .says(&lab.client_url("b"))
        .says("raft index");
    // The same where this host would guess the other's client port wrongly.
    lab.furnish("a", &[&format!("--advertise-client-urls=https://{}", lab.address("a", 1))]);
    on(&lab, "a", &["recover", "--yes"]).await.exits(4).says("takes connections");
    lab.direct("b", &[]).await.exits(1).says("waits for quorum").says("kubectl muster recover");
    on(&lab, "b", &["recover", "--dry-run"])
        .await
        .exits(0)
        .says("has restarted, and waits for quorum")
        .says("raft index");
}
