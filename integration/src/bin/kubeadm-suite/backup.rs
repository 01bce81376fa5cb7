//! Continuous backup to a bucket: every host loses its data and its PKI, and later a blank machine goes back in time.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    time::{Duration, Instant, SystemTime},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use muster_lab::{
    NAMESPACE, Output,
    bucket::{BUCKET, Bucket, User},
    flag,
    snapshots::age_key,
    space::MIB,
};
use serde_json::{Value, from_value, json};
use tokio::time::{sleep, timeout};

use crate::{
    cluster::Cluster,
    steps::{a_deployment_gets_its_pods, healthy, helm, muster, until},
};

const HOST_FOLDER: &str = "/var/lib/muster/snapshots";
const IDLE_FOR: Duration = Duration::from_secs(45);
const PACE: Duration = Duration::from_millis(100);
/// No other ConfigMap is made there.
const LEDGER: &str = "kube-node-lease";

/// A bucket that the chart's recorders upload to.
pub struct Offsite {
    bucket: Bucket,
    place: String,
    identity: String,
}

impl Offsite {
    /// Gives muster's release the bucket, and waits until that has everything.
    pub async fn start(cluster: &Cluster) -> Self {
        let bucket = Bucket::start([10, 200, 0, 1].into(), &cluster.dir.path().join("bucket")).await;
        let (key, place) = (cluster.dir.path().join("age.key"), format!("s3://{BUCKET}/lab"));
        let literals = bucket.variables(User::Writer).map(|(name, value)| format!("--from-literal={name}={value}"));
        let mut secret = cluster.command("kubectl", &["-n", NAMESPACE, "create", "secret", "generic", "bucket"]);
        Output::of(secret.args(literals)).await.ok();
        let values = format!(
            "snapshots.bucket.url={place},snapshots.bucket.secretName=bucket,snapshots.encryptTo={{{}}}",
            age_key(&key)
        );
        helm(cluster, &["upgrade", "--reset-then-reuse-values", "--set", &values]).await;
        let offsite = Self { bucket, place, identity: flag("identity", key) };
        offsite.catches_up(cluster).await;
        offsite
    }

    /// Returns the revision that it has reached.
    pub async fn catches_up(&self, cluster: &Cluster) -> i64 {
        let revision = cluster.revision().await;
        until("the bucket has it", async || {
            let mut list = cluster.command("kubectl", &["muster", "snapshot", "list", "-o=json", &self.place]);
            let listed = Output::of(list.envs(self.bucket.variables(User::Reader))).await.exits(0).json();
            listed["spans"][0]["toRevision"].as_i64() >= Some(revision)
        })
        .await;
        revision
    }

    /// `recover` from the bucket, with only the age key and the keys of a reader.
    pub fn recover(&self, flags: &[&str]) -> Vec<String> {
        let settings = self.bucket.variables(User::Reader).map(|(name, value)| format!("{name}={value}"));
        let recover = muster(&[&["recover", "--yes", "--snapshot", &self.place, &self.identity], flags].concat());
        ["env".to_owned()].into_iter().chain(settings).chain(recover.into_iter().map(str::to_owned)).collect()
    }
}

pub async fn run(cluster: &mut Cluster, passed: impl Fn(&str)) {
    cluster.join(2).await;
    cluster.join(3).await;
    helm(cluster, &["install", "--create-namespace"]).await;
    healthy(cluster).await;
    cluster.run("kubectl", &["create", "namespace", "shop"]).await.ok();
    cluster
        .run("kubectl", &["-n=shop", "create", "secret", "generic", "till", "--from-literal=code=opensesame"])
        .await
        .ok();
    assert!(cluster.etcdctl(&["get", "/registry/secrets/shop/till"]).await.ok().contains("k8s:enc:"));
    let offsite = Offsite::start(cluster).await;
    until("every recorder has been replaced, and one uploads", async || {
        let rolled_out =
            cluster.run("kubectl", &["-n", NAMESPACE, "rollout", "status", "daemonset/muster-recorder"]).await;
        rolled_out.code == 0 && uploader(cluster).await.is_some()
    })
    .await;
    passed(&disk_for_a_day(cluster).await);
    println!("{}", cluster.run("kubectl", &["muster", "status"]).await.ok());

    // The keys in the bucket are the uploader's, so another host must be given certificates of its own.
    let survivor = uploader(cluster).await.unwrap() % 3 + 1;
    let (acknowledged, died_at) = lose_everything_under_a_writer(cluster, survivor).await;
    for number in (1..=3).filter(|&number| number != survivor) {
        cluster.power_off(number).await;
    }
    cluster.restore_power(survivor).await;
    cluster.balance_to(survivor);
    let took = recover(cluster, survivor, &offsite.recover(&[])).await;
    let maps = Api::<ConfigMap>::namespaced(cluster.client_of(survivor).await, LEDGER).list(&Default::default()).await;
    let found: BTreeSet<String> = maps.unwrap().iter().map(ResourceExt::name_any).collect();
    let kept = acknowledged.iter().take_while(|(name, _)| found.contains(name)).count();
    assert!(
        kept > 0 && acknowledged[kept..].iter().all(|(name, _)| !found.contains(name)),
        "only the last may be lost"
    );
    let lost_for = acknowledged.get(kept).map_or(Duration::ZERO, |(_, at)| died_at.saturating_duration_since(*at));
    assert!(lost_for <= Duration::from_secs(10), "{lost_for:?}");
    has_its_secret(cluster).await;
    passed(&format!(
        "all three lose their data and PKI; n{survivor} is recovered from the bucket in {took:.0?}, without the last {} of {} \
         writes, which are {lost_for:.1?}",
        acknowledged.len() - kept,
        acknowledged.len()
    ));

    offsite.catches_up(cluster).await;
    let second_before = SystemTime::now() + Duration::from_secs(1);
    until("that second has come", async || SystemTime::now() > second_before).await;
    cluster.run("kubectl", &["delete", "namespace", "shop", "--timeout=2m"]).await.ok();
    offsite.catches_up(cluster).await;
    cluster.balance_to(survivor % 3 + 1);
    cluster.power_off(survivor).await;
    cluster.boot(survivor).await;
    cluster.balance_to(survivor);
    let at = format!("--at={}", humantime::format_rfc3339_seconds(second_before));
    let took = recover(cluster, survivor, &offsite.recover(&[&at])).await;
    has_its_secret(cluster).await;
    cluster.run("kubectl", &["get", "namespace", "shop"]).await.exits(0).says("Active");
    let finish = "kubeadm init phase mark-control-plane && kubeadm init phase kubelet-finalize all";
    cluster.on(survivor, &["sh", "-c", finish]).await.ok();
    a_deployment_gets_its_pods(cluster, "after").await;
    passed(&format!(
        "a blank machine goes back to the second before a Namespace was deleted, in {took:.0?}, and runs Pods"
    ));
}

