//! `undelete`, on one member with a recorder. The kubeadm suite has the cases that need kubelets.

use std::collections::BTreeMap;

use muster_lab::{
    objects::{shop, widget, widgets},
    proxy::{Moment, Strike, Write},
    shown::printed_command,
    *,
};
use serde_json::json;

async fn stored(lab: &Lab, prefix: &str) -> BTreeMap<Vec<u8>, Vec<u8>> {
    lab.keys(prefix).await.into_iter().map(etcd_client::KeyValue::into_key_value).collect()
}

#[tokio::test]
async fn a_namespace_and_a_deployment_come_back_with_their_uids_under_the_real_controllers() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    let _controllers = lab.start_controllers();
    lab.kubectl(&["apply", &shop()]).await.ok();
    lab.run("create configmap unwanted -n shop").await;
    lab.has_pods("shop", 2).await;
    let _recorder = lab.start_recording().await;
    lab.undelete(&["ns/shop", "-y"]).await.exits(4).says("has not been deleted");
    lab.run("delete configmap unwanted -n shop").await;
    let before = lab.uids_in("shop").await;
    let address = "get service web -n shop -o=jsonpath={.spec.clusterIP}:{.spec.ports[0].nodePort}";
    let had_address = lab.run(address).await;

    lab.run(r#"patch secret till -n shop -p={"metadata":{"finalizers":["example.com/hold"]}}"#).await;
    lab.run("delete namespace shop --wait=false").await;
    until("it waits for the Secret", async || lab.run("get namespace shop -o=json").await.contains("example.com/hold"))
        .await;
    lab.undelete(&["ns/shop", "-y"]).await.exits(4).says("still terminating").says("example.com/hold");
    lab.look_back(&["history", "--deleted"]).await.says("still terminating").says("once it has gone");
    lab.run(r#"patch secret till -n shop -p={"metadata":{"finalizers":null}}"#).await;
    lab.run("wait namespace shop --for=delete --timeout=1m").await;
    lab.run("create configmap meanwhile").await;

    let listed = lab.look_back(&["history", "--deleted", "-o=json"]).await.json();
    let line = |at: usize| json!([listed["deletions"][at]["name"], listed["deletions"][at]["tookAlong"]]);
    assert_eq!(
        [line(0), line(1), line(2)],
        [json!(["unwanted", 0]), json!(["shop", before.len()]), json!([null, null])]
    );
    lab.look_back(&["history", "deploy/web", "-n=shop"]).await.says("kubectl muster undelete namespace/shop --from");
    lab.undelete(&["deploy/web", "-n=shop", "-y"]).await.exits(4).says("kubectl muster undelete namespace/shop --from");
    lab.undelete(&["ns/shop", "--dry-run"]).await.exits(0).says("deployments.apps: web").says("make again: pods (2)");
    lab.undelete(&["ns/shop"]).await.exits(2).says("give --yes");
    assert!(
        lab.value("/registry/namespaces/shop").await.is_none()
            && lab.keys("/registry/events/default/muster-undelete").await.is_empty()
    );

    lab.undelete(&["ns/shop", "-y"]).await.exits(0).says(&format!("Put back {} objects.", before.len() + 1));
    lab.has_pods("shop", 2).await;
    assert_eq!((lab.uids_in("shop").await, lab.run(address).await), (before.clone(), had_address));
    lab.run("get configmap meanwhile").await;
    assert!(
        lab.run("get events --field-selector=reason=Undelete").await.contains("admin is undeleting namespace/shop")
    );
    lab.undelete(&["ns/shop", "-y"]).await.exits(0).says("Nothing is missing.");

    let replica_set = lab.run("get rs -n shop -o=name").await;
    for cascade in ["background", "foreground"] {
        lab.run(&format!("delete deployment web -n shop --cascade={cascade}")).await;
        lab.has_pods("shop", 0).await;
        let refused = lab.undelete(&[replica_set.trim(), "-n=shop", "-y"]).await.exits(4);
        refused.says("garbage collector").says("undelete deployment/web -n shop");
        lab.look_back(&["history", "--deleted", "-n=shop"]).await.says("deployment/web with 1 object The backup");
        lab.undelete(&["deploy", "web", "-n=shop", "-y"]).await.exits(0).says("Put back 2 objects.");
        lab.has_pods("shop", 2).await;
        assert_eq!(lab.uids_in("shop").await, before);
    }
}

#[tokio::test]
async fn nothing_is_overwritten_and_nothing_goes_back_that_would_clash_or_that_the_api_could_not_read() {
    let lab = Lab::bare(Setup::voters(&["a"])).await;
    let _recorder = lab.start_recording().await;
    lab.run("create configmap settings --from-literal=a=old").await;
    lab.run("delete configmap settings").await;
    lab.run("create configmap settings --from-literal=a=new").await;
    let refused = lab.undelete(&["cm/settings", "-y"]).await.exits(4).says("Another object has its name now");
    assert_eq!(lab.run("get configmap settings -o=jsonpath={.data.a}").await, "new");
    lab.run("delete configmap settings").await;
    let command =
        printed_command(&Output { stdout: refused.stderr.replace("$ ", ""), ..refused }, "kubectl muster").unwrap();
    lab.cli(&Vec::from_iter(command.split(' ').skip(2).chain(["-y"]))).await.exits(0);
    assert_eq!(lab.run("get configmap settings -o=jsonpath={.data.a}").await, "old");

    lab.run("create service clusterip first --tcp=80 --clusterip=10.96.7.7").await;
    lab.run("create service nodeport door --tcp=80 --node-port=30007").await;
    lab.run("delete service first door").await;
    lab.run("create service clusterip second --tcp=80 --clusterip=10.96.7.7").await;
    lab.run("create service nodeport gate --tcp=80 --node-port=30007").await;
    lab.undelete(&["svc/first", "-y"]).await.exits(4).says("service/second -n default has the IP 10.96.7.7 now");
    lab.undelete(&["svc/door", "-y"]).await.exits(4).says("has the node port 30007 now");
    lab.create_node("n").await;
    lab.run("delete node n").await;
    lab.undelete(&["node/n", "-y"]).await.exits(4).says("Restart the kubelet");

    lab.apply(&widgets("v1")).await;
    for name in ["one", "two"] {
        lab.apply(&widget("default", name)).await;
    }
    let before = stored(&lab, "/registry/example.com/").await;
    lab.run("delete crd widgets.example.com").await;
    // The API then deletes the APIService that it had made for the group, which nobody wants back.
    until("that has gone", async || lab.kubectl(&["get", "apiservice", "v1.example.com"]).await.code != 0).await;
    let listed = lab.look_back(&["history", "--deleted"]).await.says("crd/widgets.example.com with 2 objects");
    listed.says("undelete crd/widgets.example.com");
    lab.undelete(&["crd/widgets.example.com", "-y"]).await.exits(0);
    until("the API serves them", async || lab.kubectl(&["get", "wg", "one", "two"]).await.code == 0).await;
    assert_eq!(stored(&lab, "/registry/example.com/").await, before);

    let at = format!("--at={}", lab.revision().await);
    lab.run("delete crd widgets.example.com").await;
    lab.apply(&widgets("v2")).await;
    lab.undelete(&["crd/widgets.example.com", "-y"]).await.exits(3).says("no longer has that version");
    assert!(lab.keys("/registry/example.com/").await.is_empty());
    lab.run("delete crd widgets.example.com").await;
    lab.apply(&widgets("v1")).await;
    lab.apply(&widget("default", "one")).await;
    let newer = lab.value("/registry/example.com/widgets/default/one").await;
    let done = lab.undelete(&["crd/widgets.example.com", &at, "-y", "-o=json"]).await.exits(3).json();
    let states = Vec::from_iter(done["objects"].as_array().unwrap().iter().map(|it| it["state"].as_str().unwrap()));
    assert_eq!(states, ["conflict", "conflict", "putBack"]);
    assert_eq!(lab.value("/registry/example.com/widgets/default/one").await, newer);
}

#[tokio::test]
async fn an_encrypted_secret_comes_back_unless_its_key_may_have_been_retired() {
    let mut lab = Lab::bare(Setup::voters(&["a"])).await;
    let encrypt_with = async |lab: &mut Lab, name: &str| {
        let provider = json!({"aesgcm": {"keys": [{"name": name, "secret": "bGFiLWxhYi1sYWItbGFiLQ=="}]}});
        let resources = json!([{"resources": ["secrets"], "providers": [provider]}]);
        let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources});
        lab.setup.api_flags =
            vec![flag("encryption-provider-config", write(lab.path("encryption.json"), config.to_string()))];
        lab.start_api("a").await;
    };
    encrypt_with(&mut lab, "old").await;
    let _recorder = lab.start_recording().await;
    lab.run("create secret generic till --from-literal=code=opensesame").await;
    let read = "get secret till -o=jsonpath={.metadata.uid}{.data.code}";
    let before = lab.run(read).await;
    lab.run("delete secret till").await;
    lab.look_back(&["history", "secret/till"]).await.says("created (encrypted)");
    lab.undelete(&["secret/till", "-y"]).await.exits(0);
    assert_eq!(lab.run(read).await, before);
    lab.undelete(&["secret/till", "-y"]).await.exits(0).says("Nothing is missing.");

    lab.run("delete secret till").await;
    encrypt_with(&mut lab, "new").await;
    lab.run("create secret generic other").await;
    lab.undelete(&["secret/till", "-y"]).await.exits(4).says("the provider aesgcm:v1:old");
    lab.run("get secrets").await;
}

