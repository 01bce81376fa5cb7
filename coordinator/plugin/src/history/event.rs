//! The Event that every undelete leaves. It comes before the first write, so a run that is killed has one too.

use k8s_openapi::{
    api::core::v1::{Event, EventSource, Namespace, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{Api, ResourceExt, api::PostParams};
use muster_common::text::excerpt;
use muster_history::{Key, key::EVENTS, undelete::Found};
use muster_kube::call;

use super::{
    etcd::Survey,
    site::Site,
    words,
    worker::{OfEtcd, json},
};
use crate::{
    connect,
    failure::{Exit, Failure, Result},
    flags::Global,
    route,
};

/// Through the API if that can be reached, and otherwise straight into etcd.
pub async fn leave(global: &Global, site: &mut Site<'_>, survey: &Survey, found: &Found, count: usize) -> Result<()> {
    let what = format!(
        "is undeleting {}: {} as of revision {}",
        Key::of(&found.root),
        words::objects(count as u64),
        found.revision
    );
    let through_api = async {
        let (client, deadline) = (route::api_client(global).await?, global.deadline());
        // With --direct, the kubeconfig may be for another cluster.
        if site.is_etcd_here {
            let own = call("get_namespace", deadline, Api::<Namespace>::all(client.clone()).get("kube-system")).await?;
            if survey.kubernetes_uid.as_ref().is_some_and(|uid| own.uid().as_ref() != Some(uid)) {
                return Err(Failure::new(Exit::Usage, "the kubeconfig is for another cluster"));
            }
        }
        let event = event(found, &format!("{} {what}", connect::user_name(&client, deadline).await));
        let events: Api<Event> = Api::namespaced(client, &event.namespace().unwrap_or_default());
        Ok(call("create_event", deadline, events.create(&PostParams::default(), &event)).await?)
    };
    if through_api.await.is_ok() {
        return Ok(());
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut event = event(found, &format!("Someone on the machine {host} {what}"));
    // kube-apiserver would have added these two.
    let hex = format!("{:032x}", fastrand::u128(..));
    event.metadata.uid = Some([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"));
    event.metadata.creation_timestamp = event.first_timestamp.clone();
    let key =
        Key { folder: EVENTS, namespace: &event.namespace().unwrap_or_default(), name: &event.name_any() }.in_etcd();
    site.ask_etcd(OfEtcd::CreateEvent { key, json: json(event)? }).await
}

fn event(found: &Found, message: &str) -> Event {
    let (key, now, root) = (Key::of(&found.root), Time(Timestamp::now()), found.objects.get(&found.root));
    let (api_version, kind) = root.and_then(|root| root.api_version_and_kind()).unzip();
    let namespace = Some(key.namespace.to_owned()).filter(|namespace| !namespace.is_empty());
    Event {
        metadata: ObjectMeta {
            name: Some(format!("muster-undelete-{:016x}", fastrand::u64(..))),
            // That is where Kubernetes keeps the Events of objects that have no namespace.
            namespace: namespace.clone().or(Some("default".to_owned())),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version,
            kind,
            namespace,
            name: Some(key.name.to_owned()),
            uid: root.map(|root| root.summary.uid.clone()),
            ..ObjectReference::default()
        },
        type_: Some("Normal".to_owned()),
        reason: Some("Undelete".to_owned()),
        message: Some(excerpt(message, 900)),
        source: Some(EventSource { component: Some("muster".to_owned()), host: None }),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..Event::default()
    }
}
