//! The chart, for every profile. The kubeadm suite runs it for real.

use muster_lab::{
    process::{built, tool},
    *,
};
use serde_json::{Value, json};

const PROFILES: [&str; 5] = ["kubeadm", "kubespray", "k3s", "rke2", "generic"];

async fn template(values: &str) -> Output {
    api::render_chart(&["--set", values]).await
}

/// For applying again and again, which a hook's Job does not allow.
async fn without_hooks(values: &str) -> String {
    api::render_chart(&["--no-hooks", "--set", values]).await.ok()
}

fn pods(rendered: &str) -> Vec<Value> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(rendered).unwrap();
    objects.iter().map(|object| object["spec"]["template"]["spec"].clone()).filter(Value::is_object).collect()
}

fn assert_confined(pod: &Value) {
    let confined =
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    assert_eq!(pod["containers"][0]["securityContext"], confined);
    assert_eq!(pod["securityContext"]["seccompProfile"]["type"], "RuntimeDefault");
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[tokio::test]
async fn every_profile_renders_the_same_each_time_with_no_privilege_to_spare() {
    for profile in PROFILES {
        let values = format!("profile={profile},monitoring.podMonitor=true,monitoring.alerts=true");
        let rendered = template(&values).await.ok();
        assert_eq!(rendered, template(&values).await.ok());
        assert_eq!(rendered.contains("--mode=observe"), ["k3s", "rke2"].contains(&profile));
        assert!(rendered.contains("kind: PodMonitor") && rendered.contains("alert: MusterEtcdNoQuorum"));
        assert_eq!(pods(&rendered).len(), 4);
        for pod in pods(&rendered) {
            let container = &pod["containers"][0];
            assert_confined(&pod);
            let mut mounts = list(&container["volumeMounts"]).iter();
            assert!(mounts.all(|mount| mount["readOnly"] == true || mount["name"] == "snapshots"));
            for host in list(&pod["volumes"]).iter().map(|volume| &volume["hostPath"]).filter(|host| host.is_object()) {
                let folder = format!("{}/", host["path"].as_str().unwrap());
                let secrets = [
                    "/etc/kubernetes/pki/",
                    "/etc/ssl/etcd/ssl/",
                    "/var/lib/rancher/k3s/server/tls/",
                    "/var/lib/rancher/rke2/server/tls/",
                ];
                assert!(
                    secrets.iter().all(|secret| !secret.starts_with(&folder)
                        && (!folder.starts_with(secret) || host["type"] == "File")),
                    "{host}"
                );
            }
        }
    }
    let objects: Vec<Value> = serde_saphyr::from_multiple(&template("profile=kubeadm").await.ok()).unwrap();
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_confined(&of_kind("PodTemplate")["template"]["spec"]);
    let chosen = pods(&template("seLinuxType=spc_t").await.ok());
    assert_eq!(chosen.iter().filter(|pod| pod["securityContext"]["seLinuxOptions"]["type"] == "spc_t").count(), 3);
    template("image.tag=0.2.0@sha256:0123").await.says(r#"app.kubernetes.io/version: "0.2.0""#);
    for mistake in [
        "profile=k8s",
        "mode=dry-run",
        "polcy.minVoters=2",
        "policy.liveMemberDelay=2",
        "etcd.hostFiles.ca=/ca.crt",
        "snapshots.schedule=6h",
    ] {
        template(mistake).await.exits(1).says("schema");
    }
}

#[tokio::test]
async fn the_programs_accept_every_profiles_arguments() {
    for profile in PROFILES {
        let rendered = template(&format!("profile={profile}")).await.ok();
        for pod in pods(&rendered).iter().take(3) {
            let container = &pod["containers"][0];
            let args = list(&container["args"]).iter().map(|arg| {
                let variables = ["MUSTER_SERVICE_HOST", "POD_IP", "HOST_IP", "POD_NAME", "NODE_NAME"];
                variables
                    .iter()
                    .fold(arg.as_str().unwrap().to_owned(), |arg, name| arg.replace(&format!("$({name})"), "127.0.0.1"))
            });
            let (mut program, code) = match container["name"].as_str().unwrap() {
                "recorder" => (built("kubectl-muster"), 2),
                name => (built(&format!("muster-{name}")), 1),
            };
            // This is the first thing that each tries after it has parsed its flags.
            let said = Output::of(program.env("NODE_NAME", "a").args(args)).await.exits(code);
            assert!(!said.says("/var/run/secrets/muster/").stderr.contains("--help"));
        }
    }
}

#[tokio::test]
async fn the_api_takes_every_profile_and_the_deny_policy_spares_those_that_asked() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    // The last is the one that stays.
    for profile in PROFILES.into_iter().rev() {
        let manifests = repository().join("deploy/manifests").join(profile);
        lab.kubectl(&["apply", "-k", manifests.to_str().unwrap()]).await.ok();
        let recommended = format!("{}-recommended", manifests.display());
        lab.kubectl(&["apply", "--dry-run=server", "-k", &recommended]).await.is_quiet();
    }

    let delete = async |node: &str| lab.kubectl(&["delete", "node", node, "--dry-run=server", "--wait=false"]).await;
    for (node, ready, metadata) in [
        ("ready", "True", json!({"finalizers": [FINALIZER]})),
        ("dead", "Unknown", json!({"finalizers": [FINALIZER]})),
        ("asked", "True", json!({"finalizers": [FINALIZER], "annotations": {REMOVE: "TRUE"}})),
        ("kept", "True", json!({"finalizers": [FINALIZER], "annotations": {KEEP: "true"}})),
        ("worker", "True", json!({})),
    ] {
        lab.create_node(node).await;
        lab.edit(node, metadata).await;
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
        lab.nodes().patch_status(node, &Default::default(), &kube::api::Patch::Merge(status)).await.unwrap();
    }
    until("it warns", async || delete("ready").await.exits(0).stderr.contains("This is only a warning")).await;
    delete("asked").await.says("This is only a warning");
    let others_go_quietly = async || {
        for node in ["dead", "kept", "worker"] {
            delete(node).await.is_quiet();
        }
    };
    others_go_quietly().await;
    let denying = write(lab.path("deny.yaml"), without_hooks("admission=deny,policy.removeAnnotation=true").await);
    lab.kubectl(&["apply", "-f", denying.to_str().unwrap()]).await.ok();
    until("it refuses", async || delete("ready").await.stderr.contains("First run: kubectl muster remove ready")).await;
    others_go_quietly().await;
    delete("asked").await.ok();

    // k3s would remove the member that muster was told to keep.
    write(&denying, without_hooks("admission=deny,profile=k3s").await);
    lab.kubectl(&["apply", "-f", denying.to_str().unwrap()]).await.ok();
    until("it is refused", async || delete("kept").await.stderr.contains("kubectl muster check kept")).await;
    delete("asked").await.ok();
}

#[tokio::test]
async fn the_api_takes_the_recorder_for_each_kind_of_place_and_only_it_may_be_the_backup_identity() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    let bucket = "bucket.url=s3://b/p,snapshots.bucket.secretName=s,snapshots";
    for (place, kind, volume, has_pki) in [
        ("keep=3", "daemonset", "hostPath", false),
        ("claimName=c", "deployment", "persistentVolumeClaim", false),
        (&format!("{bucket}.noEncrypt=true"), "daemonset", "hostPath", false),
        (&format!("{bucket}.encryptTo={{age1x}}"), "daemonset", "hostPath", true),
    ] {
        let rendered = without_hooks(&format!("snapshots.enabled=true,snapshots.{place}")).await;
        assert!(rendered.contains("--snapshot-max-age=13h"));
        assert_eq!(rendered.contains("--copy-to=s3://b/p"), place.starts_with("bucket"));
        lab.kubectl(&["apply", "-f", write(lab.path("recorder.yaml"), rendered).to_str().unwrap()]).await.ok();
        let recorder = lab.kubectl(&["-n", NAMESPACE, "get", kind, "muster-recorder", "-o=json"]).await.json();
        let volumes = list(&recorder["spec"]["template"]["spec"]["volumes"]);
        assert!(volumes.iter().any(|it| it["name"] == "snapshots" && it[volume].is_object()), "{recorder}");
        assert_eq!(volumes.iter().any(|it| it["hostPath"]["path"] == "/etc/kubernetes"), has_pki, "{place}");
    }
    template("snapshots.enabled=true,snapshots.claimName=c,snapshots.bucket.url=s3://b")
        .await
        .exits(1)
        .says("only one");
    template("snapshots.bucket.url=s3://b,snapshots.noEncrypt=true,snapshots.encryptTo={age1x}")
        .await
        .exits(1)
        .says("only one");
    for (account, may) in [("snapshot", true), ("coordinator", false), ("agent", false), ("operator", false)] {
        let who = format!("--as=system:serviceaccount:{NAMESPACE}:muster-{account}");
        let ask =
            ["-n", NAMESPACE, "auth", "can-i", "create", "serviceaccounts/muster-backup", "--subresource=token", &who];
        assert_eq!(lab.kubectl(&ask).await.code == 0, may, "{account}");
    }
}

