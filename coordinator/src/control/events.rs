//! Sends Kubernetes Events, apart from the loop so that they delay nothing.

use k8s_openapi::{
    api::core::v1::{self, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use muster_common::{retry::Retry, text};
use muster_kube::{DEADLINE, call};
use muster_plan::Event;
use tokio::sync::mpsc;

use crate::kubernetes::Kubernetes;

/// Creates each Event directly. kube's Recorder would merge Events that differ only in their message.
pub async fn send_events(kubernetes: Kubernetes, mut queue: mpsc::Receiver<Event>) {
    let mut retry = Retry::unpaced("record Events");
    while let Some(event) = queue.recv().await {
        let api: Api<v1::Event> = Api::namespaced(kubernetes.client(), "default");
        match call("create_event", DEADLINE, api.create(&PostParams::default(), &object(event))).await {
            Ok(_) => retry.succeeded(),
            Err(error) => _ = retry.failed(error),
        }
    }
}

fn object(Event { node, severity, reason, message }: Event) -> v1::Event {
    let now = Time(Timestamp::now());
    v1::Event {
        metadata: ObjectMeta { generate_name: Some("muster-".to_owned()), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Node".to_owned()),
            name: Some(node.name.to_string()),
            uid: Some(node.uid.to_string()),
            ..ObjectReference::default()
        },
        type_: Some(<&str>::from(severity).to_owned()),
        reason: Some(reason.to_owned()),
        message: Some(text::excerpt(&message, 900)),
        source: Some(EventSource { component: Some("muster".to_owned()), host: None }),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..v1::Event::default()
    }
}
