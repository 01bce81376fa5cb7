//! Each upgrade step in the changelog does what it says.

use std::collections::BTreeSet;

use muster_lab::{
    Build::{Current, Released},
    bucket::{BUCKET, Bucket, User},
    process::tool,
    snapshots::{age_key, files},
    *,
};
use muster_proto::v1::Verdict;
use serde_json::Value;

use crate::{
    assert_nothing_has_gone,
    changelog::{entries, step},
};

const LIVE: &str = "Deleting a live member's Node waits for approval";
const DEAD: &str = "A member counts as dead after 5 minutes";
const ANNOTATION: &str = "The `remove` annotation is ignored";
const PRESET: &str = "The chart's default preset is `recommended`";
const ENCRYPTION: &str = "Saving to a bucket needs encryption";
const PAGES: &str = "Snapshots are read page by page, and leave more room";
const ONE_OFF: &str = "A one-off snapshot does not silence the alert";
const VOTERS: &str = "Three voters are expected once there have been three";
const UPKEEP: &str = "The coordinator spreads its replicas";
const RECORDER: &str = "A continuous backup replaces the CronJob";
const REUSE: &str = "`helm upgrade --reuse-values` no longer fills in missing values";
const OLD_DATA: &str = "`recover` keeps more, and leaves the old data elsewhere";
const FENCE: &str = "Old members that come back after a recovery are fenced";
const PROFILE: &str = "Buckets read the AWS profile";
const TROUBLE: &str = "Status names trouble that has yet to stop etcd";
const ROLLBACK: &str = "Rolling back is not supported";

#[test]
fn every_entry_has_a_test() {
    let tested = BTreeSet::from([
        LIVE, DEAD, ANNOTATION, PRESET, ENCRYPTION, PAGES, ONE_OFF, VOTERS, UPKEEP, REUSE, OLD_DATA, FENCE, PROFILE,
        ROLLBACK, RECORDER, TROUBLE,
    ]);
    assert_eq!(entries().keys().map(String::as_str).collect::<BTreeSet<_>>(), tested);
}

fn filled(words: Vec<String>, blank: &str, value: &str) -> Vec<String> {
    words.iter().map(|word| word.replace(blank, value)).collect()
}

async fn restart_with(lab: &mut Lab, flag: &[String]) {
    lab.stop_coordinators().await;
    lab.start_coordinator_with("one", &[&flag[0]]).await;
    lab.settled().await;
}

async fn remove_as_told(lab: &Lab, heading: &str, node: &str) {
    let command = filled(step(heading, "kubectl muster remove"), "NODE", node);
    lab.cli(&command[2..].iter().map(String::as_str).collect::<Vec<_>>()).await.ok();
    assert!(!lab.has_member(lab.members[node].id).await);
}

async fn five_voters() -> Lab {
    Lab::start(Setup::voters(&["a", "b", "c", "d", "e"]).with_defaults().without_etcds_own_check()).await
}

#[tokio::test]
async fn a_live_member_goes_by_the_command_or_by_the_old_flag() {
    let mut lab = five_voters().await;
    lab.cli(&["check", "e"]).await.exits(4).says("MemberAlive");
    remove_as_told(&lab, LIVE, "e").await;
    lab.kubectl(&["delete", "node", "e", "--timeout=1m"]).await.ok();

    restart_with(&mut lab, &step(LIVE, "--hold")).await;
    lab.cli(&["check", "d"]).await.ok();
    lab.delete_node("d").await;
    lab.roll_becomes("a b c").await;
}

#[tokio::test]
async fn a_dead_member_goes_at_once_by_the_command_or_by_the_old_flag() {
    let mut lab = five_voters().await;
    for node in ["d", "e"] {
        lab.kill_node(node);
        lab.delete_node(node).await;
    }
    remove_as_told(&lab, DEAD, "e").await;
    assert_eq!(lab.roll().await, "a b c d");
    restart_with(&mut lab, &step(DEAD, "--dead")).await;
    lab.roll_becomes("a b c").await;
}

#[tokio::test]
async fn an_annotated_member_goes_by_the_command_or_by_the_old_flag() {
    let mut lab = five_voters().await;
    for node in ["d", "e"] {
        lab.annotate(node, REMOVE, "true").await;
        lab.finding("AnnotationIgnored", node).await;
    }
    remove_as_told(&lab, ANNOTATION, "e").await;
    restart_with(&mut lab, &step(ANNOTATION, "--remove-annotation")).await;
    lab.roll_becomes("a b c").await;
}