#[tokio::test]
async fn a_run_that_is_killed_at_any_write_is_finished_by_the_next_and_a_late_write_overwrites_nothing() {
    const PREFIXES: [&str; 3] =
        ["/registry/namespaces/shop", "/registry/configmaps/shop/", "/registry/deployments/shop/"];
    let lab = Lab::bare(Setup { proxied: true, ..Setup::voters(&["a"]) }).await;
    lab.kubectl(&["apply", &shop()]).await.ok();
    let maps: kube::Api<k8s_openapi::api::core::v1::ConfigMap> = kube::Api::namespaced(lab.kube(), "shop");
    let mut owners = json!([]);
    for number in 0..110 {
        let map = json!({"metadata": {"name": format!("m{number}"), "ownerReferences": if number < 3 { owners } else { json!([]) }}});
        let made = maps.create(&Default::default(), &serde_json::from_value(map).unwrap()).await.unwrap().metadata;
        owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": made.name, "uid": made.uid}]);
    }
    let _recorder = lab.start_recording().await;
    let all = async || futures::future::join_all(PREFIXES.map(|prefix| stored(&lab, prefix))).await;
    let (before, at) = (all().await, format!("--at={}", lab.revision().await));
    let (from, endpoints) = (flag("from", lab.backup_folder()), format!("--etcd-endpoints={}", lab.client_url("a")));
    let start = |skip: usize, moment: Moment| {
        lab.trap.arm(Strike { only: Write::Key, skip, moment, victim: None });
        let mut undelete = lab.cli_command(&["undelete", "ns/shop", "-y", &at, &from, &endpoints]);
        Process::spawn(undelete.args(lab.cluster_ca.issue("direct", &[]).flags("etcd")), lab.path("undelete.log"))
    };
    let wipe = async || {
        for prefix in PREFIXES {
            lab.etcd("a").delete(prefix, Some(etcd_client::DeleteOptions::new().with_prefix())).await.unwrap();
        }
    };
    // Two transactions for the first wave, and one for the third generation.
    for (skip, moment) in
        [(0, Moment::Before), (0, Moment::After), (1, Moment::After), (2, Moment::After), (1, Moment::Late)]
    {
        wipe().await;
        let killed = start(skip, moment);
        lab.trap.springs().await;
        drop(killed);
        assert_eq!(all().await == before, skip == 2);
        assert!(all().await[2].is_empty() || skip > 0, "the Deployment came before its ConfigMaps");
        lab.undelete(&["ns/shop", "-y", &at]).await.exits(0);
        assert!(all().await == before, "after a kill {moment:?} write {skip}");
    }
    assert!(!lab.trap.deliver().await);
}