#[tokio::test]
async fn the_default_switches_everything_on_and_any_value_wins_over_it() {
    let switches = [
        ("replicas: 3", "coordinator.replicas=0"),
        ("--manage-learners=true", "policy.manageLearners=false"),
        ("--defragment=true", "policy.defragment=false"),
        ("name: muster-guard", "drainGuard.enabled=false"),
        ("name: muster-recorder", "snapshots.enabled=false"),
        ("--keep=8", "snapshots.keep=2"),
        ("--master-label=false", "policy.masterLabel=true"),
        ("--backup-max-lag=2m", "snapshots.maxLag=5m"),
        ("--keep-daily=0", "snapshots.keepDaily=7"),
    ];
    let (basic, recommended) = (template("preset=basic").await.ok(), template("preset=recommended").await.ok());
    assert_eq!(recommended, api::render_chart(&[]).await.ok());
    for safe in ["--hold-live-members=true", "--dead-member-delay=5m", "--remove-annotation=false"] {
        assert!(basic.contains(safe) && recommended.contains(safe), "{safe}");
    }
    for (shown, value) in switches {
        let overridden = template(value).await.ok();
        assert_eq!([&basic, &recommended, &overridden].map(|it| it.contains(shown)), [false, true, false], "{shown}");
    }
    assert_eq!(template("readAnyOwner=true").await.ok().matches("DAC_OVERRIDE").count(), 3);
}

