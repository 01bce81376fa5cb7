//! Two of three hosts lose power under a writer, and come back after the third has been recovered.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use muster_lab::{Process, wait, write};
use serde_json::{from_value, json};
use tokio::time::{sleep, timeout};

use crate::{
    cluster::{Cluster, PATIENCE},
    steps::{bound, healthy, muster, reaches, until, with_systemd},
};

const FENCED_WITHIN: Duration = Duration::from_secs(10);
const PACE: Duration = Duration::from_millis(100);
/// No other ConfigMap is made there.
const LEDGER: &str = "kube-node-lease";

/// Returns what it measured, in words.
pub async fn run(cluster: &Cluster) -> String {
    cluster.balance_to(2);
    let acknowledged = lose_power_under_a_writer(cluster).await;
    // As where etcd runs with `runAsUser`.
    cluster.on(2, &["chown", "-R", "999", "/var/lib/etcd"]).await.ok();
    let (printed, [api, back]) = recover(cluster, async |_| {}).await;
    assert_eq!(
        cluster.on(2, &["stat", "-c%u", "/var/lib/etcd/member/snap/db", "/var/lib/etcd/member/wal"]).await.ok(),
        "999\n999\n"
    );

    for number in [1, 3] {
        cluster.restore_power(number).await;
    }
    let (to_fence, was_ready_for) = watch_the_old_cluster(cluster).await;
    assert!(
        to_fence <= FENCED_WITHIN && was_ready_for <= FENCED_WITHIN,
        "{to_fence:?}, and ready for {was_ready_for:?}"
    );
    cluster.on(2, &muster(&["rejoin", "--yes"])).await.exits(4).says("is healthy");
    let rejoin = printed_rejoin(&printed);
    let rejoin = with_systemd(&["sh", "-c", &rejoin]);
    let (first, second) = tokio::join!(cluster.on(1, &rejoin), cluster.on(3, &rejoin));
    for (number, output) in [(1, first), (3, second)] {
        output.exits(0);
        let kept = "test -s $(ls -d /var/lib/muster/old-data/muster-2* | tail -n 1)/member/snap/db && ls /var/lib/etcd";
        assert_eq!(cluster.on(number, &["sh", "-c", kept]).await.ok(), "member\n");
    }
    healthy(cluster).await;
    for number in 1..=3 {
        let maps =
            Api::<ConfigMap>::namespaced(cluster.client_of(number).await, LEDGER).list(&Default::default()).await;
        assert!(maps.unwrap().iter().map(ResourceExt::name_any).collect::<BTreeSet<_>>().is_superset(&acknowledged));
    }
    format!(
        "the API serves in {api:.0} s, and muster leads {back:.0} s later; the old cluster is fenced {to_fence:.1?} after it \
         has quorum, and is in the load balancer for {was_ready_for:.1?}; all {} writes are there",
        acknowledged.len()
    )
}

/// The same loss, where the API's address is n1's own. n1 never comes back.
pub async fn with_no_load_balancer(cluster: &mut Cluster) {
    cluster.power_off(1).await;
    cluster.cut_power(3).await;
    // Here kube-proxy is no Pod, so it takes this to do what deleting its Pod does.
    let restart_proxy =
        async |number: u8| drop(cluster.on(number, &["sh", "-c", "kill $(pidof kube-proxy)"]).await.ok());
    let after_the_move = async |recover: &mut Process| {
        reaches(recover, "starting the rest").await;
        restart_proxy(2).await;
    };
    let (printed, _) = recover(cluster, after_the_move).await;
    write(cluster.kubeconfig(), cluster.on(2, &["cat", "/etc/kubernetes/admin.conf"]).await.ok());

    // The command for workers must do to a kubeconfig just what `rejoin` does.
    let for_workers = printed.lines().map(str::trim).find(|line| line.starts_with("sed ")).unwrap();
    let on_a_copy = for_workers
        .replace("/etc/kubernetes/kubelet.conf", "/run/worker.conf")
        .replace("systemctl restart kubelet", "true");
    cluster.on(3, &["sh", "-c", &format!("cp /etc/kubernetes/admin.conf /run/worker.conf && {on_a_copy}")]).await.ok();
    cluster.restore_power(3).await;
    cluster.on(3, &with_systemd(&["sh", "-c", &printed_rejoin(&printed)])).await.exits(0).says("which is lost");
    restart_proxy(3).await;
    let moved =
        cluster.on(3, &["cat", "/run/worker.conf"]).await.ok().replace(&cluster.address(2), &cluster.address(3));
    assert_eq!(cluster.on(3, &["cat", "/etc/kubernetes/admin.conf"]).await.ok(), moved);

    cluster.run("kubectl", &["delete", "node", "n1", "--timeout=2m"]).await.ok();
    cluster.balance_to(2);
    cluster.join(1).await;
    bound(cluster, 1).await;
    healthy(cluster).await;
}

