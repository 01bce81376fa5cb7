//! Snapshots in a real S3 server.

use std::{fs, process::Command};

use muster_lab::{
    bucket::{BUCKET, Bucket, User},
    process::built,
    snapshots::{age_key, files},
    space::MIB,
    *,
};
use serde_json::json;

#[tokio::test]
async fn a_bucket_gets_whole_snapshots_and_loses_none_to_a_refused_upload() {
    let lab = Lab::start(Setup::voters(&["a"])).await;
    let (bucket, spools) = (Bucket::start(lab.ip("s3"), &lab.path("s3")).await, lab.path("spools"));
    fs::create_dir(&spools).unwrap();
    let (place, key) = (format!("s3://{BUCKET}/a lab/"), lab.path("age.key"));
    let run = async |command: &mut Command, user| {
        Output::of(command.envs(bucket.variables(user)).env("TMPDIR", &spools)).await
    };
    let offline = async |words: &[&str]| run(built("kubectl-muster").arg("snapshot").args(words), User::Reader).await;
    let save = async |flags: &[&str], user| run(&mut lab.save_command(&place, flags), user).await;
    // More than two parts.
    lab.stock(20 * MIB).await;

    save(&[], User::Writer).await.exits(2).says("--encrypt-to").says("--no-encrypt");
    save(&["--no-encrypt", "--encrypt-to", &age_key(&key)], User::Writer).await.exits(2).says("only one");
    assert_eq!(offline(&["list", &place, "-o=json"]).await.json()["snapshots"], json!([]));

    let first = save(&["--no-encrypt", "-o=json"], User::Writer).await.exits(0).json();
    let path = first["place"].as_str().unwrap().strip_prefix(&format!("s3://{BUCKET}")).unwrap().replace(' ', "%20");
    bucket.curl(&["-o", lab.path("fetched.db").to_str().unwrap()], &path).await.ok();
    let fetched = offline(&["verify", lab.path("fetched.db").to_str().unwrap(), "-o=json"]).await.exits(0).json();
    assert_eq!(fetched["sha256"], first["sha256"]);

    let refused =
        save(&["--no-encrypt", "--keep=1"], User::Reader).await.exits(1).says("nothing was saved").says("AccessDenied");
    assert!(!refused.stderr.contains("readers-secret"));
    run(&mut lab.save_command("s3://no-such-bucket/x", &["--no-encrypt"]), User::Reader)
        .await
        .exits(1)
        .says("s3://no-such-bucket/x");
    assert_eq!(offline(&["verify", &place, "-o=json"]).await.exits(0).json()["place"], first["place"]);
    assert_eq!(lab.settled().await.last_snapshot.unwrap().place, first["place"]);

    let second = save(&["--keep=1", "--encrypt-to", &age_key(&key), "-o=json"], User::Writer).await.exits(0).json();
    assert_eq!(second["pruned"], json!([first["place"]]));
    bucket.curl(&[], &path).await.exits(22);
    assert!(files(&spools).is_empty());

    let mut listed = built("kubectl-muster");
    // As a Secret that was made from files has them.
    listed.envs(bucket.variables(User::Reader).map(|(name, value)| (name, value + "\r\n")));
    let listed = Output::of(listed.args(["snapshot", "list", &place, "-o=json"])).await.exits(0).json();
    assert_eq!(
        listed["snapshots"].as_array().unwrap().iter().map(|one| &one["place"]).collect::<Vec<_>>(),
        [&second["place"]]
    );
    offline(&["verify", second["place"].as_str().unwrap(), &flag("identity", &key)]).await.exits(0).says("VERIFIED");
}