#[tokio::test]
async fn a_cluster_that_was_shrunk_on_purpose_is_healthy_once_it_is_told() {
    let mut lab = Lab::start(Setup::default().with_defaults().without_etcds_own_check()).await;
    for node in ["c", "b"] {
        until("it has gone", async || lab.cli(&["remove", node, "--yes"]).await.code == 0).await;
    }
    assert!(!lab.finding("TooFewVoters", "").await.note);
    restart_with(&mut lab, &step(VOTERS, "--expected-voters")).await;
    lab.settled_when("it is healthy", |status| status.verdict() == Verdict::Healthy).await;
}

#[tokio::test]
async fn a_save_to_a_bucket_works_again_with_either_flag_and_a_local_one_needs_neither() {
    let lab = Lab::start(Setup::voters(&["a"]).with_defaults()).await;
    let bucket = Bucket::start(lab.ip("s3"), &lab.path("s3")).await;
    let save = async |name: &str, flags: Vec<String>| {
        let mut command = lab.save_command(format!("s3://{BUCKET}/{name}"), &["-o=json"]);
        Output::of(command.args(flags).envs(bucket.variables(User::Writer))).await
    };
    save("refused", Vec::new()).await.exits(2);
    let encrypt = filled(step(ENCRYPTION, "--encrypt-to"), "age1...", &age_key(&lab.path("age.key")));
    assert_eq!(save("sealed", encrypt).await.exits(0).json()["encrypted"], true);
    assert_eq!(save("clear", step(ENCRYPTION, "--no-encrypt")).await.exits(0).json()["encrypted"], false);

    let command = step(ROLLBACK, "snapshot save");
    assert_eq!(command[..4], ["kubectl", "muster", "snapshot", "save"]);
    Output::of(lab.save_command(&command[4], &[]).current_dir(lab.path(""))).await.ok();
    assert_eq!(files(&lab.path(&command[4])).len(), 2);
}

#[tokio::test]
async fn verify_finds_the_damage_in_a_snapshot_that_the_release_called_sound() {
    let mut lab = Lab::start(Setup { build: Released, ..Setup::voters(&["a"]) }).await;
    let command = step(PAGES, "snapshot verify");
    let verify = async |lab: &Lab| {
        let words: Vec<&str> = command[2..].iter().map(String::as_str).collect();
        Output::of(lab.cli_command(&words).current_dir(lab.path(""))).await
    };
    lab.plant_a_victim().await;
    lab.zero_a_page("a").await;
    lab.save(lab.path(&command[4]), &[]).await.ok();
    verify(&lab).await.ok();
    lab.setup.build = Current;
    verify(&lab).await.exits(4).says("is zeroed");
}

#[tokio::test]
async fn a_schedule_of_ones_own_counts_again_with_the_flag() {
    let lab = Lab::start(Setup { flags: vec!["--snapshot-max-age=1h"], ..Setup::voters(&["a"]) }).await;
    lab.save(lab.path("one.db"), &[]).await.ok();
    lab.finding("NoSnapshot", "").await;
    lab.save(lab.path("backups/"), &[&step(ONE_OFF, "--keep")[0]]).await.ok();
    lab.settled_when("it counts", |status| shown::finding(status, "NoSnapshot").is_none()).await;
}

#[tokio::test]
async fn the_recorder_prunes_the_releases_snapshots_and_one_can_still_be_saved_at_once() {
    let mut lab = Lab::start(Setup { build: Released, ..Setup::voters(&["a"]) }).await;
    let (command, mut saved) = (step(RECORDER, "snapshot save"), Vec::new());
    let folder = lab.path(&command[4]);
    for build in [Released, Released, Current] {
        lab.setup.build = build;
        lab.put("key", "later").await;
        let save = Output::of(lab.save_command(&command[4], &["-o=json"]).current_dir(lab.path(""))).await;
        saved.push(snapshots::place(&save.exits(0).json()));
    }
    let recorder = lab.record("a", &folder, &["--keep=3"]);
    recorder.logs("pruned a base").await;
    assert_eq!(saved.iter().map(|file| file.exists()).collect::<Vec<_>>(), [false, true, true]);
    assert!(prometheus::alerts().into_iter().any(|alert| alert["alert"] == step(RECORDER, "Muster")[0]));

    let manifests = Released.source("deploy/manifests/kubeadm-recommended/muster.yaml");
    lab.kubectl(&["apply", "-f", manifests.to_str().unwrap()]).await.ok();
    let cron_jobs = async || lab.kubectl(&["get", "cronjobs", "-A", "-o=name"]).await.ok();
    assert!(cron_jobs().await.contains("muster"));
    lab.kubectl(&Vec::from_iter(step(RECORDER, "delete cronjob")[1..].iter().map(String::as_str))).await.ok();
    assert_eq!(cron_jobs().await, "");
}

