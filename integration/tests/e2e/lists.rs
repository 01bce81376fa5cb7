//! The two address lists in etcd.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::{core::v1::Endpoints, discovery::v1::EndpointSlice};
use kube::Api;
use muster_lab::*;
use serde_json::{from_value, json};
use tokio::{net::TcpListener, time::sleep};

const SERVICE: (&str, &str) = ("default", "kubernetes");

async fn lab() -> Lab {
    Lab::start(Setup { own_slices: true, ..Setup::voters(&["a"]) }).await
}

async fn revision(lab: &Lab) -> i64 {
    lab.keys(API_ADDRESSES).await[0].mod_revision()
}

/// Stands at the stopped API's address, and hangs up on each caller.
async fn connections_in(lab: &Lab, window: Duration) -> usize {
    let listener = TcpListener::bind(lab.address("api", api::PORT)).await.unwrap();
    let connections = stream::repeat(()).then(|()| listener.accept()).map(Result::unwrap);
    connections.take_until(sleep(window)).count().await
}

async fn endpoints(lab: &Lab, (namespace, name): (&str, &str), address: &str) {
    let subset =
        json!({"addresses": [{"ip": address}], "notReadyAddresses": [{"ip": "192.0.2.99"}], "ports": [{"port": 8443}]});
    let object = from_value(json!({"metadata": {"name": name}, "subsets": [subset]})).unwrap();
    Api::<Endpoints>::namespaced(lab.kube(), namespace).create(&Default::default(), &object).await.unwrap();
}

#[tokio::test]
async fn only_the_kubernetes_service_counts_and_slices_come_before_endpoints() {
    let lab = lab().await;
    endpoints(&lab, SERVICE, "192.0.2.1").await;
    lab.list_becomes(API_ADDRESSES, &["192.0.2.1:8443"]).await;

    let before = lab.keys(API_ADDRESSES).await[0].version();
    for other in [("default", "web"), ("kube-system", "kubernetes")] {
        endpoints(&lab, other, "192.0.2.7").await;
        lab.slice(other, "other", &["192.0.2.8"]).await;
    }
    lab.serve_api_at(&["192.0.2.2"]).await;
    lab.list_becomes(API_ADDRESSES, &["192.0.2.2:6443"]).await;
    assert_eq!(lab.keys(API_ADDRESSES).await[0].version(), before + 1);
}

#[tokio::test]
async fn the_list_is_exactly_the_ready_set_across_slices_in_numeric_order() {
    let lab = lab().await;
    lab.slice(SERVICE, "one", &["192.0.2.10", "192.0.2.9"]).await;
    lab.slice(SERVICE, "two", &["192.0.2.9", "192.0.2.100"]).await;
    lab.slice(SERVICE, "six", &["2001:db8::1"]).await;
    lab.list_becomes(API_ADDRESSES, &["192.0.2.9:6443", "192.0.2.10:6443", "192.0.2.100:6443", "[2001:db8::1]:6443"])
        .await;

    let slices: Api<EndpointSlice> = Api::namespaced(lab.kube(), "default");
    slices.delete("six", &Default::default()).await.unwrap();
    lab.slice(SERVICE, "one", &["192.0.2.1"]).await;
    lab.list_becomes(API_ADDRESSES, &["192.0.2.1:6443", "192.0.2.9:6443", "192.0.2.100:6443"]).await;
    let mixed = json!({"ports": [], "endpoints": [{"addresses": ["192.0.2.2"]}, {"addresses": ["192.0.2.3"], "conditions": {"ready": false}}]});
    slices.patch("two", &Default::default(), &kube::api::Patch::Merge(mixed)).await.unwrap();
    lab.list_becomes(API_ADDRESSES, &["192.0.2.1:6443", "192.0.2.2:443"]).await;
}

#[tokio::test]
async fn empty_is_never_written_and_an_edit_is_repaired_unless_it_is_the_same_set() {
    let lab = lab().await;
    let good = ["192.0.2.1:6443", "192.0.2.2:6443"];
    lab.serve_api_at(&["192.0.2.1", "192.0.2.2"]).await;
    lab.list_becomes(API_ADDRESSES, &good).await;
    let before = revision(&lab).await;
    for addresses in [&[][..], &["192.0.2.2", "192.0.2.1"]] {
        lab.serve_api_at(addresses).await;
        lab.renewals(1).await;
        lab.settled().await;
        assert_eq!(revision(&lab).await, before);
    }

    for edit in ["not json", "[]", r#"["192.0.2.1:6443"]"#] {
        lab.put(API_ADDRESSES, edit).await;
        lab.list_becomes(API_ADDRESSES, &good).await;
    }
    let as_k3s_might = r#"["192.0.2.2:6443", "192.0.2.1:6443"]"#;
    lab.put(API_ADDRESSES, as_k3s_might).await;
    lab.settled_when("muster sees it", |status| status.api_addresses.first().is_some_and(|first| first == good[1]))
        .await;
    assert_eq!(lab.value(API_ADDRESSES).await.unwrap(), as_k3s_might);
}

#[tokio::test]
async fn the_list_follows_after_a_compaction_and_a_restart_of_the_api() {
    let mut lab = lab().await;
    lab.serve_api_at(&["192.0.2.1"]).await;
    lab.list_becomes(API_ADDRESSES, &["192.0.2.1:6443"]).await;
    lab.api_server = None;
    let connections = connections_in(&lab, Duration::from_secs(3)).await;
    // Two replicas that back off make about 50, and two that do not make many hundreds.
    assert!((1..200).contains(&connections), "it spun while the API was down: {connections} connections");
    let mut etcd = lab.etcd("a");
    let now = etcd.put("filler", "", None).await.unwrap().header().unwrap().revision();
    etcd.compact(now, None).await.unwrap();
    lab.start_api("a").await;

    lab.serve_api_at(&["192.0.2.2"]).await;
    lab.list_becomes(API_ADDRESSES, &["192.0.2.2:6443"]).await;
    assert!(lab.coordinators.values_mut().all(Process::is_running));

    lab.renewals(1).await;
    let lists = lab.api_requests(&[r#"resource="endpointslices""#, r#"verb="LIST""#, r#"code="200""#]).await;
    assert!((1.0..20.0).contains(&lists), "it spun after the compaction: {lists} lists");
}

#[tokio::test]
async fn a_node_leaves_the_endpoints_with_its_node_and_not_with_its_agent() {
    let mut lab = lab().await;
    lab.start_agent("a", &["--role=control-plane", "--address=2001:DB8:0::A,192.0.2.1"]).await;
    lab.create_node_at("plain", "192.0.2.5", json!({CONTROL_PLANE: ""})).await;
    let all = ["192.0.2.1", "192.0.2.5", "2001:db8::a"];
    lab.list_becomes(ENDPOINTS, &all).await;

    lab.agents.clear();
    assert_eq!(
        lab.settled_when("the agent has gone", |status| status.agents.is_empty()).await.controlplane_endpoints,
        all
    );
    lab.delete_node("plain").await;
    lab.list_becomes(ENDPOINTS, &["192.0.2.1", "2001:db8::a"]).await;
}