#[tokio::test]
async fn it_can_be_a_subchart_with_a_condition() {
    let parent = scratch();
    let dependency = "dependencies: [{name: muster, version: '*', condition: muster.enabled}]";
    write(parent.path().join("Chart.yaml"), format!("apiVersion: v2\nname: parent\nversion: 1.0.0\n{dependency}"));
    write(parent.path().join("values.yaml"), "global: {a: b}\nmuster: {preset: basic}");
    std::fs::create_dir(parent.path().join("charts")).unwrap();
    Output::of(tool("cp").arg("-r").arg(repository().join("deploy/chart")).arg(parent.path().join("charts")))
        .await
        .ok();
    for is_enabled in [true, false] {
        let mut helm = tool("helm");
        helm.args(["template", "--kube-version=1.30.0", &format!("--set=muster.enabled={is_enabled}")]);
        assert_eq!(Output::of(helm.arg(parent.path())).await.ok().contains("replicas: 2"), is_enabled);
    }
}

#[tokio::test]
async fn the_api_adds_nothing_to_a_policy_and_cluster_api_need_not_evict_a_deployment() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    let rendered = without_hooks("profile=kubeadm,admission=deny,snapshots.claimName=backup").await;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let of_kind = |start: &'static str| {
        objects.iter().filter(move |it| it["kind"].as_str().is_some_and(|it| it.starts_with(start)))
    };
    assert_eq!([of_kind("ValidatingAdmissionPolicy").count(), of_kind("Deployment").count()], [2, 2]);
    for policy in of_kind("ValidatingAdmissionPolicy") {
        let file = flag("filename", write(lab.path("policy.json"), policy.to_string()));
        assert_eq!(lab.kubectl(&["create", &file, "--dry-run=server", "-o=json"]).await.json()["spec"], policy["spec"]);
    }
    for deployment in of_kind("Deployment") {
        assert_eq!(deployment["spec"]["template"]["metadata"]["labels"]["cluster.x-k8s.io/drain"], "skip");
    }
}