/// Real releases in the lab's API. No controller runs there, so they start nothing.
struct Helm(Lab);

impl Helm {
    async fn new() -> Self {
        Self(Lab::bare(Setup::voters(&["a"])).await)
    }

    async fn run(&self, build: Build, args: &[String]) -> Output {
        let mut helm = tool("helm");
        helm.env("KUBECONFIG", self.0.kubeconfig("admin")).env("HOME", self.0.path("home"));
        // The lab has applied the plain manifests already.
        helm.args(["upgrade", "--install", "--take-ownership", "--force-conflicts", "-n", NAMESPACE, "muster"]);
        Output::of(helm.arg(build.source("deploy/chart")).args(args)).await
    }

    async fn install_the_release(&self, values: &str) -> BTreeSet<String> {
        self.run(Released, &["--reset-values".to_owned(), format!("--set={values}")]).await.ok();
        self.settings().await
    }

    async fn upgrade(&self, steps: &[Vec<String>]) -> Output {
        self.run(Current, &[step(REUSE, "--reset"), steps.concat()].concat()).await
    }

    /// The workloads in the cluster, each with its replicas, its image and each of its arguments.
    async fn settings(&self) -> BTreeSet<String> {
        let all = self
            .0
            .kubectl(&["-n", NAMESPACE, "get", "deployments,daemonsets,cronjobs,podtemplates", "-o=json"])
            .await
            .json();
        let of_object = |object: &Value| {
            let templates =
                [&object["spec"]["template"], &object["spec"]["jobTemplate"]["spec"]["template"], &object["template"]];
            let container =
                &templates.into_iter().find(|template| template.is_object()).unwrap()["spec"]["containers"][0];
            let settings = container["args"].as_array().unwrap().iter().chain([&container["image"]]);
            let settings = settings.map(|setting| setting.as_str().unwrap().to_owned());
            let replicas = object["spec"]["replicas"].as_u64().map(|replicas| format!("replicas={replicas}"));
            settings
                .chain(replicas)
                .map(|setting| format!("{} {setting}", object["kind"].as_str().unwrap()))
                .collect::<Vec<_>>()
        };
        all["items"].as_array().unwrap().iter().flat_map(of_object).collect()
    }

    async fn has(&self, setting: &str) {
        let settings = self.settings().await;
        assert!(settings.contains(setting), "`{setting}` is not in {settings:#?}");
    }
}

#[tokio::test]
async fn the_charts_steps_give_back_what_each_of_the_releases_presets_did() {
    let helm = Helm::new().await;
    let basic = helm.install_the_release("profile=kubeadm").await;
    helm.upgrade(&[]).await.ok();
    for setting in
        ["DaemonSet --keep=8", "PodTemplate guard", "Deployment replicas=3", "Deployment --master-label=false"]
    {
        helm.has(setting).await;
    }
    let tag = filled(step(UPKEEP, "image.tag"), "TAG", "new");
    helm.upgrade(&[step(PRESET, "masterLabel"), step(PRESET, "replicas"), step(VOTERS, "Voters=1"), tag]).await.ok();
    for setting in ["--master-label=true", "replicas=2", "--expected-voters=1", "localhost/muster-coordinator:new"] {
        helm.has(&format!("Deployment {setting}")).await;
    }
    helm.has("DaemonSet localhost/muster-coordinator:new").await;

    helm.install_the_release("profile=kubeadm").await;
    let old_removal = [LIVE, DEAD, ANNOTATION].map(|heading| step(heading, "--set"));
    helm.upgrade(&[step(PRESET, "preset="), old_removal.concat()]).await.ok();
    let settings = helm.settings().await;
    assert_nothing_has_gone(&basic, &settings);
    assert_eq!(settings.difference(&basic).collect::<Vec<_>>(), ["Deployment --spread-replicas"]);

    let recommended = helm.install_the_release("preset=recommended").await;
    helm.upgrade(&[step(VOTERS, "Voters=3")]).await.ok();
    let by_the_recorder =
        recommended.iter().map(|setting| setting.replace("CronJob", "DaemonSet").replace(" save", " record"));
    assert_nothing_has_gone(&by_the_recorder.collect(), &helm.settings().await);
    assert!(helm.settings().await.iter().all(|setting| !setting.starts_with("CronJob")));
    helm.upgrade(&[step(RECORDER, "hostPath")]).await.ok();
    helm.has("DaemonSet /mnt/backups").await;
}

