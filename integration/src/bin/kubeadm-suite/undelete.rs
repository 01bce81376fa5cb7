//! History and undelete under the real controllers and kubelets, with the API encrypting Secrets.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use muster_lab::{
    NAMESPACE, Output, flag,
    objects::{KEPT, shop, uids, widget, widgets},
    repository,
    shown::printed_command,
    write,
};
use serde_json::{Value, from_value, json};

use crate::{
    cluster::Cluster,
    steps::{healthy, helm, until},
};

/// How long the garbage collector is given to take something back.
const WATCHED_FOR: Duration = Duration::from_mins(1);
const MANY: usize = 1000;

async fn try_run(cluster: &Cluster, line: &str) -> Output {
    cluster.run("kubectl", &Vec::from_iter(line.split(' '))).await
}

async fn kubectl(cluster: &Cluster, line: &str) -> String {
    try_run(cluster, line).await.ok()
}

async fn apply(cluster: &Cluster, object: &Value) {
    let file = flag("filename", write(cluster.dir.path().join("object.json"), object.to_string()));
    until("the object is taken", async || cluster.run("kubectl", &["apply", &file]).await.code == 0).await;
}

/// Waits until `history --deleted` offers to undelete this, and pastes its command.
async fn paste(cluster: &Cluster, object: &str) -> Output {
    let start = format!("kubectl muster undelete {object}");
    let offer = async || printed_command(&try_run(cluster, "muster history --deleted").await, &start);
    until(&format!("history offers {object}"), async || offer().await.is_some()).await;
    cluster.run("sh", &["-c", &format!("{} --yes", offer().await.unwrap())]).await
}

async fn in_shop(cluster: &Cluster) -> BTreeMap<String, String> {
    uids(&try_run(cluster, &format!("get {KEPT},widgets -n shop -o=json")).await.exits(0).json())
}

async fn shop_is_open(cluster: &Cluster) {
    let ready = "get pods -n shop -o=jsonpath={.items[*].status.containerStatuses[?(@.ready==true)].name}";
    until("the Pods run", async || kubectl(cluster, ready).await == "bare db web web").await;
    let phases = "get pvc/data-db-0 pv/stock -n shop -o=jsonpath={.items[*].status.phase}";
    until("the claim is bound", async || kubectl(cluster, phases).await == "Bound Bound").await;
}

/// The short case, which CI runs.
pub async fn with_only_a_kubeconfig(cluster: &Cluster) {
    let uid = kubectl(cluster, "create configmap precious --from-literal=a=b -o=jsonpath={.metadata.uid}").await;
    kubectl(cluster, "delete configmap precious").await;
    kubectl(cluster, &format!("create rolebinding tess -n {NAMESPACE} --role=muster-operator --user=tess")).await;
    for command in ["history --deleted", "undelete cm/precious --yes", "top"] {
        try_run(cluster, &format!("muster {command} --as=tess")).await.exits(4).says("every Secret");
    }
    try_run(cluster, "muster undelete cm/precious --yes").await.exits(0).says("Put back 1 object.");
    assert_eq!(kubectl(cluster, "get configmap precious -o=jsonpath={.metadata.uid}").await, uid);
    try_run(cluster, "describe configmap precious").await.says("kubernetes-admin is undeleting configmap/precious");
    try_run(cluster, "muster history cm/precious").await.exits(0).says("created kubectl-create");
    try_run(cluster, "muster top").await.exits(0).says("leases.coordination.k8s.io");
}

