//! A snapshot is judged by its contents, wherever it comes from.

use std::{fs, io::Write};

use muster_lab::{
    process::tool,
    snapshots::{age_key, contents, offline, place},
    *,
};
use serde_json::json;
use zip::{ZipWriter, write::SimpleFileOptions};

#[tokio::test]
async fn a_member_with_a_bad_page_is_passed_over_and_costs_no_good_snapshot() {
    let lab = Lab::start(Setup::default()).await;
    let (folder, key) = (lab.path("backups/"), lab.path("age.key"));
    let (recipient, identity) = (format!("--encrypt-to={}", age_key(&key)), flag("identity", &key));
    let direct = ["snapshot", "save", folder.to_str().unwrap(), "--keep=1"];
    lab.plant_a_victim().await;
    for follower in ["b", "c"] {
        lab.zero_a_page(follower).await;
    }
    // etcd's own hash is right all the same.
    offline(&["verify"], &lab.snapshot("b").await).await.exits(4).says("is zeroed");

    // Followers are tried first.
    lab.make_etcd_leader("a").await;
    for saved in [lab.directly("a", &direct).await, lab.save(&folder, &["--keep=1", &recipient]).await] {
        let damaged = |node: &str| format!("member {} is damaged", lab.hex(node));
        saved.exits(0).says(&damaged("b")).says(&damaged("c"));
    }
    offline(&["verify", &identity], &folder).await.exits(0);

    lab.zero_a_page("a").await;
    let before = contents(&folder);
    for refused in [lab.directly("a", &direct).await, lab.save(&folder, &["--keep=1", &recipient]).await] {
        refused.exits(4).says("no member gave a sound snapshot").says("nothing was deleted");
    }
    assert!(contents(&folder) == before);
}

#[tokio::test]
async fn under_corrupt_a_direct_save_is_of_the_hosts_own_member_unless_that_is_the_one_named() {
    let lab = Lab::bare(Setup::default()).await;
    lab.raise_corrupt("c").await;
    let save = async |on: &str| {
        let knows = async || lab.direct(on, &[]).await.stdout.contains("CORRUPT");
        until("the member has the alarm", knows).await;
        lab.directly(on, &["snapshot", "save", lab.path(format!("{on}.db")).to_str().unwrap()]).await.exits(0)
    };
    for node in ["a", "b"] {
        save(node).await.says(&format!("from member {}", lab.hex(node)));
    }
    assert!(!save("c").await.says("from member").stderr.contains(&lab.hex("c")));
}

#[tokio::test]
async fn what_other_tools_keep_is_read() {
    for etcd in ["etcd-3.4", "etcd-fixed"] {
        let mut lab = Lab::bare(Setup { etcd, ..Setup::voters(&["a"]) }).await;
        lab.api_server = None;
        lab.stock(2 * space::MIB).await;
        let plain = lab.snapshot("a").await;
        let revision = async |path: &std::path::Path, has_hash: bool| {
            let verified = offline(&["verify", "-o=json"], path).await.exits(0).json();
            assert_eq!(verified["hasHash"], has_hash);
            verified["revision"].clone()
        };
        let expected = Output::of(tool("etcdutl-3.5").args(["snapshot", "status", "-w=json"]).arg(&plain)).await.json();
        assert_eq!(revision(&plain, true).await, expected["revision"]);

        let (gzip, zipped) = (lab.path("other.db.gz"), lab.path("other.zip"));
        fs::copy(&plain, lab.path("other.db")).unwrap();
        Output::of(tool("gzip").arg(lab.path("other.db"))).await.ok();
        let mut zip = ZipWriter::new(fs::File::create(&zipped).unwrap());
        zip.start_file("snapshot", SimpleFileOptions::default()).unwrap();
        zip.write_all(&fs::read(&plain).unwrap()).unwrap();
        zip.finish().unwrap();
        for compressed in [gzip, zipped] {
            assert_eq!(revision(&compressed, true).await, expected["revision"]);
            let bytes = fs::read(&compressed).unwrap();
            offline(&["verify"], &write(&compressed, &bytes[..bytes.len() / 2]))
                .await
                .exits(4)
                .says("cannot be restored");
        }

        // A restore leaves a database with an empty record that raises its revision.
        let restored = lab.path("restored");
        let mut restore = tool("etcdutl-3.5");
        restore.args(["snapshot", "restore", "--bump-revision=1000", "--mark-compacted"]).arg(&plain);
        Output::of(restore.arg(flag("data-dir", &restored))).await.ok();
        assert_eq!(revision(&restored, false).await, expected["revision"].as_i64().unwrap() + 1000);
        offline(&["verify"], &lab.members["a"].data).await.exits(2).says("an etcd has it open");
        lab.kill_member("a");
        offline(&["verify"], &lab.members["a"].data).await.exits(0).says("It has no hash");
    }
}

#[tokio::test]
async fn a_save_replaces_no_other_file_and_a_secret_key_is_never_echoed() {
    let lab = Lab::start(Setup::voters(&["a"])).await;
    let unrelated = write(lab.path("prod.json"), json!({"mine": true}).to_string());
    lab.save(lab.path("prod"), &[]).await.exits(2).says("prod.json exists");
    assert_eq!(fs::read_to_string(unrelated).unwrap(), r#"{"mine":true}"#);

    let recipient = age_key(&lab.path("age.key"));
    let saved = place(&lab.save(lab.path("backups/"), &["--encrypt-to", &recipient, "-o=json"]).await.exits(0).json());
    let secret = fs::read_to_string(lab.path("age.key")).unwrap().lines().last().unwrap().to_owned();
    let mistakes = [
        offline(&["verify", "--identity", &secret], &saved).await.says("the key itself"),
        offline(&["verify", &secret], &saved).await,
        offline(&["verify"], secret.as_ref()).await,
    ];
    for said in mistakes.map(|mistake| mistake.exits(2).stderr) {
        assert!(!said.contains(&secret[20..30]), "{said}");
    }
}
