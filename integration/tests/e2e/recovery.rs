//! `recover` and `rejoin` to their ends, on real etcd, with a folder for each host.

use std::{fs, os::unix::fs::PermissionsExt};

use muster_lab::{snapshots::files, *};
use muster_proto::v1::Verdict;
use serde_json::{Value, json};

/// The etcd that these hosts' manifests name.
pub fn setup() -> Setup {
    Setup { etcd: "etcd-3.5", flags: vec!["--steady-delay=0s"], ..Setup::default() }
}

async fn revision(lab: &Lab, node: &str) -> i64 {
    let ask = async || Some(lab.etcd(node).get("any", None).await.ok()?.header()?.revision());
    eventually("etcd gives its revision", ask).await
}

async fn put_many(lab: &Lab, node: &str, prefix: &str) {
    for number in 0..50 {
        lab.etcd(node).put(format!("{prefix}/{number}"), "", None).await.unwrap();
    }
}

fn names(folder: std::path::PathBuf) -> Vec<String> {
    files(&folder).iter().map(|file| file.file_name().unwrap().to_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn writes_that_were_only_in_the_log_outlast_a_loss_of_power() {
    let mut lab = Lab::bare(setup()).await;
    lab.put("muster/v1/used", "").await;
    lab.api_server = None;
    // The moment before the next commit of its database now lasts for as long as the test needs.
    lab.member("a").terminate();
    lab.members.get_mut("a").unwrap().process.as_mut().unwrap().exit_code().await;
    lab.start_members(&["a"], &["--backend-batch-interval=1h"]).await;
    put_many(&lab, "a", "quick").await;
    let before = revision(&lab, "a").await;
    lab.cut_power(&["a", "b", "c"]);
    let has_last = |bytes: Vec<u8>| bytes.windows(8).any(|window| window == b"quick/49");
    assert!(!has_last(fs::read(lab.database("a")).unwrap()), "the database alone would do");

    // A copy with a bad record in the middle of its log is refused, and the way on is its database alone.
    let copy = lab.path("a copy");
    Output::of(process::tool("cp").arg("-r").arg(&lab.members["a"].data).arg(&copy)).await.ok();
    let log = files(&copy.join("member/wal")).into_iter().find(|file| file.extension().unwrap() == "wal").unwrap();
    let mut bytes = fs::read(&log).unwrap();
    let at = bytes.windows(8).position(|window| window == b"quick/10").unwrap();
    bytes[at] ^= 1;
    fs::write(log, bytes).unwrap();
    let refused = lab.on_host("a", &["recover", "--yes", &flag("snapshot", &copy)]).await.exits(4);
    refused.says("log is damaged").says(&format!("--snapshot '{}/member/snap/db'", copy.display()));

    lab.recover("a", &[]).await;
    assert_eq!(lab.keys("quick/").await.len(), 50);
    assert_eq!(lab.roll().await, "a");
    let lineage: Value = serde_json::from_str(&lab.value("muster/v1/lineage").await.unwrap()).unwrap();
    let down = json!({ lab.client_url("b"): "down", lab.client_url("c"): "down" });
    assert_eq!((&lineage["fromRevision"], &lineage["oldMembers"]), (&json!(before), &down));
    assert_eq!(lab.keys("muster/v1/lineage").await[0].mod_revision(), lineage["firstRevision"].as_i64().unwrap() + 1);
    // `kubeadm upgrade` copies whatever is in the data folder.
    assert_eq!(names(lab.members["a"].data.clone()), ["member"]);
    assert!(files(&lab.root("a").join("var/lib/muster/old-data"))[0].join("member/snap/db").is_file());
    assert_eq!(names(lab.root("a").join("etc/kubernetes/muster")), ["parked"]);
}

#[tokio::test]
async fn a_journal_never_stands_for_another_request_and_each_recovery_ends_beyond_the_last() {
    let mut lab = Lab::bare(setup()).await;
    lab.put("muster/v1/used", "").await;
    lab.serving("a").await;
    let snapshot = flag("snapshot", lab.snapshot("a").await);
    put_many(&lab, "a", "later").await;
    lab.cut_power(&["a", "b", "c"]);

    // The person gives up on a recovery from the member, and asks for the snapshot.
    lab.on_host_until("a", &["recover", "--yes"], "starting etcd").await;
    lab.on_host_until("a", &["recover", "--yes", &snapshot], "starting kube-apiserver").await;
    lab.serving("a").await;
    assert!(lab.keys("later/").await.is_empty());
    lab.on_host("a", &["recover", "--yes"]).await.exits(4).says("was cut short").says("recover --snapshot /");

    // They finish that one by hand, and much later they need it again.
    for parked in files(&lab.root("a").join("etc/kubernetes/muster/parked")) {
        fs::rename(&parked, lab.manifest("a", "").with_file_name(parked.file_name().unwrap())).unwrap();
    }
    put_many(&lab, "a", "since").await;
    let served = revision(&lab, "a").await;
    lab.recover("a", &[&snapshot]).await;
    assert!(lab.keys("since/").await.is_empty());
    assert!(revision(&lab, "a").await > served);
    assert_eq!(names(lab.root("a").join("var/lib/muster/old-data")).len(), 3);

    // That host is lost in turn. The next has never heard of its recoveries, and its watchers have.
    let served = revision(&lab, "a").await;
    lab.cut_power(&["a"]);
    lab.on_host_until("b", &["recover", "--yes"], "starting kube-apiserver").await;
    assert!(revision(&lab, "b").await > served);

    // Now there are two, and neither replaces the other.
    lab.restart_member("a").await;
    let named = format!("--etcd-endpoints={}", lab.client_url("b"));
    lab.on_host("c", &["rejoin", "--yes", &named]).await.exits(4).says("two clusters");
    lab.kill_member("b");
    lab.on_host("c", &["rejoin", "--yes", &named]).await.exits(4).says("is not a working member");
}

/// Moves a host's log to a folder of its own, and its settings to a file that etcd's own user must be able to read.
async fn with_own_log_folder_and_file(lab: &mut Lab, node: &str) -> std::path::PathBuf {
    lab.kill_member(node);
    let (root, member) = (lab.furnish(node, &["--config-file=/logs/etcd.yaml", "--name=ignored"]), &lab.members[node]);
    let settings = format!(
        "name: {}\ndata-dir: /var/lib/etcd\nwal-dir: /logs/wal\ninitial-advertise-peer-urls: {}\nadvertise-client-urls: {}\n",
        member.name,
        member.peer_url,
        lab.client_url(node)
    );
    let file = write(root.join("logs/etcd.yaml"), settings);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    fs::rename(member.data.join("member/wal"), root.join("logs/wal")).unwrap();
    lab.start_from_manifest(node);
    lab.serving(node).await;
    file
}

#[tokio::test]
async fn both_are_killed_at_each_step_on_hosts_with_a_log_folder_and_a_file_of_settings() {
    let mut lab = Lab::start(setup()).await;
    let file = with_own_log_folder_and_file(&mut lab, "b").await;
    with_own_log_folder_and_file(&mut lab, "a").await;
    put_many(&lab, "a", "kept").await;
    lab.cut_power(&["a", "b", "c"]);

    for step in ["finding etcdutl", "stopping the control plane", "restoring this host's member"] {
        lab.on_host_until("a", &["recover", "--yes"], step).await;
    }
    // No kill can be aimed between two renames, so this is what one would leave there.
    let (data, journal) = (lab.members["a"].data.clone(), lab.root("a").join("etc/kubernetes/muster/journal.json"));
    let stamp = "20260102T030405Z";
    write(
        journal,
        json!({"stamp": stamp, "others": [], "revision": null, "isEmpty": false, "isRestored": true}).to_string(),
    );
    fs::create_dir(data.join(format!("muster-{stamp}"))).unwrap();
    fs::rename(data.join("member"), data.join(format!("muster-{stamp}/member"))).unwrap();
    fs::rename(lab.root("a").join("logs/wal"), lab.root("a").join(format!("logs/wal.muster-{stamp}"))).unwrap();
    lab.on_host("a", &["recover", "--dry-run"]).await.exits(0).says("while it swapped the data");
    assert!(lab.on_host_until("a", &["recover", "--yes"], "moving the old data aside").await.contains("putting back"));
    lab.on_host_until("a", &["recover", "--yes"], "starting kube-apiserver").await;
    let rejoin = lab.recover("a", &[]).await;
    assert_eq!(lab.keys("kept/").await.len(), 50);
    assert_eq!(names(lab.root("a").join("logs")), ["etcd.yaml", "wal"]);

    let words: Vec<&str> = rejoin.iter().map(String::as_str).collect();
    lab.settled_when("muster follows", |status| status.members.len() == 1).await;
    for step in ["stopping the control plane", "adding a learner", "promoting the learner"] {
        lab.on_host_until("b", &words, step).await;
    }
    lab.rejoin("b", &rejoin).await;
    assert_eq!(lab.roll().await, "a b");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o644);
    assert!(files(&lab.root("b").join("var/lib/muster/old-data"))[0].join("member/wal").is_dir());
}

#[tokio::test]
async fn status_leads_to_rejoin_when_a_wiped_member_does_not_start() {
    let mut lab = Lab::start(setup()).await;
    lab.kill_member("c");
    fs::remove_dir_all(lab.members["c"].data.join("member")).unwrap();
    lab.seen_healthy("c", false).await;
    lab.direct("c", &[]).await.exits(1).says("kubectl muster rejoin");
    lab.direct("b", &[]).await.exits(3).says("kubectl muster rejoin");
    // Nothing on that host names another, but the API does.
    for node in ["a", "b"] {
        lab.node_when(node, "has its role", |it| kube::ResourceExt::labels(it).contains_key(CONTROL_PLANE)).await;
    }
    lab.on_host_until("c", &["rejoin", "--yes"], "removing member").await;
    lab.rejoin("c", &["rejoin".to_owned(), "--yes".to_owned()]).await;
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn a_rejoin_that_was_killed_as_a_voter_starts_its_api_with_no_coordinator() {
    let mut lab = Lab::start(setup()).await;
    lab.kill_member("c");
    lab.seen_healthy("c", false).await;
    lab.on_host_until("c", &["rejoin", "--yes"], "promoting the learner").await;
    lab.stop_coordinators().await;
    lab.follow_manifests("c").await;
    until("the learner is promoted", async || {
        let Some(learner) = lab.listed().await.into_iter().find(|member| member.is_learner()) else { return true };
        lab.etcd("a").member_promote(learner.id()).await.is_ok()
    })
    .await;
    lab.serving("c").await;
    lab.on_host("c", &["rejoin", "--dry-run"]).await.exits(0).says("This one finishes it");
    assert!(!lab.manifest("c", "kube-apiserver").exists());

    let printed = ["rejoin".to_owned(), "--yes".to_owned()];
    let mut run = Process::spawn(&mut lab.host_command("c", &["rejoin", "--yes"]), lab.path("resumed.log"));
    until("its API is started", async || lab.manifest("c", "kube-apiserver").exists()).await;
    assert!(run.is_running());
    drop(run);
    lab.start_coordinator("one").await;
    lab.seen_healthy("c", true).await;
    lab.rejoin("c", &printed).await;
    assert_eq!(lab.roll().await, "a b c");
}

#[tokio::test]
async fn the_steps_that_an_alarm_held_back_are_taken_once_it_is_disarmed() {
    use etcd_client::{AlarmAction, AlarmType};
    let mut lab = Lab::bare(setup()).await;
    lab.put("muster/v1/used", "").await;
    lab.etcd("a").alarm(AlarmAction::Activate, AlarmType::Nospace, None).await.unwrap();
    lab.cut_power(&["b", "c"]);
    lab.on_host("a", &["recover", "--yes"]).await.exits(3).says("NOSPACE").says("run `kubectl muster recover` again");
    lab.serving("a").await;
    lab.etcd("a").alarm(AlarmAction::Deactivate, AlarmType::Nospace, None).await.unwrap();
    lab.start_api("a").await;
    lab.on_host("a", &["recover", "--dry-run"]).await.exits(0).says("This one finishes it");
    assert_eq!(lab.value("muster/v1/lineage").await, None);
    lab.recover("a", &[]).await;
    assert!(lab.value("muster/v1/lineage").await.is_some());
    lab.on_host("a", &["recover", "--yes"]).await.exits(0).says("nothing to recover");
}
