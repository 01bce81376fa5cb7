//! Snapshots in a real S3 server.

use std::{fs, os::unix::fs::symlink, process::Command};

use http::{Method, StatusCode, request::Parts};
use muster_lab::{
    bucket::{BUCKET, Bucket, User},
    gateway::{Gateway, Treatment},
    process::{built, which},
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
    the_profile_files_are_read(&lab, &bucket, &place).await;
}

async fn the_profile_files_are_read(lab: &Lab, bucket: &Bucket, place: &str) {
    let variables = std::collections::BTreeMap::from(bucket.variables(User::Reader));
    let [id, secret, url] =
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"].map(|name| &variables[name]);
    let printed = write(
        lab.path("keys as.json"),
        json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": secret}).to_string(),
    );
    let config = format!(
        "\u{feff}# As Notepad saves it.\r\n[default]\r\nendpoint_url = {url}\r\n\r\n\
         [profile program]\r\nservices = own\r\ncredential_process = cat \"{}\"\r\n\
         [services own]\r\nsts =\r\n  endpoint_url = http://127.0.0.1:1\r\ns3 =\r\n  endpoint_url = {url}\r\n\
         [profile role]\r\nendpoint_url={url}\r\nrole_arn = arn:aws:iam::1:role/x\r\n\
         [profile wrong]\r\nendpoint_url={url}\r\naws_access_key_id = no\r\naws_secret_access_key = hush\r\naws_session_token = x\r\n",
        printed.display()
    );
    write(lab.path("home/.aws/config"), config);
    write(
        lab.path("home/.aws/credentials"),
        format!("[default]\naws_access_key_id={id}\naws_secret_access_key = {secret} \n"),
    );
    symlink(which("cat"), lab.path("home/cat")).unwrap();
    let list = async |more: &[(&str, &str)]| {
        let mut list = built("kubectl-muster");
        // With no keys it would ask for the machine's own role, and that must not leave loopback.
        list.env("AWS_METADATA_ENDPOINT", "http://127.0.0.1:1")
            .env("HOME", lab.path("home"))
            .env("PATH", lab.path("home"));
        Output::of(list.envs(more.iter().copied()).args(["snapshot", "list", place])).await
    };
    list(&[]).await.exits(0).says(".db.age");
    list(&[("AWS_PROFILE", "program")]).await.exits(0).says(".db.age");
    list(&[("AWS_PROFILE", "role")]).await.exits(1).says("`aws`").says("install it");
    list(&[("AWS_PROFILE", "typo")]).await.exits(1).says("no such profile");
    assert!(!list(&[("AWS_PROFILE", "wrong")]).await.exits(1).stderr.contains("hush"));
    list(&[("AWS_PROFILE", "wrong"), ("AWS_ACCESS_KEY_ID", id), ("AWS_SECRET_ACCESS_KEY", secret)]).await.exits(0);
}

fn asks(request: &Parts, parameter: &str) -> bool {
    request.uri.query().is_some_and(|query| query.split('&').any(|one| one.starts_with(parameter)))
}

fn refuse_if(is_refused: bool, status: StatusCode) -> Treatment {
    if is_refused { Treatment::Refuse(status) } else { Treatment::Pass }
}

#[tokio::test]
async fn narrow_keys_and_fussy_providers_get_their_snapshot_and_a_true_account() {
    let lab = Lab::start(Setup::voters(&["a"])).await;
    let bucket = Bucket::start(lab.ip("s3"), &lab.path("s3")).await;
    let place = format!("s3://{BUCKET}/lab");
    let command = |gateway: &Gateway, flags: &[&str]| {
        let mut command = lab.save_command(&place, &[&["--no-encrypt", "--keep=1", "-o=json"], flags].concat());
        command.envs(bucket.variables(User::Writer)).env("AWS_ENDPOINT_URL", &gateway.endpoint);
        command
    };
    let save = async |treat: fn(&Parts) -> Treatment| {
        lab.put("moved", "").await;
        Output::of(&mut command(&Gateway::start(bucket.address, treat).await, &[])).await.exits(0)
    };

    let may_only_put =
        save(|it| refuse_if(matches!(it.method, Method::GET | Method::HEAD), StatusCode::FORBIDDEN)).await;
    let may_not_get = save(|it| refuse_if(it.method.is_safe() && !asks(it, "list-type"), StatusCode::FORBIDDEN)).await;
    let unchecked = [may_only_put, may_not_get].map(|saved| saved.says("not checked, so none was pruned").json());
    let may_not_delete = save(|it| refuse_if(it.method == Method::DELETE, StatusCode::FORBIDDEN)).await;
    let unpruned = may_not_delete.says("it is saved, but the pruning failed").json();
    let has_no_bulk_delete = save(|it| refuse_if(asks(it, "delete"), StatusCode::NOT_IMPLEMENTED)).await.json();
    assert_eq!(has_no_bulk_delete["pruned"], json!([unpruned["place"], unchecked[1]["place"], unchecked[0]["place"]]));
    let has_object_lock = save(|it| {
        refuse_if(
            it.method == Method::PUT && !it.headers.contains_key("x-amz-checksum-sha256"),
            StatusCode::BAD_REQUEST,
        )
    });
    assert_eq!(has_object_lock.await.json()["pruned"], json!([has_no_bulk_delete["place"]]));

    let forgetful =
        Gateway::start(bucket.address, |it| refuse_if(it.method == Method::HEAD, StatusCode::NOT_FOUND)).await;
    lab.put("moved", "").await;
    Output::of(&mut command(&forgetful, &[])).await.exits(1).says("no such object");

    let stalling =
        Gateway::start(bucket.address, |it| if asks(it, "partNumber") { Treatment::Stall } else { Treatment::Pass })
            .await;
    let count = |start: &str| stalling.seen.lock().iter().filter(|request| request.starts_with(start)).count();
    let mut interrupted = Process::spawn(&mut command(&stalling, &[]), lab.path("save.log"));
    until("the upload has begun", async || count("PUT") == 1).await;
    interrupted.terminate();
    assert_eq!(interrupted.exit_code().await, Some(1));
    Output::of(&mut command(&stalling, &["--timeout=10s"])).await.exits(6);
    assert_eq!((count("PUT"), count("DELETE")), (2, 2));
    assert!(!bucket.curl(&[], "?uploads=").await.ok().contains("<UploadId>"));
}

#[tokio::test]
async fn a_setting_that_cannot_go_into_a_request_is_refused_by_its_name() {
    for (name, value) in [
        ("AWS_ENDPOINT_URL", "127.0.0.1:1"),
        ("AWS_ENDPOINT_URL", "localhost:1"),
        ("AWS_ENDPOINT_URL", "http://[::1"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1 # hush"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:99999"),
        ("AWS_REGION", "eu\u{2011}west\u{2011}1"),
        ("AWS_ACCESS_KEY_ID", "hush\u{e9}"),
        ("AWS_SESSION_TOKEN", "hush\nhush"),
    ] {
        let mut list = built("kubectl-muster");
        list.args(["snapshot", "list", "s3://bucket"]).envs([
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "hush"),
            (name, value),
        ]);
        let refusal = Output::of(&mut list).await.exits(1).says(&format!("{name}, or "));
        assert!(!refusal.stderr.contains("hush"), "{}", refusal.stderr);
    }
}
