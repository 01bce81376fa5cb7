//! Kubernetes objects to delete and bring back, and the controllers that act on them.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::{Value, json};

use crate::{Lab, Output, Process, flag, process::tool, repository, until, write};

/// The namespaced types whose objects must keep their UIDs.
pub const KEPT: &str = "deploy,rs,sts,controllerrevisions,job,svc,secret,cm,sa,role,rolebinding,pvc";

pub fn shop() -> String {
    flag("filename", repository().join("integration/shop.yaml"))
}

/// A definition of `widgets.example.com`, whose short name is `wg`.
pub fn widgets(version: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com", "scope": "Namespaced",
            "names": {"plural": "widgets", "singular": "widget", "kind": "Widget", "shortNames": ["wg"]},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

pub fn widget(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": namespace, "name": name}})
}

/// By kind and name, from `kubectl get -o json`.
pub fn uids(list: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let entry = |it: &Value| (text(&it["kind"]) + "/" + &text(&it["metadata"]["name"]), text(&it["metadata"]["uid"]));
    list["items"].as_array().unwrap().iter().map(entry).collect()
}

impl Lab {
    /// The real kube-controller-manager, with the controllers that delete things, and those that make them again.
    pub fn start_controllers(&self) -> Process {
        let controllers = "--controllers=namespace,garbagecollector,deployment,replicaset,serviceaccount";
        let mut manager = tool("kube-controller-manager");
        manager.args([&flag("kubeconfig", self.kubeconfig("admin")), controllers]);
        manager.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=200"]);
        Process::spawn(&mut manager, self.path("kube-controller-manager.log"))
    }

    pub fn backup_folder(&self) -> PathBuf {
        self.path("backup")
    }

    /// Starts a recorder beside the first voter, and waits for its base.
    pub async fn start_recording(&self) -> Process {
        let recorder = self.record(self.setup.voters[0], &self.backup_folder(), &[]);
        self.recorded(&self.backup_folder()).await;
        recorder
    }

    /// `history` or `top` from that recorder's folder, once it is up to date, with no cluster.
    pub async fn look_back(&self, args: &[&str]) -> Output {
        self.recorded(&self.backup_folder()).await;
        Output::of(self.setup.build.command("kubectl-muster").args(args).arg(flag("from", self.backup_folder()))).await
    }

    pub async fn undelete(&self, args: &[&str]) -> Output {
        let from = flag("from", self.backup_folder());
        self.directly(self.setup.voters[0], &[&["undelete", &from], args].concat()).await
    }

    /// It tries again, since a new type takes a moment to be served.
    pub async fn apply(&self, object: &Value) {
        let file = flag("filename", write(self.path("object.json"), object.to_string()));
        until("the object is taken", async || self.kubectl(&["apply", &file]).await.code == 0).await;
    }

    /// kubectl, with its arguments split at spaces. It must succeed.
    pub async fn run(&self, line: &str) -> String {
        self.kubectl(&Vec::from_iter(line.split(' '))).await.ok()
    }

    pub async fn uids_in(&self, namespace: &str) -> BTreeMap<String, String> {
        uids(&self.kubectl(&["get", KEPT, "-n", namespace, "-o=json"]).await.exits(0).json())
    }

    pub async fn has_pods(&self, namespace: &str, count: usize) {
        let pods = async || self.run(&format!("get pods -n {namespace} -o=name")).await.lines().count();
        until(&format!("{namespace} has {count} Pods"), async || pods().await == count).await;
    }
}
