//! The plugin chooses its cluster and its user as kubectl does.

use std::{
    fs,
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use muster_lab::*;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::enrolment::built_in;

#[tokio::test]
async fn it_reads_the_files_and_takes_the_flags_that_kubectl_does() {
    let lab = Lab::start(built_in(&["a"])).await;
    lab.settled().await;
    let status = async |variables: &[(&str, &str)]| {
        let mut command = lab.cli_command(&["status"]);
        // As in a Pod of another cluster.
        command.env_remove("KUBECONFIG").env("HOME", lab.path("me"));
        command.env("KUBERNETES_SERVICE_HOST", lab.ip("other").to_string()).env("KUBERNETES_SERVICE_PORT", "1");
        Output::of(command.envs(variables.iter().copied())).await
    };
    write(lab.path("me/.kube/config"), fs::read(lab.kubeconfig("admin")).unwrap());
    status(&[]).await.exits(0);
    status(&[("KUBECONFIG", "")]).await.exits(0);
    status(&[("KUBECONFIG", &format!("/nonexistent:{}", lab.kubeconfig("admin").display()))]).await.exits(0);
    status(&[("KUBECONFIG", "/nonexistent")]).await.exits(1).says("none of its files is there");

    lab.cli(&["check", "--stop", "node/typo"]).await.exits(2).says("there is no Node typo");
    lab.cli(&["keep", "nodes/a", "--request-timeout=10"]).await.exits(0).says("nothing has changed");
    lab.cli(&["status", "--as=nobody", "--request-timeout=0"]).await.exits(1).says(r#"User "nobody""#);
    lab.cli(&["status", "--as=nobody", "--as-group=system:masters", "--cluster=lab", "--user=admin"]).await.exits(0);
    lab.api_server.as_ref().unwrap().pause();
    lab.cli(&["status", "--request-timeout=200ms"]).await.exits(1).says("no answer in 200ms");
    lab.api_server.as_ref().unwrap().resume();

    let (proxy, was_used) = socks_proxy(lab.address("api", api::PORT)).await;
    let proxied = write(lab.path("proxied"), fs::read(lab.kubeconfig("admin")).unwrap());
    let proxy = format!("--proxy-url=socks5://{proxy}");
    lab.kubectl(&["config", &flag("kubeconfig", &proxied), "set-cluster", "lab", &proxy]).await.ok();
    until("it works", async || lab.cli(&["status", &flag("kubeconfig", &proxied)]).await.code == 0).await;
    assert!(was_used.load(Ordering::Relaxed));
}

#[tokio::test]
async fn a_credential_plugin_runs_once_and_a_pod_with_no_node_gets_plain_words() {
    let lab = Lab::start(built_in(&["a"])).await;
    lab.settled().await;
    let admin = lab.cluster_ca.issue("admin", &[]);
    let [certificate, key] = [admin.cert, admin.key].map(|path| fs::read_to_string(path).unwrap());
    let account = format!("--serviceaccount={NAMESPACE}:muster-viewer");
    lab.kubectl(&["create", "clusterrolebinding", "all", "--clusterrole=cluster-admin", &account]).await.ok();
    let script = write(lab.path("login"), "#!/bin/sh\necho \"$KUBERNETES_EXEC_INFO\" >>\"$RUNS\"\ncat \"$1\"\n");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let (answer, runs) = (lab.path("answer"), lab.path("runs"));
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "command": script, "args": [answer],
        "env": [{"name": "RUNS", "value": runs}], "interactiveMode": "IfAvailable",
    });
    let kubeconfig = flag("kubeconfig", lab.write_kubeconfig("exec", api::PORT, json!({"exec": exec})));
    for credential in [
        json!({"clientCertificateData": certificate, "clientKeyData": key}),
        json!({"token": lab.token("muster-viewer", json!({})).await, "expirationTimestamp": "2999-01-01T00:00:00Z"}),
    ] {
        write(&answer, json!({"status": credential}).to_string());
        write(&runs, "");
        // It connects twice.
        lab.cli(&["version", &kubeconfig]).await.exits(0).says("Coordinator");
        assert_eq!(fs::read_to_string(&runs).unwrap().matches("ExecCredential").count(), 1);
    }
    write(&answer, r#"{"status": "hunter2"}"#);
    assert!(
        !lab.cli(&["status", &kubeconfig]).await.exits(1).says("printed no ExecCredential").stderr.contains("hunter2")
    );

    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "left", "labels": {"app.kubernetes.io/name": "muster", "app.kubernetes.io/component": "coordinator"}},
        "spec": {
            "nodeName": "gone", "serviceAccountName": "muster-agent",
            "containers": [{"name": "c", "image": "none", "ports": [{"name": "grpc", "containerPort": 1}]}],
        },
    });
    lab.kubectl(&["-n", NAMESPACE, "create", &flag("filename", write(lab.path("pod.json"), pod.to_string()))])
        .await
        .ok();
    let running = r#"-p={"status":{"phase":"Running"}}"#;
    lab.kubectl(&["-n", NAMESPACE, "patch", "pod", "left", "--subresource=status", running]).await.ok();
    let said = lab.cli(&["status"]).await.exits(1).says("Pod left").says("not found").stderr;
    assert!(!said.contains('{'), "{said}");
}

/// Takes SOCKS5 with no password, and sends everything to one IPv4 address.
async fn socks_proxy(target: SocketAddr) -> (SocketAddr, Arc<AtomicBool>) {
    let (listener, was_used) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicBool::new(false)));
    let found = (listener.local_addr().unwrap(), was_used.clone());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            client.read_exact(&mut [0; 3]).await.unwrap();
            client.write_all(&[5, 0]).await.unwrap();
            client.read_exact(&mut [0; 10]).await.unwrap();
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await.unwrap();
            was_used.store(true, Ordering::Relaxed);
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await });
        }
    });
    found
}
