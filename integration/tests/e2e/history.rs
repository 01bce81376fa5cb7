//! `history` and `top`, on one member with a recorder.

use muster_lab::{
    bucket::{BUCKET, Bucket, User},
    objects::{widget, widgets},
    process::{built, tool},
    shown::printed_command,
    snapshots::age_key,
    space::MIB,
    *,
};
use serde_json::{Value, json};

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[tokio::test]
async fn an_objects_versions_are_listed_across_a_gap_and_types_are_typed_as_in_kubectl() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    lab.run("create secret generic till --from-literal=code=opensesame --field-manager=first").await;
    lab.apply(&widgets("v1")).await;
    let recorder = lab.start_recording().await;
    lab.run("annotate secret till hint=opensesame --field-manager=second").await;
    lab.apply(&widget("default", "w")).await;
    lab.run("delete widget w").await;
    lab.recorded(&lab.backup_folder()).await;
    drop(recorder);
    lab.put("litter", "").await;
    lab.compact().await;
    let _recorder = lab.start_recording().await;
    let since = lab.revision().await.to_string();
    lab.run("label secret till a=b --field-manager=third").await;
    lab.run("delete secret till").await;

    let shown = lab.look_back(&["history", "secret/till", "-o=json"]).await.exits(0);
    let (history, versions) = (shown.json(), &shown.json()["versions"]);
    assert_eq!(column(versions, "manager"), json!(["first", "second", "third", ""]));
    assert_eq!(column(versions, "change"), json!(["created", "updated", "updated", "deleted"]));
    assert!(versions[0]["time"].is_null() && versions[1]["time"].is_string());
    assert_eq!(history["backup"]["gaps"].as_array().unwrap().len(), 1);
    let text = lab.look_back(&["history", "Secrets", "till", "-o=wide"]).await.ok();
    assert!(
        text.trim_end().lines().last().unwrap().contains("kubectl muster undelete secret/till -n default --from /"),
        "{text}"
    );
    assert!(
        ["opensesame", "b3BlbnNlc2FtZQ"].iter().all(|secret| !text.contains(secret) && !shown.stdout.contains(secret))
    );
    let recent = lab.look_back(&["history", "secret/till", "--since", &since, "-o=json"]).await.json();
    assert_eq!(column(&recent["versions"], "manager"), json!(["third", ""]));

    for name in ["wg/w", "Widget/w", "widgets.example.com/w", "widgets.v1.example.com/w"] {
        let versions = &lab.look_back(&["history", name, "-o=json"]).await.exits(0).json()["versions"];
        assert_eq!(column(versions, "change"), json!(["created", "deleted"]), "{name}");
    }
    lab.look_back(&["history", "gadget/w"]).await.exits(2).says("no type called gadget");
    lab.look_back(&["history", "wg/w", "-n=kube-system"]).await.exits(2).says("Give -n default");
    // It had gone before the newest base.
    lab.undelete(&["wg/w", "--yes"]).await.exits(0).says("Put back 1 object.");
    lab.run("get widget w").await;

    lab.apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "beat"}})).await;
    lab.run("delete lease beat").await;
    let deleted = lab.look_back(&["history", "--deleted", "-o=json"]).await.json();
    assert_eq!(column(&deleted["deletions"], "name"), json!(["w", "till"]));
    assert_eq!(column(&deleted["deletions"], "state"), json!(["undeleted", "gone"]));
    lab.look_back(&["history", "leases", "--deleted"]).await.says("lease/beat");
    assert!(!lab.look_back(&["history"]).await.says("secret/till").stdout.contains("lease/"));
}

#[tokio::test]
async fn names_and_managers_stay_text_and_the_printed_command_works_when_pasted() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    let _recorder = lab.start_recording().await;
    let name = "-x $(touch pwned) 'a\"; `id` \u{1b}[2J\n\u{202e}é ";
    let roles: kube::Api<k8s_openapi::api::rbac::v1::Role> = kube::Api::namespaced(lab.kube(), "kube-node-lease");
    let role = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
    let uid = roles.create(&Default::default(), &role).await.unwrap().metadata.uid;
    roles.delete_collection(&Default::default(), &Default::default()).await.unwrap();
    // The API refuses such a manager, but whoever can write to etcd is not held to that.
    let managed = json!({"metadata": {"uid": "1", "managedFields": [{"manager": "evil\u{1b}]0;x\u{7}\n$ rm"}]}});
    lab.put("/registry/example.com/things/default/t", &managed.to_string()).await;

    let mut outputs = Vec::new();
    for args in [
        &["history"][..],
        &["history", "things/t"],
        &["top", "-o=wide"],
        &["top", "-o=json"],
        &["history", "--deleted"],
    ] {
        outputs.push(lab.look_back(args).await.exits(0));
    }
    let command = printed_command(outputs.last().unwrap(), "kubectl muster undelete").unwrap();
    let own = built("kubectl-muster");
    let path = format!(
        "{}:{}",
        std::path::Path::new(own.get_program()).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let tls = lab.cluster_ca.issue("direct", &[]).flags("etcd").join(" ");
    let line = format!("{command} --yes --direct --etcd-endpoints={} {tls}", lab.client_url("a"));
    outputs.push(Output::of(tool("sh").args(["-c", &line]).env("PATH", path).current_dir(lab.path(""))).await.exits(0));

    assert_eq!(roles.list(&Default::default()).await.unwrap().items[0].metadata.uid, uid);
    assert!(!lab.path("pwned").exists());
    assert!(outputs[1].stdout.contains("evil") && outputs[2].stdout.contains("evil"));
    for Output { stdout, stderr, .. } in &outputs {
        assert!(
            !format!("{stdout}{stderr}").contains(['\u{1b}', '\u{7}', '\u{202e}']) && !stdout.contains("\n$ rm"),
            "{stdout}"
        );
    }
    // With no kubeconfig, the Event went straight into etcd, where the API can read it and it will expire.
    assert!(
        lab.run("get events -A --field-selector=reason=Undelete,involvedObject.kind=Role")
            .await
            .contains("is undeleting role/")
    );
    assert!(lab.keys("/registry/events/kube-node-lease/").await[0].lease() != 0);
}

