//! `snapshot record` into a folder, and what `export`, `list`, `verify` and status make of that.

use std::{fs, path::Path, time::Duration};

use etcd_client::{CompactionOptions, DeleteOptions, Txn, TxnOp};
use muster_common::clock::unix_millis;
use muster_lab::{
    recording::{everything, export_command, listed, log_files},
    snapshots::{files, in_script, offline},
    space::MIB,
    *,
};
use muster_proto::v1::Verdict;

/// One member, and nothing that writes to it.
async fn quiet(setup: Setup) -> Lab {
    // A kube-apiserver that lists itself leaves a key on a lease, and etcd would delete that 15 s later.
    let mut lab = Lab::bare(Setup { voters: vec!["a"], own_slices: true, ..setup }).await;
    lab.api_server = None;
    lab
}

async fn stop(mut recorder: Process) {
    recorder.terminate();
    assert_eq!(recorder.exit_code().await, Some(0));
}

/// Returns the revision.
async fn put(lab: &Lab, value: &str) -> i64 {
    lab.put("key", value).await;
    lab.revision().await
}

/// The revision that an export ends at.
async fn exported(lab: &Lab, source: &Path, at: &[&str]) -> i64 {
    lab.export(source, &[at, &["-o=json"]].concat()).await.exits(0).json()["revision"].as_i64().unwrap()
}

fn rfc_3339(millis: u64) -> String {
    humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + Duration::from_millis(millis)).to_string()
}

/// Waits until the log is known to be complete up to now, and returns that time.
async fn recorded_now(folder: &Path) -> u64 {
    let now = unix_millis();
    let has_passed = async || {
        let end =
            listed(folder).await["spans"][0]["toTime"].as_str().map(|time| humantime::parse_rfc3339(time).unwrap());
        end > humantime::parse_rfc3339(&rfc_3339(now)).ok()
    };
    until("the log has passed that time", has_passed).await;
    now
}

#[tokio::test]
async fn a_time_means_the_revision_of_that_moment_and_one_that_is_not_known_is_refused() {
    let (lab, began) = (quiet(Setup::default()).await, unix_millis());
    let folder = lab.path("backup");
    let recorder = lab.record("a", &folder, &[]);
    lab.recorded(&folder).await;
    let first = put(&lab, "first").await;
    lab.recorded(&folder).await;
    let between = unix_millis();
    let second = put(&lab, "second").await;
    recorded_now(&folder).await;

    assert_eq!(exported(&lab, &folder, &[]).await, second);
    assert_eq!(exported(&lab, &folder, &["--at", &rfc_3339(between)]).await, first);
    // With no zone it is the machine's own, and muster says what it took that for.
    let in_tokyo = rfc_3339(between + 9 * 3_600_000).replace('T', " ").replace('Z', "");
    let mut export = export_command(&folder, &lab.path("exported.db"), &["--at", &in_tokyo]);
    Output::of(export.env("TZ", "JST-9"))
        .await
        .exits(0)
        .says(&rfc_3339(between)[..19])
        .says(&format!("revision {first} "));
    assert_eq!(lab.open_export().await.client.get("key", None).await.unwrap().kvs()[0].value(), b"first");
    for (at, nearest) in
        [(rfc_3339(began - 1000), first - 1), ("1h".to_owned(), first - 1), ((second + 1).to_string(), second)]
    {
        lab.export(&folder, &["--at", &at])
            .await
            .exits(4)
            .says("was not recorded")
            .says(&format!("revision {nearest} at"));
    }
    assert!(!lab.path("exported.db").exists());

    // It gets the changes that it has missed, and cannot know when they were made.
    stop(recorder).await;
    let third = put(&lab, "third").await;
    let unseen = unix_millis();
    until("it has been down for a while", async || unix_millis() > unseen + 3000).await;
    let _recorder = lab.record("a", &folder, &[]);
    recorded_now(&folder).await;
    let refusal = lab.export(&folder, &["--at", &rfc_3339(unseen)]).await.exits(4).says("not running then");
    let nearest: Vec<&str> =
        refusal.stderr.split([' ', '\n']).filter(|word| word.starts_with("20") && word.contains('T')).skip(2).collect();
    for (time, revision) in [(nearest[0], second), (nearest[1], third)] {
        assert_eq!(exported(&lab, &folder, &["--at", time.trim_end_matches('.')]).await, revision);
    }
    assert_eq!(listed(&folder).await["snapshots"].as_array().unwrap().len(), 1, "a restart takes no new base");
}