async fn lose_power_under_a_writer(cluster: &Cluster) -> BTreeSet<String> {
    let (maps, acknowledged) =
        (Api::<ConfigMap>::namespaced(cluster.client_of(2).await, LEDGER), RefCell::new(BTreeSet::new()));
    let write = async {
        loop {
            let map = from_value(json!({"metadata": {"generateName": "ledger-"}})).unwrap();
            match timeout(10 * PACE, maps.create(&Default::default(), &map)).await {
                Ok(Ok(map)) => drop(acknowledged.borrow_mut().insert(map.name_any())),
                _ => sleep(PACE).await,
            }
        }
    };
    let strike = async {
        until("the writer is under way", async || acknowledged.borrow().len() >= 20).await;
        tokio::join!(cluster.cut_power(1), cluster.cut_power(3));
        until("n2 has no quorum", async || cluster.on(2, &muster(&["status", "--direct"])).await.code == 5).await;
    };
    tokio::select! { () = write => {}, () = strike => {} }
    acknowledged.into_inner()
}

/// On n2. Returns what it printed, the seconds until the API served, and those from then until muster was back.
async fn recover(cluster: &Cluster, meanwhile: impl AsyncFnOnce(&mut Process)) -> (String, [f64; 2]) {
    let (began, log) = (Instant::now(), write(cluster.dir.path().join("recover.log"), ""));
    let mut recover = Process::spawn(&mut cluster.command_on(2, &muster(&["recover", "--yes"])), log);
    for step in
        ["stopping the control plane", "restoring", "starting etcd", "starting kube-apiserver", "the API serves"]
    {
        reaches(&mut recover, step).await;
        println!("{:>5.1} s: {step}", began.elapsed().as_secs_f64());
    }
    let api = began.elapsed();
    meanwhile(&mut recover).await;
    reaches(&mut recover, "This host is now").await;
    let back = began.elapsed() - api;
    assert_eq!(recover.exit_code().await, Some(0), "{}", recover.log());
    println!("{}", recover.log());
    assert_eq!(cluster.members().await, "n2");
    (recover.log(), [api, back].map(|time| time.as_secs_f64()))
}

fn printed_rejoin(printed: &str) -> String {
    printed.lines().find(|line| line.trim().starts_with("kubectl muster rejoin")).unwrap().to_owned() + " --yes"
}

/// Plays the worst load balancer, which sends everything to an old host whenever one says that it is ready.
/// Returns how long after its quorum the old cluster refused kube-apiserver's certificate, and how long it had the traffic.
async fn watch_the_old_cluster(cluster: &Cluster) -> (Duration, Duration) {
    let files = "--cacert=etcd/ca.crt --cert=apiserver-etcd-client.crt --key=apiserver-etcd-client.key";
    let read = format!("cd /etc/kubernetes/pki && etcdctl get any --command-timeout=1s --dial-timeout=1s {files}");
    let (mut had_quorum, mut was_ready_for) = (None::<Instant>, Duration::ZERO);
    let is_fenced = async || {
        let answer = cluster.on(1, &["sh", "-c", &read]).await;
        let is_refused = answer.stderr.contains("permission denied");
        if answer.code == 0 || is_refused {
            had_quorum.get_or_insert_with(Instant::now);
        }
        had_quorum.filter(|_| is_refused).map(|at| at.elapsed())
    };
    let fenced = async {
        let to_fence = wait::within(PATIENCE, "the old cluster is fenced", is_fenced).await;
        until("status says so", async || {
            cluster.run("kubectl", &["muster", "status"]).await.stdout.contains("is fenced")
        })
        .await;
        until("neither is ready", async || ready_old_host(cluster).await.is_none()).await;
        to_fence
    };
    let balance = async {
        let mut last: Option<u8> = None;
        loop {
            let (began, ready) = (Instant::now(), ready_old_host(cluster).await);
            if std::mem::replace(&mut last, ready) != ready {
                cluster.balance_to(ready.unwrap_or(2));
            }
            sleep(2 * PACE).await;
            was_ready_for += ready.map_or(Duration::ZERO, |_| began.elapsed());
        }
    };
    let to_fence = tokio::select! { to_fence = fenced => to_fence, () = balance => unreachable!() };
    cluster.balance_to(2);
    (to_fence, was_ready_for)
}

async fn ready_old_host(cluster: &Cluster) -> Option<u8> {
    for number in [1, 3] {
        let (client, ready) =
            (cluster.client_of(number).await, http::Request::get("/readyz").body(Vec::new()).unwrap());
        if matches!(timeout(10 * PACE, client.request_text(ready)).await, Ok(Ok(_))) {
            return Some(number);
        }
    }
    None
}
