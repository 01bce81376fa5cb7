//! Saving snapshots to files, and what can go wrong with that.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use muster_lab::{
    process::tool,
    shown::finding,
    snapshots::{age_key, contents, files, in_script, offline, place},
    space::MIB,
    *,
};
use muster_proto::v1::Verdict;
use serde_json::{Value, json};

#[tokio::test]
async fn a_saved_snapshot_is_what_etcdutl_restores_and_only_a_backup_identity_gets_one() {
    for etcd in ["etcd-3.4", "etcd-fixed"] {
        let mut lab = Lab::start(Setup { etcd, built_in_ca: true, ..Setup::default() }).await;
        let (file, stocked) = (lab.path("one.db"), lab.stock(2 * MIB).await);
        let saved = lab.save(&file, &["-o=json"]).await.exits(0).json();
        let sha256 = Output::of(tool("sha256sum").arg(&file)).await.ok();
        let beside: Value = serde_json::from_slice(&fs::read(lab.path("one.db.json")).unwrap()).unwrap();
        assert_eq!((beside["sha256"].as_str(), &beside["revision"]), (sha256.split(' ').next(), &saved["revision"]));
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let status = lab.settled().await;
        assert_eq!(
            json!([status.cluster_id, status.members[0].version]),
            json!([beside["clusterId"], beside["etcdVersion"]])
        );
        assert_eq!(status.last_snapshot.unwrap().place, file.to_str().unwrap());
        assert!(lab.printed().await.contains("Last snapshot: "));
        lab.save(&file, &[]).await.exits(2).says("exists");

        let take = async |files: &pki::Files| lab.grpcurl("one", files, "", "muster.v1.Snapshots/TakeSnapshot").await;
        take(&lab.operator_files().await).await.says("needs a backup identity's certificate");
        let dir = lab.path("backup");
        lab.cli(&["credentials", "--backup", &flag("out", &dir)]).await.ok();
        let backup = pki::Files { ca: dir.join("ca.crt"), cert: dir.join("client.crt"), key: dir.join("client.key") };
        take(&backup).await.exits(0).says("sizeBytes");
        lab.grpcurl("one", &backup, r#"{"node":"c"}"#, "muster.v1.Cluster/RemoveMember")
            .await
            .says("needs an operator's");
        let foreign = r#"{"cluster_id":"1","snapshot":{"place":"x"}}"#;
        lab.grpcurl(&lab.standby().await, &backup, foreign, "muster.v1.Snapshots/RecordSnapshot")
            .await
            .says("OTHER_CLUSTER");

        lab.api_server = None;
        lab.coordinators.clear();
        lab.restore(&["a"], &file).await;
        lab.restart_member("a").await;
        lab.has_stock(stocked).await;
        offline(&["verify"], &file).await.exits(0).says("VERIFIED");
    }
}

#[tokio::test]
async fn pruning_spares_all_but_this_clusters_older_snapshots_and_verify_finds_any_damage() {
    let lab = Lab::start(Setup::voters(&["a"])).await;
    let (folder, key) = (lab.path("backups/"), lab.path("age.key"));
    let (recipient, identity) = (format!("--encrypt-to={}", age_key(&key)), flag("identity", &key));
    lab.save(lab.path("backups"), &["--keep=2"]).await.exits(2).says("end it with /");
    let secret = fs::read_to_string(&key).unwrap().lines().last().unwrap().to_owned();
    assert!(!lab.save(&folder, &["--encrypt-to", &secret]).await.exits(2).stderr.contains(&secret));
    let first = place(&lab.save(&folder, &["-o=json"]).await.exits(0).json());
    lab.save(folder.join("mine.db"), &[]).await.ok();
    let mut beside: Value = serde_json::from_slice(&fs::read(first.with_extension("db.json")).unwrap()).unwrap();
    let foreign = first.to_str().unwrap().replace(beside["clusterId"].as_str().unwrap(), "1");
    beside["clusterId"] = json!("1");
    fs::copy(&first, &foreign).unwrap();
    write(format!("{foreign}.json"), beside.to_string());
    let plain = place(&lab.save(&folder, &["--keep=2", "-o=json"]).await.exits(0).json());
    let sealed = lab.save(&folder, &["--keep=2", &recipient, "-o=json"]).await.exits(0).json();
    assert_eq!(sealed["pruned"], json!([first]));
    assert_eq!(offline(&["list", "-o=json"], &folder).await.json()["snapshots"].as_array().unwrap().len(), 4);
    assert_eq!(files(&folder).len(), 8);

    let sealed = place(&sealed);
    let has_keys = |file: &Path| fs::read(file).unwrap().windows(10).any(|bytes| bytes == b"/registry/");
    assert!(has_keys(&plain) && !has_keys(&sealed));
    offline(&["verify"], &folder).await.exits(2).says("give --identity");
    age_key(&lab.path("other.key"));
    offline(&["verify", &flag("identity", lab.path("other.key"))], &sealed).await.exits(2).says("another key");
    write(&key, format!("\u{feff}# saved on Windows\r\n {secret} \r\n"));
    offline(&["verify", &identity], &folder).await.exits(0).says(sealed.to_str().unwrap());
    for file in [plain, sealed] {
        let (whole, bare) = (fs::read(&file).unwrap(), lab.path("bare"));
        let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
        for damaged in
            [flipped(whole.len() / 2), flipped(whole.len() - 1), whole[..whole.len() - 32 - 4096].to_vec(), Vec::new()]
        {
            for path in [&file, &bare] {
                fs::write(path, &damaged).unwrap();
                offline(&["verify", &identity], path).await.exits(4).says("cannot be restored");
            }
        }
        offline(&["verify", &identity], &write(&bare, whole)).await.exits(0).says("Nothing beside it");
    }
    offline(&["list"], &folder).await.exits(0).says("damaged");
}

#[tokio::test]
async fn a_save_that_fails_leaves_the_older_snapshots_whole_and_nothing_else() {
    let mut lab = Lab::start(Setup { relayed: true, ..Setup::default() }).await;
    let folder = lab.path("backups/");
    lab.save(&folder, &[]).await.ok();
    let before = contents(&folder);
    lab.stock(64 * MIB).await;

    // A write then fails as it does on a full disk.
    let save = lab.save_command(&folder, &["--keep=1"]);
    let mut limited = in_script(&["sh"], r#"trap '' XFSZ; ulimit -f 2048; exec "$@""#, &save);
    Output::of(&mut limited).await.exits(1).says("nothing was saved").says("File too large");
    assert!(contents(&folder) == before);

    let midway = async |lab: &Lab, through: &str| {
        // No window is as large as the snapshot, so each takes many round trips.
        ["b", "c"].iter().for_each(|host| lab.paths.delay(host, std::time::Duration::from_millis(100)));
        let (spools, through) = (files(&folder), format!("--coordinator={}", lab.url(through)));
        let save = Process::spawn(&mut lab.save_command(&folder, &["--keep=1", &through]), lab.path("save.log"));
        let is_begun = |file: &PathBuf| !spools.contains(file) && file.metadata().is_ok_and(|file| file.len() > 0);
        until("the save has begun", async || files(&folder).iter().any(is_begun)).await;
        save.pause();
        save
    };
    drop(midway(&lab, "one").await);
    assert_eq!(offline(&["list", "-o=json"], &folder).await.json()["snapshots"].as_array().unwrap().len(), 1);

    let mut save = midway(&lab, "two").await;
    lab.coordinators.remove("two");
    save.resume();
    assert_eq!(save.exit_code().await, Some(1));
    save.logs("the stream was cut").await;
    assert!(contents(&folder) == before, "the killed save's spool is swept too");

    // A follower is the source.
    lab.make_etcd_leader("a").await;
    let mut save = midway(&lab, "one").await;
    lab.kill_member("b");
    lab.kill_member("c");
    save.resume();
    assert_eq!(save.exit_code().await, Some(1));
    save.logs("etcd broke the snapshot off").await;
    lab.status_when("quorum is lost", |status| status.verdict() == Verdict::NoQuorum).await;
    lab.save(&folder, &["--keep=1"]).await.exits(5).says("--direct");
    assert!(contents(&folder) == before);

    let saved = lab.directly("a", &["snapshot", "save", folder.to_str().unwrap(), "--keep=1", "-o=json"]).await;
    assert_eq!(saved.exits(0).says("may be behind").json()["pruned"], json!([]));
    offline(&["verify"], &folder).await.exits(0).says("may have been behind");
}

#[tokio::test]
async fn no_snapshot_comes_from_a_member_that_is_cut_off_or_wiped() {
    let mut lab = Lab::start(Setup { partitionable: true, ..Setup::voters(&["a", "b", "c", "d", "e"]) }).await;
    for node in ["b", "c"] {
        lab.seen_healthy(node, true).await;
    }
    lab.partition.isolate(&lab.members["b"]);
    lab.wipe_member("c").await;
    for round in 0..3 {
        let (mark, file) = (format!("written-in-round-{round}"), lab.path(format!("{round}.db")));
        lab.put(&mark, "").await;
        lab.save(&file, &[]).await.ok();
        assert!(fs::read(file).unwrap().windows(mark.len()).any(|bytes| bytes == mark.as_bytes()));
    }
    let sources = lab.logged("snapshot begun").join("\n");
    assert!(!sources.is_empty() && ["b", "c"].iter().all(|node| !sources.contains(&lab.hex(node))), "{sources}");
}

#[tokio::test]
async fn status_calls_for_a_person_when_a_snapshot_is_overdue_or_its_node_has_gone() {
    let mut lab = Lab::start(Setup::flags(&["--snapshot-max-age=1s"])).await;
    assert!(lab.finding("SnapshotOverdue", "").await.message.contains("has ever been saved"));
    lab.stop_coordinators().await;
    lab.start_coordinator_with("one", &["--snapshot-max-age=1h"]).await;
    lab.create_node("worker").await;
    lab.settled().await;
    lab.save(lab.path("backups/"), &["--on-node=worker"]).await.ok();
    lab.settled_when("all is well", |status| status.verdict() == Verdict::Healthy).await;
    assert!(lab.metric("one", "muster_last_snapshot_timestamp_seconds").await > Some(0.0));

    lab.start_coordinator_with("one", &["--snapshot-max-age=1h"]).await;
    lab.delete_node("worker").await;
    lab.finding("SnapshotStranded", "worker").await;
    assert_eq!(lab.metric("one", r#"muster_findings{kind="SnapshotStranded"}"#).await, Some(1.0));

    // Someone's own copy is shown, with its machine, and is no sign that the schedule works.
    lab.save(lab.path("laptop/"), &[]).await.ok();
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    lab.cli(&["status"]).await.exits(3).says("SnapshotStranded").says(&format!(".db on {host} (a one-off"));
    lab.save(lab.path("backups/"), &["--keep=8"]).await.ok();
    lab.settled_when("it is mended", |status| finding(status, "SnapshotStranded").is_none()).await;
}