#[tokio::test]
async fn a_transaction_larger_than_a_message_or_a_frame_is_all_in_or_all_out() {
    let lab = quiet(Setup::default()).await;
    let folder = lab.path("backup");
    let _recorder = lab.record("a", &folder, &[]);
    lab.recorded(&folder).await;
    for batch in 0..12 {
        let puts: Vec<TxnOp> =
            (0..100).map(|at| TxnOp::put(format!("wide/{batch}/{at}/{}", "w".repeat(4000)), "", None)).collect();
        lab.etcd("a").txn(Txn::new().and_then(puts)).await.unwrap();
    }
    lab.etcd("a").delete("wide/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
    let revision = lab.recorded(&folder).await;
    for (at, expected) in [(revision - 1, 1200), (revision, 0)] {
        lab.export(&folder, &[&format!("--at={at}")]).await.ok();
        let (found, rows) = everything(&lab.open_export().await.client).await.unwrap();
        assert_eq!((found, rows.iter().filter(|row| row.0.starts_with(b"wide/")).count()), (at, expected));
    }
    // The file ends in a deletion, and stock tools must still see its revision.
    let status =
        Output::of(process::tool("etcdutl-3.5").args(["snapshot", "status", "-w=json"]).arg(lab.path("exported.db")))
            .await;
    assert_eq!(status.json()["revision"], revision);
}

#[tokio::test]
async fn a_torn_end_is_ignored_and_damage_is_refused_with_the_file_and_the_last_good_moment() {
    let lab = quiet(Setup::default()).await;
    let (folder, mut revisions) = (lab.path("backup"), Vec::new());
    for value in ["one", "two", "three"] {
        let recorder = lab.record("a", &folder, &[]);
        lab.recorded(&folder).await;
        revisions.push(put(&lab, value).await);
        lab.recorded(&folder).await;
        if value != "three" {
            stop(recorder).await;
        }
    }
    let [_, middle, last] = <[_; 3]>::try_from(log_files(&folder)).unwrap();
    fs::write(&last, [fs::read(&last).unwrap(), b"MLFc and then the power went".to_vec(), vec![0; 4096]].concat())
        .unwrap();
    assert_eq!(exported(&lab, &folder, &[]).await, revisions[2]);

    let (whole, name) = (fs::read(&middle).unwrap(), middle.file_name().unwrap().to_str().unwrap());
    let flipped = [&whole[..20], &[!whole[20]], &whole[21..]].concat();
    let last_good = format!("--at {}", revisions[0]);
    for damaged in [flipped, whole[..30].to_vec(), fs::read(&last).unwrap()] {
        fs::write(&middle, damaged).unwrap();
        lab.export(&folder, &[]).await.exits(4).says(name).says(&last_good);
        offline(&["verify"], &folder).await.exits(4).says(name);
        assert_eq!(exported(&lab, &folder, &last_good.split(' ').collect::<Vec<_>>()).await, revisions[0]);
    }
    fs::remove_file(&middle).unwrap();
    lab.export(&folder, &[]).await.exits(4).says("is missing").says(&last_good);
    offline(&["verify"], &folder).await.exits(4).says("is missing");

    // The recorder cuts the torn end off, and mends the gap with a new base.
    let _recorder = lab.record("a", &folder, &[]);
    let latest = put(&lab, "four").await;
    lab.recorded(&folder).await;
    assert_eq!(exported(&lab, &folder, &[]).await, latest);
}

#[tokio::test]
async fn a_compaction_or_a_restore_while_it_was_down_begins_a_new_span_and_is_never_bridged() {
    let mut lab = quiet(Setup { etcd: "etcd-3.4", ..Setup::default() }).await;
    let folder = lab.path("backup");
    let spans = async || listed(&folder).await["spans"].as_array().map_or(0, Vec::len);
    let recorder = lab.record("a", &folder, &[]);
    let before = lab.recorded(&folder).await;
    stop(recorder).await;
    let missed = put(&lab, "missed").await;
    let after = put(&lab, "compacted").await;
    lab.etcd("a").compact(after, Some(CompactionOptions::new().with_physical())).await.unwrap();
    let recorder = lab.record("a", &folder, &[]);
    lab.recorded(&folder).await;
    assert_eq!(spans().await, 2);
    let refusal = lab.export(&folder, &[&format!("--at={missed}")]).await.exits(4);
    refusal.says(&format!("are revision {before} at")).says(&format!("and revision {after} at"));

    // The restored cluster has the same ID, and gets to the same revision with another value.
    let snapshot = lab.snapshot("a").await;
    let twice = put(&lab, "undone").await;
    lab.recorded(&folder).await;
    stop(recorder).await;
    lab.restore(&["a"], &snapshot).await;
    lab.restart_member("a").await;
    assert_eq!(put(&lab, "redone").await, twice);
    lab.put("other", "").await;
    let recorder = lab.record("a", &folder, &[]);
    until("it has a third span", async || spans().await == 3).await;
    assert!(recorder.log().contains("as after a restore"), "{}", recorder.log());
    lab.export(&folder, &[]).await.ok();
    assert_eq!(lab.open_export().await.client.get("key", None).await.unwrap().kvs()[0].value(), b"redone");
}

#[tokio::test]
async fn status_shows_the_copies_and_their_proof_and_says_when_they_are_wrong_or_behind() {
    let lab = Lab::start(Setup::flags(&["--backup-max-lag=10s", "--snapshot-max-age=1h"])).await;
    let (folder, mine) = (lab.path("backup"), "value-that-the-disk-will-change");
    lab.put("key", mine).await;
    let recorder = lab.record_and_report("b", &folder, &["--schedule=@every 2s", "--keep=2"]);
    let is_proven = |status: &muster_proto::v1::Status| status.backups.iter().any(|copy| copy.proven_at.is_some());
    let status =
        lab.settled_when("it is proven", |status| is_proven(status) && status.verdict() == Verdict::Healthy).await;
    assert_eq!((status.backups[0].machine.as_str(), status.last_snapshot.unwrap().node.as_str()), ("b", "b"));
    lab.cli(&["status"]).await.exits(0).says(&format!("Backup in {} on b: ", folder.display())).says("behind, proven");
    assert!(lab.metric(&lab.leader().await, "muster_backup_proven_timestamp_seconds").await > Some(0.0));
    recorder.logs("pruned a base").await;
    stop(recorder).await;
    let bases = listed(&folder).await["snapshots"].as_array().unwrap().clone();
    assert!((2..=3).contains(&bases.len()), "{bases:?}");
    assert!(lab.finding("BackupBehind", "").await.message.contains(&folder.display().to_string()));
    lab.cli(&["status"]).await.exits(3).says("more than 10s behind");

    // etcd keeps no checksum of a value, so only the proof can see this.
    let newest = snapshots::place(&bases[0]);
    let mut bytes = fs::read(&newest).unwrap();
    while let Some(at) = bytes.windows(mine.len()).position(|window| window == mine.as_bytes()) {
        bytes[at] = b'V';
    }
    fs::write(&newest, bytes).unwrap();
    // That is due once, at once.
    let second = (unix_millis() / 1000 - 1) % 60;
    let recorder = lab.record_and_report("b", &folder, &[&format!("--schedule={second} * * * * *"), "--keep=1"]);
    lab.settled_when("it fails", |status| status.findings.iter().any(|it| it.message.contains("failed its proof")))
        .await;
    assert!(recorder.log().contains("Keys that differ: 1, such as key"), "{}", recorder.log());
    assert_eq!(
        listed(&folder).await["snapshots"].as_array().unwrap().len(),
        bases.len() + 1,
        "nothing is pruned for it"
    );

    let refusal = lab.export(&folder, &[]).await.exits(4).says("failed its proof").stderr;
    let words: Vec<&str> = refusal.split_whitespace().collect();
    let [.., base, _, _, flag, at] = words[..] else { unreachable!() };
    lab.export(base.trim_end_matches(','), &[flag, at]).await.ok();
}

#[tokio::test]
async fn pruning_takes_the_log_with_its_base_and_verify_finds_a_base_that_the_log_does_not_lead_to() {
    let lab = quiet(Setup::default()).await;
    let (folder, mut revisions) = (lab.path("backup"), Vec::new());
    for round in 1..=4 {
        // A restart closes a log file, and finds a base due.
        let last = listed(&folder).await["snapshots"][0]["place"].clone();
        let recorder = lab.record("a", &folder, &["--schedule=@every 3s", "--keep=2"]);
        until("it has a new base", async || listed(&folder).await["snapshots"][0]["place"] != last).await;
        revisions.push(put(&lab, &format!("value-number-{round}")).await);
        lab.recorded(&folder).await;
        stop(recorder).await;
    }
    let listed = listed(&folder).await;
    let [newer, older] = <[_; 2]>::try_from(listed["snapshots"].as_array().unwrap().clone()).unwrap();
    assert_eq!(listed["spans"][0]["fromRevision"], older["revision"]);
    assert!(log_files(&folder).len() <= 3, "{:?}", log_files(&folder));
    assert_eq!(exported(&lab, &folder, &["--at", &older["revision"].to_string()]).await, older["revision"]);
    lab.export(&folder, &[&format!("--at={}", revisions[0])]).await.exits(4);
    offline(&["verify"], &folder).await.exits(0).says("next base: 1");

    // A sound snapshot of the same revision and other data, as a member that has diverged would give.
    let other = quiet(Setup::default()).await;
    let wanted = newer["revision"].as_i64().unwrap().max(other.revision().await);
    while other.revision().await < wanted {
        other.put("key", "other").await;
    }
    let bytes = fs::read(other.snapshot("a").await).unwrap();
    let (place, mut sidecar) = (snapshots::place(&newer), newer.clone());
    fs::write(&place, &bytes).unwrap();
    let sha256 = Output::of(process::tool("sha256sum").arg(&place)).await.ok();
    (sidecar["sha256"], sidecar["sizeBytes"]) = (sha256[..64].into(), bytes.len().into());
    fs::write(place.with_added_extension("json"), sidecar.to_string()).unwrap();
    offline(&["verify"], &folder).await.exits(4).says("is not proven");
}

#[tokio::test]
async fn it_gives_up_its_oldest_data_and_then_stops_before_the_disk_runs_short() {
    const FOR_ETCD: u64 = 256 * MIB;
    let lab = quiet(Setup::default()).await;
    lab.stock(8 * MIB).await;
    let (disk, size) = (lab.path("disk"), fs::metadata(lab.snapshot("a").await).unwrap().len());
    fs::create_dir(&disk).unwrap();
    // There is room for three bases, beside what etcd and the recorder's own margin need.
    let script = format!(
        r#"mount -t tmpfs -o size={} tmpfs {} && exec "$@""#,
        FOR_ETCD + 32 * MIB + size * 9 / 2,
        disk.display()
    );
    let command = lab.record_command("a", &disk, &["--schedule=@every 1s", "--keep=100"]);
    let mut command = in_script(&["unshare", "--map-root-user", "--mount", "sh"], &script, &command);
    let recorder = Process::spawn(&mut command, lab.path("recorder.log"));
    let inside =
        Path::new(&format!("/proc/{}/root", recorder.pid().as_raw_pid())).join(disk.strip_prefix("/").unwrap());
    let bases = || files(&inside).into_iter().filter(|file| file.extension().is_some_and(|end| end == "db")).count();
    let free = || rustix::fs::statvfs(&inside).map(|disk| disk.f_bavail * disk.f_frsize).unwrap();
    until("it has made room twice", async || recorder.log().matches("have been deleted").count() >= 2).await;
    assert!((2..=3).contains(&bases()) && free() > FOR_ETCD + size);

    // Something else takes the room.
    fs::write(inside.join("intruder"), vec![0; (32 * MIB + 4 * size) as usize]).unwrap();
    until("only the newest base is left", async || bases() == 1).await;
    until("it has stopped", async || log_files(&inside).iter().all(|file| !file.to_str().unwrap().contains("open")))
        .await;
    offline(&["verify"], &inside).await.exits(0);
    put(&lab, "while it had stopped").await;
    fs::remove_file(inside.join("intruder")).unwrap();
    lab.recorded(&inside).await;
}

#[tokio::test]
async fn a_base_gives_way_to_a_defragmentation_that_waits_for_it() {
    let lab = quiet(Setup { relayed: true, ..Setup::default() }).await;
    lab.stock(96 * MIB).await;
    // Over this path the base takes most of a minute.
    lab.paths.delay("a", Duration::from_millis(600));
    let folder = lab.path("backup");
    let _recorder = lab.record("a", &folder, &[]);
    let largest = || files(&folder).iter().flat_map(fs::metadata).map(|file| file.len()).max().unwrap_or(0);
    until("the base is under way", async || largest() > MIB).await;
    lab.etcd("a").defragment().await.unwrap();
    assert!(largest() < 64 * MIB, "the member had to wait for the whole base");
    lab.paths.heal("a");
    lab.recorded(&folder).await;
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_its_remedy() {
    let lab = quiet(Setup::default()).await;
    let folder = lab.path("backup");
    for (place, flags, remedy) in [
        (Path::new("s3://b/p"), &[][..], "--copy-to"),
        (&folder, &["--copy-to=s3://b/p"], "age-keygen"),
        (&folder, &["--copy-to=elsewhere", "--no-encrypt"], "s3://BUCKET/PREFIX"),
        (&folder, &["--schedule=6h"], "@every 6h"),
        (&folder, &["--encrypt-to=age1x"], "age public key"),
    ] {
        Output::of(&mut lab.record_command("a", place, flags)).await.exits(2).says(remedy);
    }
    assert!(!folder.exists());
    let _first = lab.record("a", &folder, &[]);
    lab.recorded(&folder).await;
    Output::of(&mut lab.record_command("a", &folder, &[])).await.exits(1).says("another recorder");

    lab.export(&folder, &["--at=yesterday"]).await.exits(2).says("10m");
    lab.export(lab.path("etcd/"), &["--at=5"]).await.exits(2).says("there is none");
    let mine = write(lab.path("mine.db"), "mine");
    Output::of(process::built("kubectl-muster").args(["snapshot", "export"]).arg(&folder).arg(&mine))
        .await
        .exits(2)
        .says("exists");
    assert_eq!(fs::read(mine).unwrap(), b"mine");
}
