//! kubeadm's joins going wrong, and a node changing its address.

use muster_lab::{runbook_block, runbook_command, write};
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    steps::{bound, delete, healthy, helm, rejoin, until, with_systemd},
};

const CLOSE_PEER_PORT: &str = "table inet lab { \
    chain in { type filter hook input priority 0; tcp dport 2380 reject with tcp reset; }; \
    chain out { type filter hook output priority 0; tcp dport 2380 reject with tcp reset; }; }";

pub async fn run(cluster: &mut Cluster, passed: impl Fn(&str)) {
    let values = "--set=policy.expectedVoters=3,policy.learnerDelay=40s";
    helm(cluster, &["install", "--create-namespace", "--wait", values]).await;
    cluster.join(2).await;
    bound(cluster, 2).await;
    one_that_fails_is_cleared_away(cluster, "n1 n2").await;
    rejoin(cluster, 3).await;
    passed("a join that fails with the peer port closed is cleared away, and one from another address succeeds");

    cluster.power_off(3).await;
    delete(cluster, 3, "n1 n2").await;
    one_that_gave_up_is_finished(cluster).await;
    passed("a learner whose join gave up is promoted, and the join is finished by the runbook");

    an_address_is_changed_by_the_runbook(cluster).await;
    passed("n3 gets another address by the runbook");
}

/// Call after ordinary joins under `--manage-learners`.
pub async fn none_was_disturbed(cluster: &Cluster) {
    let status = healthy(cluster).await;
    assert!(status["pastChanges"] == json!([]) && !status["history"].to_string().contains("Timer"), "{status}");
}

async fn one_that_fails_is_cleared_away(cluster: &mut Cluster, others: &str) {
    fail_to_join(cluster, 4).await;
    assert_eq!(cluster.members().await, format!("? {others}"));
    cluster.run("kubectl", &["muster", "status"]).await.exits(3).says("has never started").says("TooFewVoters");
    until("the learner is removed", async || cluster.members().await == others).await;
    cluster.power_off(4).await;
    cluster.run("kubectl", &["delete", "node", "n4", "--ignore-not-found"]).await.ok();
}

async fn one_that_gave_up_is_finished(cluster: &mut Cluster) {
    fail_to_join(cluster, 3).await;
    cluster.on(3, &["nft", "delete table inet lab"]).await.ok();
    paste(cluster, "promote").await;
    until("n3 has a Node", async || cluster.node(3).await.is_some()).await;
    cluster
        .on(
            3,
            &[
                "sh",
                "-c",
                &runbook_command("kubeadm init phase mark-control-plane --node-name cp-3").replace("cp-3", "n3"),
            ],
        )
        .await
        .ok();
    bound(cluster, 3).await;
    assert_eq!(healthy(cluster).await["pastChanges"][0]["kind"], "Promotion");
}

async fn an_address_is_changed_by_the_runbook(cluster: &mut Cluster) {
    let (old, new) = (cluster.address(3), "10.200.0.33");
    cluster.readdress(3, new).await;
    let script = format!(
        "node=n3 old={old} new={new}\n{}\n{}",
        runbook_command("kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get configmap"),
        runbook_block("printf -- '---"),
    );
    cluster.on(3, &with_systemd(&["bash", "-ec", &format!("cd /var/lib\n{script}")])).await.ok();
    paste(cluster, "update-address").await;
    let status = healthy(cluster).await;
    assert_eq!(status["members"][2]["peerUrls"], json!([format!("https://{new}:2380")]));
    bound(cluster, 3).await;
    let kubeconfig = format!("--kubeconfig=/etc/kubernetes/admin.conf --server=https://{new}:6443");
    until("its kube-apiserver serves", async || {
        cluster.on(3, &["sh", "-c", &format!("kubectl {kubeconfig} get --raw=/readyz")]).await.code == 0
    })
    .await;
}

/// The same join as the runbook's, but that it gives up on etcd after 8 seconds and not 2 minutes.
async fn fail_to_join(cluster: &mut Cluster, number: u8) {
    let command = cluster.join_command().await;
    let after = |word: &str| command.split_whitespace().skip_while(|found| *found != word).nth(1).unwrap();
    let config = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "JoinConfiguration",
        "skipPhases": ["preflight"],
        "timeouts": {"etcdAPICall": "8s"},
        "controlPlane": {"certificateKey": after("--certificate-key")},
        "discovery": {"bootstrapToken": {
            "apiServerEndpoint": after("join"),
            "token": after("--token"),
            "caCertHashes": [after("--discovery-token-ca-cert-hash")],
        }},
    });
    let config = write(cluster.dir.path().join("join.json"), config.to_string());
    cluster.boot(number).await;
    cluster.on(number, &["nft", CLOSE_PEER_PORT]).await.ok();
    cluster
        .on(number, &["kubeadm", "join", "--config", config.to_str().unwrap()])
        .await
        .exits(1)
        .says("can only promote");
}

/// Runs the command that status offers, until it is no longer held.
async fn paste(cluster: &Cluster, verb: &str) {
    until(&format!("`{verb}` is offered, and works"), async || {
        let printed = cluster.run("kubectl", &["muster", "status", "-o=json"]).await.stdout;
        let status: Value = serde_json::from_str(&printed).unwrap_or_default();
        let remedies = status["findings"].as_array().into_iter().flatten().filter_map(|found| found["remedy"].as_str());
        let offered = remedies.flat_map(str::lines).find(|line| line.starts_with(&format!("$ kubectl muster {verb}")));
        let Some(command) = offered else { return false };
        cluster.run("sh", &["-c", &format!("{} --yes", &command[2..])]).await.code == 0
    })
    .await;
}