pub async fn run(cluster: &mut Cluster, passed: impl Fn(&str)) {
    cluster.join(2).await;
    cluster.join(3).await;
    helm(cluster, &["install", "--create-namespace"]).await;
    healthy(cluster).await;
    until("a recorder has a base", async || try_run(cluster, "muster top").await.code == 0).await;
    with_only_a_kubeconfig(cluster).await;
    passed("history, undelete and top work with only a kubeconfig, and not for an operator");

    apply(cluster, &widgets("v1")).await;
    let warehouse = flag("filename", repository().join("integration/kubeadm/warehouse.yaml"));
    cluster.run("kubectl", &["apply", &shop(), &warehouse]).await.ok();
    apply(cluster, &widget("shop", "w")).await;
    // As an operator's would be: a custom resource owns the Deployment, so there are three generations.
    let uid = kubectl(cluster, "get widget w -n shop -o=jsonpath={.metadata.uid}").await;
    let owners =
        json!([{"apiVersion": "example.com/v1", "kind": "Widget", "name": "w", "uid": uid, "controller": true}]);
    kubectl(cluster, "wait job migrate -n shop --for=condition=Complete --timeout=3m").await;
    shop_is_open(cluster).await;
    assert!(cluster.etcdctl(&["get", "/registry/secrets/shop/till"]).await.ok().contains("k8s:enc:"));
    let (before, address) = (in_shop(cluster).await, "get service web -n shop -o=jsonpath={.spec.clusterIP}");
    let had_address = kubectl(cluster, address).await;

    kubectl(cluster, "delete namespace shop --timeout=3m").await;
    let meanwhile = kubectl(cluster, "create configmap meanwhile -o=jsonpath={.metadata.resourceVersion}").await;
    println!("{}{}", kubectl(cluster, "muster history --deleted").await, paste(cluster, "namespace/shop").await.ok());
    let back_at = Instant::now();
    shop_is_open(cluster).await;
    until("a minute has passed", async || {
        assert_eq!(in_shop(cluster).await, before);
        assert_eq!(kubectl(cluster, "get pods -n shop -l job-name -o=name").await, "", "the Job has run again");
        back_at.elapsed() > WATCHED_FOR
    })
    .await;
    shop_is_open(cluster).await;
    assert_eq!(kubectl(cluster, address).await, had_address);
    kubectl(cluster, &format!("get ipaddress {had_address}")).await;
    assert_eq!(
        kubectl(cluster, "get endpointslices -n shop -o=jsonpath={.items[*].endpoints[*].conditions.ready}").await,
        "true true"
    );
    assert_eq!(kubectl(cluster, "get configmap meanwhile -o=jsonpath={.metadata.resourceVersion}").await, meanwhile);
    assert_eq!(kubectl(cluster, "get secret till -n shop -o=jsonpath={.data.code}").await, "b3BlbnNlc2FtZQ==");
    passed(
        "a Namespace is back with its UIDs and its IP; its Pods run, its claim is bound, and its Job does not run again",
    );

    kubectl(cluster, "delete deployment web -n shop --cascade=foreground --timeout=3m").await;
    // As root on a host, with no kubeconfig, so the Event goes straight into etcd.
    cluster
        .on(2, &["env", "-u", "KUBECONFIG", "kubectl-muster", "undelete", "deploy/web", "-n=shop", "--yes"])
        .await
        .exits(0);
    shop_is_open(cluster).await;
    assert_eq!(in_shop(cluster).await, before);
    try_run(cluster, "describe deployment web -n shop").await.says("Someone on the machine n2 is undeleting");
    passed("one Deployment is back with its ReplicaSet, as root on a host");

    let patch = json!({"metadata": {"ownerReferences": owners}});
    kubectl(cluster, &format!("patch deployment web -n shop -p={patch}")).await;
    kubectl(cluster, "delete crd widgets.example.com").await;
    until("its dependents have gone", async || {
        kubectl(cluster, "get deploy,rs,pod -n shop -o=name").await.lines().count() == 2
    })
    .await;
    println!("{}", paste(cluster, "crd/widgets.example.com").await.ok());
    let (back_at, mut before) = (Instant::now(), before);
    shop_is_open(cluster).await;
    // The third generation waits for the second wave, and by then the Deployment has made its ReplicaSet anew.
    before.retain(|name, _| !name.starts_with("ReplicaSet/"));
    until("a minute has passed", async || {
        let now = in_shop(cluster).await;
        assert!(before.iter().all(|(name, uid)| now.get(name) == Some(uid)), "{now:?}");
        back_at.elapsed() > WATCHED_FOR
    })
    .await;
    passed("a CRD is back with its resources and their dependents, and the garbage collector takes nothing");

    kubectl(cluster, "delete namespace shop --timeout=3m").await;
    kubectl(cluster, "delete pv stock").await;
    kubectl(cluster, &format!("create service clusterip squatter --tcp=80 --clusterip={had_address}")).await;
    kubectl(cluster, "create namespace shop").await;
    kubectl(cluster, "create secret generic till -n shop --from-literal=code=new").await;
    let done = try_run(cluster, "muster undelete ns/shop --yes").await.exits(3);
    println!("{}", done.stdout);
    let done = done.says(&format!("service/squatter -n default has the IP {had_address} now"));
    done.says("secret/till -n shop: Another object has its name now").says("cannot bring a volume's data back");
    assert_eq!(kubectl(cluster, "get secret till -n shop -o=jsonpath={.data.code}").await, "bmV3");
    assert_eq!(kubectl(cluster, "get services -n shop -o=name").await, "");
    kubectl(cluster, "rollout status deployment web -n shop --timeout=3m").await;
    passed("where a name and an IP are taken and a volume has gone, those stay out and the rest comes back");

    kubectl(cluster, "create namespace many").await;
    let maps: Api<ConfigMap> = Api::namespaced(cluster.client_of(1).await, "many");
    for number in 0..MANY {
        let map = json!({"metadata": {"name": format!("m{number}")}, "data": {"a": "x".repeat(1000)}});
        maps.create(&Default::default(), &from_value(map).unwrap()).await.unwrap();
    }
    kubectl(cluster, "delete namespace many --timeout=3m").await;
    cluster.power_off(3).await;
    until("the API serves", async || try_run(cluster, "create configmap after-n3").await.code == 0).await;
    let began = Instant::now();
    try_run(cluster, "muster undelete ns/many --yes").await.exits(0).says("Put back 1003 objects.");
    passed(&format!("with a node just dead, a Namespace of {MANY} objects is back in {:.1?} in all", began.elapsed()));

    kubectl(cluster, &format!("delete daemonset muster-recorder -n {NAMESPACE} --wait=false")).await;
    let is_refused = async || try_run(cluster, "muster top").await.stderr.contains("with --direct");
    until("no recorder is left", is_refused).await;
    cluster
        .on(1, &["kubectl-muster", "undelete", "ds/muster-recorder", "-n", NAMESPACE, "--direct", "--yes"])
        .await
        .exits(0);
    until("the recorders are back", async || try_run(cluster, "muster top").await.code == 0).await;
    passed("muster's own recorders are deleted, and undeleted from a host's folder");
}