#[tokio::test]
async fn an_upgrade_that_would_stop_backups_fails_with_its_remedy_and_changes_nothing() {
    let helm = Helm::new().await;
    let to_a_bucket = "snapshots.enabled=true,snapshots.bucket.url=s3://b/p";
    let reuse = ["--reuse-values".to_owned()];
    let before = helm.install_the_release(to_a_bucket).await;
    for refused in [helm.upgrade(&[]).await, helm.run(Current, &[]).await, helm.run(Current, &reuse).await] {
        refused.exits(1).says("snapshots.encryptTo").says("--set snapshots.noEncrypt=true");
    }
    assert_eq!(helm.settings().await, before);
    helm.upgrade(&[step(ENCRYPTION, "noEncrypt")]).await.ok();
    helm.has("DaemonSet --no-encrypt").await;

    helm.install_the_release(to_a_bucket).await;
    helm.upgrade(&[filled(step(ENCRYPTION, "encryptTo"), "age1...", "age1key")]).await.ok();
    helm.has("DaemonSet --encrypt-to=age1key").await;
    for forgetful in ["--set=admission=deny", "--set=preset=basic"] {
        helm.run(Current, &[forgetful.to_owned()]).await.exits(1).says(&step(REUSE, "--reset")[0]);
    }
    helm.has("DaemonSet --copy-to=s3://b/p").await;
    helm.run(Current, &["--set=snapshots.enabled=true".to_owned()]).await.ok();
    helm.run(Current, &["--set=admission=deny".to_owned()]).await.ok();

    helm.install_the_release("profile=kubeadm").await;
    helm.run(Current, &reuse).await.ok();
    helm.has("Deployment replicas=2").await;

    // Values from before presets have no section for snapshots. A null takes a default out in the same way.
    helm.run(Current, &["--set=snapshots=null".to_owned()]).await.exits(1).says(&step(REUSE, "--reset")[0]);
}

#[tokio::test]
async fn the_old_data_is_where_it_says_and_an_old_cluster_can_be_kept_running() {
    let mut lab = Lab::start(Setup::default()).await;
    lab.cut_power(&["b", "c"]);
    let done = lab.on_host("a", &["recover", "--yes", "-o=json"]).await.exits(0).json();
    let folder = lab.root("a").join(step(OLD_DATA, "/var")[0].trim_start_matches('/'));
    assert_eq!(done[&step(OLD_DATA, "oldData")[0]], files(&folder)[0].to_str().unwrap());

    assert!(prometheus::alerts().into_iter().any(|alert| alert["alert"] == step(FENCE, "Muster")[0]));
    ["b", "c"].iter().for_each(|node| lab.spawn_member(node, &[]));
    lab.settled_when("it is fenced", |status| shown::finding(status, "OldClusterFenced").is_some()).await;
    lab.cli(&step(FENCE, "unfence")[2..].iter().map(String::as_str).collect::<Vec<_>>()).await.ok();
    assert!(eventually("b answers", async || lab.serves_its_api("b").await).await);
}

#[tokio::test]
async fn a_profile_can_be_kept_out() {
    let home = scratch();
    write(home.path().join(".aws/config"), "[default]\nca_bundle = /no/such/file\n");
    let list = async |settings: &[Vec<String>]| {
        let mut list = process::built("kubectl-muster");
        list.env("HOME", home.path()).env("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
        list.env("AWS_ACCESS_KEY_ID", "id").env("AWS_SECRET_ACCESS_KEY", "secret");
        list.envs(settings.iter().map(|setting| setting[0].split_once('=').unwrap()));
        Output::of(list.args(["snapshot", "list", "s3://b/p"])).await.exits(1)
    };
    list(&[]).await.says("AWS_CA_BUNDLE");
    list(&[step(PROFILE, "CONFIG"), step(PROFILE, "SHARED")]).await.says("cannot list");
}

#[tokio::test]
async fn waiting_for_voters_passes_where_status_now_warns() {
    let mut lab = Lab::bare(Setup::default()).await;
    let mut soon = pki::params("soon");
    soon.not_after = (std::time::SystemTime::now() + std::time::Duration::from_hours(48)).into();
    let [ca, cert, key] = lab.cluster_ca.save("soon", lab.cluster_ca.sign(soon, None, &[])).flags("etcd");
    lab.start_coordinator_with("one", &[&ca, &cert, &key]).await;
    lab.finding("MemberCertificateExpiring", "").await;
    lab.cli(&["status"]).await.exits(3);
    lab.cli(&Vec::from_iter(step(TROUBLE, "kubectl muster wait")[2..].iter().map(String::as_str))).await.exits(0);
}