#[tokio::test]
async fn top_shows_what_fills_a_full_etcd_and_undelete_does_not_fill_one() {
    let lab = Lab::start(Setup::voters(&["a"]).with_small_quota()).await;
    let _recorder = lab.start_recording().await;
    let large = write(lab.path("large"), "x".repeat(MIB as usize - 1000));
    lab.run("create namespace hoard").await;
    for name in ["one", "two", "three", "four"] {
        lab.run(&format!("create configmap {name} -n hoard --field-manager=hoarder {}", flag("from-file", &large)))
            .await;
    }
    lab.run("delete configmap four -n hoard").await;
    for count in 0..5 {
        lab.run(&format!("label namespace kube-public count={count} --overwrite --field-manager=fidget")).await;
    }
    let stocked = lab.stock(u64::MAX).await;

    let top = lab.look_back(&["top", "-o=json"]).await.exits(0).json();
    let share =
        |by: &str, name: &str| top[by].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone();
    assert_eq!(top["types"][0]["name"], "stock/*");
    // etcd may keep the write that it refused.
    assert!((stocked..=stocked + 1).contains(&share("types", "stock/*")["keys"].as_u64().unwrap()));
    assert_eq!(share("types", "configmaps")["keys"], lab.keys("/registry/configmaps/").await.len());
    for share in [share("namespaces", "hoard"), share("writers", "hoarder")] {
        assert_eq!((share["keys"].as_u64(), share["bytes"].as_u64().unwrap().div_ceil(MIB)), (Some(3), 3), "{share}");
    }
    assert_eq!(share("writers", "fidget")["writes"], 5);
    assert!(share("writers", "fidget")["writesPerMinute"].as_f64() > Some(0.0));
    lab.look_back(&["top", "-n=hoard"])
        .await
        .exits(0)
        .says("the namespace hoard had 3 live keys")
        .says("hoarder 3 3.0 MiB");

    lab.undelete(&["cm/four", "-n=hoard", "--yes"]).await.exits(3).says("NOSPACE");
    // The file outgrows its data, so the first recovery may find room.
    let stopped = eventually("a recovery finds no room", async || {
        lab.stock(u64::MAX).await;
        Some(lab.cli(&["defrag", "--yes"]).await).filter(|recovery| recovery.has_said("live data fills the quota"))
    });
    let stopped = stopped.await.says("kubectl muster top");
    assert_ne!(stopped.code, 0);
}

#[tokio::test]
async fn an_encrypted_bucket_and_a_bare_snapshot_are_sources_and_another_clusters_backup_is_not() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    let bucket = Bucket::start(lab.ip("s3"), &lab.path("s3")).await;
    let (place, key) = (format!("s3://{BUCKET}/lab"), lab.path("age.key"));
    lab.run("create configmap early").await;
    let snapshot = flag("from", lab.snapshot("a").await);
    let mut record =
        lab.record_command("a", &lab.backup_folder(), &["--copy-to", &place, "--encrypt-to", &age_key(&key)]);
    let _recorder = Process::spawn(record.envs(bucket.variables(User::Writer)), lab.path("recorder-a.log"));
    lab.recorded(&lab.backup_folder()).await;
    lab.run("create configmap late").await;
    lab.run("delete configmap early late").await;

    let from_bucket = async |args: &[&str]| {
        Output::of(built("kubectl-muster").args(args).args(["--from", &place]).envs(bucket.variables(User::Reader)))
            .await
    };
    let identity = flag("identity", &key);
    let is_listed = async || from_bucket(&["history", "--deleted", &identity]).await.stdout.contains("configmap/late");
    until("the bucket has the deletion", is_listed).await;
    from_bucket(&["top"]).await.exits(2).says("give --identity");
    from_bucket(&["top", &identity]).await.exits(0).says("configmaps");
    let [ca, cert, private] = lab.cluster_ca.issue("direct", &[]).flags("etcd");
    let endpoints = format!("--etcd-endpoints={}", lab.client_url("a"));
    from_bucket(&["undelete", "cm/late", "-y", "--direct", &identity, &endpoints, &ca, &cert, &private]).await.exits(0);
    lab.directly("a", &["undelete", "cm/early", "-y", &snapshot]).await.exits(0).says("at the end of the backup");
    lab.run("get configmap early late").await;

    // Two clusters can have one etcd ID, and then only this UID tells them apart.
    lab.run("delete configmap early").await;
    lab.put("/registry/namespaces/kube-system", "k8s\0\x12\x09\x0a\x07\x2a\x05other").await;
    lab.directly("a", &["undelete", "cm/early", "-y", &snapshot]).await.exits(4).says("not known to be this cluster's");
    assert!(lab.value("/registry/configmaps/default/early").await.is_none());
}
