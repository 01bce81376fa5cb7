//! The leader's work on its own Pods. No controller or kubelet runs here, so the tests play their parts.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use muster_lab::*;
use serde_json::{from_value, json};

async fn patch(lab: &Lab, object: &str, flags: &[&str], patch: serde_json::Value) {
    lab.kubectl(&[&["-n", NAMESPACE, "patch", object, "-p", &patch.to_string()], flags].concat()).await.ok();
}

/// Waits until the leader has begun two more looks, so that one whole look has seen things as they are now.
async fn has_looked(lab: &Lab, call: &str) {
    let (leader, method) = (lab.leader().await, format!(r#"method="{call}""#));
    let calls = async || lab.total(&leader, "muster_call_duration_seconds_count", &[&method]).await;
    let before = calls().await;
    until("the leader has looked", async || calls().await >= before + 2.0).await;
}

#[tokio::test]
async fn a_crowded_standby_is_evicted_only_when_that_can_help_and_the_leader_never() {
    let lab = Lab::start(Setup { flags: vec!["--spread-replicas"], ..Setup::voters(&["a", "b"]) }).await;
    let pods: Api<Pod> = Api::namespaced(lab.kube(), NAMESPACE);
    let ready = async |name: &str, status: &str| {
        let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": status}]}});
        patch(&lab, &format!("pod/{name}"), &["--subresource=status"], status).await;
    };
    for name in ["one", "two"] {
        let labels = json!({"app.kubernetes.io/name": "muster", "app.kubernetes.io/component": "coordinator"});
        let spec = json!({
            "nodeName": "a", "serviceAccountName": "muster-coordinator", "containers": [{"name": "c", "image": "localhost/muster:1"}],
            "tolerations": [{"key": CONTROL_PLANE, "operator": "Exists"}],
        });
        let pod = from_value(json!({"metadata": {"name": name, "labels": labels}, "spec": spec})).unwrap();
        pods.create(&Default::default(), &pod).await.unwrap();
        ready(name, "True").await;
    }
    let (leader, standby) = (lab.leader().await, lab.standby().await);
    let is_evicted = async |name: &str| pods.get(name).await.unwrap().metadata.deletion_timestamp.is_some();
    lab.kubectl(&["-n", NAMESPACE, "delete", "pdb", "muster-coordinator"]).await.ok();

    let images = async |names: &[&str]| {
        patch(&lab, "node/b", &["--subresource=status"], json!({"status": {"images": [{"names": names}]}})).await;
    };
    images(&["localhost/muster:1"]).await;

    // The API gives every new Node the taint not-ready.
    has_looked(&lab, "list_pods").await;
    assert!(!is_evicted(&standby).await, "no replica could run on b");

    ready(&leader, "False").await;
    patch(&lab, "node/b", &[], json!({"spec": {"taints": [{"key": CONTROL_PLANE, "effect": "NoSchedule"}]}})).await;
    has_looked(&lab, "list_pods").await;
    assert!(!is_evicted(&standby).await, "it was the only one that was ready");

    images(&["localhost/other:1"]).await;
    ready(&leader, "True").await;
    has_looked(&lab, "list_pods").await;
    assert!(!is_evicted(&standby).await, "b lacks the image");

    images(&["localhost/muster:1"]).await;
    until("the standby is evicted", async || is_evicted(&standby).await).await;
    assert!(!is_evicted(&leader).await);
}