/// The host whose recorder has the bucket up to date.
async fn uploader(cluster: &Cluster) -> Option<u8> {
    let status: Value =
        serde_json::from_str(&cluster.run("kubectl", &["muster", "status", "-o=json"]).await.stdout).ok()?;
    let is_current = |copy: &&Value| copy["inBucket"] == true && copy["revision"] != "0" && copy["problem"] == "";
    status["backups"].as_array()?.iter().find(is_current)?["machine"].as_str()?[1..].parse().ok()
}

async fn disk_for_a_day(cluster: &Cluster) -> String {
    let bytes = async |files: &str| {
        let count = format!("cat {HOST_FOLDER}/{files} | wc -c");
        cluster.on(1, &["sh", "-c", &count]).await.ok().trim().parse::<f64>().unwrap() / MIB as f64
    };
    let (before, began) = (bytes("log/*.log").await, Instant::now());
    sleep(IDLE_FOR).await;
    let a_day = (bytes("log/*.log").await - before) * 86_400.0 / began.elapsed().as_secs_f64();
    let base = cluster.on(1, &["sh", "-c", &format!("stat -c%s {HOST_FOLDER}/*.db | tail -n 1")]).await.ok();
    let base = base.trim().parse::<f64>().unwrap() / MIB as f64;
    format!("three idle nodes add {a_day:.0} MiB of log a day to each folder, and a base is {base:.1} MiB")
}

/// Returns each acknowledged write with its time, and when the power went.
async fn lose_everything_under_a_writer(cluster: &Cluster, through: u8) -> (Vec<(String, Instant)>, Instant) {
    let (maps, acknowledged) =
        (Api::<ConfigMap>::namespaced(cluster.client_of(through).await, LEDGER), RefCell::new(Vec::new()));
    let write = async {
        loop {
            let map = from_value(json!({"metadata": {"generateName": "ledger-"}})).unwrap();
            if let Ok(Ok(map)) = timeout(10 * PACE, maps.create(&Default::default(), &map)).await {
                acknowledged.borrow_mut().push((map.name_any(), Instant::now()));
            }
            sleep(PACE).await;
        }
    };
    let strike = async {
        until("the writer is under way", async || acknowledged.borrow().len() >= 120).await;
        tokio::join!(cluster.cut_power(1), cluster.cut_power(2), cluster.cut_power(3));
        Instant::now()
    };
    let died_at = tokio::select! { () = write => unreachable!(), at = strike => at };
    for number in 1..=3 {
        cluster
            .on(number, &["sh", "-c", "rm -rf /var/lib/etcd/* /var/lib/muster /etc/kubernetes/pki /etc/kubernetes/enc"])
            .await
            .ok();
    }
    (acknowledged.into_inner(), died_at)
}

async fn recover(cluster: &Cluster, number: u8, command: &[String]) -> Duration {
    let began = Instant::now();
    let done = cluster.on(number, &command.iter().map(String::as_str).collect::<Vec<_>>()).await.exits(0);
    println!("{}{}", done.stderr, done.stdout);
    began.elapsed()
}

/// Only the encryption configuration from the backup can open it.
async fn has_its_secret(cluster: &Cluster) {
    let template = "-o=go-template={{.data.code | base64decode}}";
    assert_eq!(cluster.run("kubectl", &["-n=shop", "get", "secret", "till", template]).await.ok(), "opensesame");
}
