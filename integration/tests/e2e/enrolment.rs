//! The built-in CA.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use muster_common::{
    enrol::{Enrolled, enrol},
    tls::{Credentials, Source},
};
use muster_lab::*;
use muster_proto::v1::{agent_client::AgentClient, enrolment_client::EnrolmentClient};
use rcgen::SigningKey;
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::identity::{code, report_for};

pub fn built_in(voters: &[&'static str]) -> Setup {
    Setup { built_in_ca: true, ..Setup::voters(voters) }
}

async fn try_enrol(lab: &Lab, token: &str, name: &str) -> Result<Source, Status> {
    let bundle = lab.project_bundle().await;
    let channel = lab.channel("one", Credentials::new(&bundle, None).unwrap().fixed());
    let Enrolled { certificate, key } = enrol(channel, token, name, Some(Duration::from_hours(1000))).await?;
    Ok(Credentials::new(&bundle, Some((&certificate, &key))).unwrap().fixed())
}

/// The same token with other times, signed by the cluster's own key.
fn shifted(token: &str, seconds: i64) -> String {
    let parts: Vec<&str> = token.split('.').collect();
    let mut claims: Value = serde_json::from_slice(&BASE64.decode(parts[1]).unwrap()).unwrap();
    for time in ["iat", "nbf", "exp"] {
        claims[time] = json!(claims[time].as_i64().unwrap() + seconds);
    }
    let signed = format!("{}.{}", parts[0], BASE64.encode(claims.to_string()));
    format!("{signed}.{}", BASE64.encode(api::TOKEN_KEY.sign(signed.as_bytes()).unwrap()))
}

fn secrets(lab: &Lab) -> Api<Secret> {
    Api::namespaced(lab.kube(), NAMESPACE)
}

#[tokio::test]
async fn only_a_current_token_of_this_nodes_agent_earns_its_certificate() {
    let lab = Lab::start(built_in(&["a"])).await;
    lab.create_node("w").await;
    let good = lab.project_token("w").await;
    let for_muster = || json!({"audiences": ["muster"]});
    for (token, name, reason) in [
        (lab.token("muster-agent", json!({})).await, "w", "audience"),
        (lab.token("muster-coordinator", for_muster()).await, "w", "use the service account muster-agent"),
        (lab.token("muster-agent", for_muster()).await, "w", "names no Node"),
        (shifted(&good, -100_000), "w", "expired"),
        (good.clone(), "a", "the token is from node w"),
        ("garbage".to_owned(), "w", "refused"),
    ] {
        let refusal = try_enrol(&lab, &token, name).await.err().unwrap();
        assert!(refusal.message().contains(reason), "{refusal:?}");
    }
    let credentials = try_enrol(&lab, &shifted(&good, -1), "w").await.unwrap();
    let certificate = credentials.borrow().certificate.clone().unwrap();
    assert_eq!(certificate.identity.unwrap().uri(), "spiffe://muster/node/w");
    assert!(certificate.not_after <= muster_common::clock::unix_now() + 24 * 3600);

    // The Node is replaced. Neither the token nor the certificate carries over, even on an open stream.
    let mut agent = AgentClient::new(lab.channel(&lab.leader().await, credentials));
    let mut stream = agent.report(report_for("w")).await.unwrap().into_inner();
    stream.message().await.unwrap();
    lab.delete_node("w").await;
    lab.create_node("w").await;
    assert_eq!(code(stream.message().await), Code::Unauthenticated);
    assert_eq!(code(agent.report(report_for("w")).await), Code::Unauthenticated);
    assert!(try_enrol(&lab, &good, "w").await.err().unwrap().message().contains("earlier Node"));

    let anonymous =
        EnrolmentClient::new(lab.channel("one", Credentials::new(&lab.project_bundle().await, None).unwrap().fixed()));
    until("a flood is turned away", async || {
        let call = async |_| code(anonymous.clone().enrol(muster_proto::v1::EnrolRequest::default()).await);
        futures::future::join_all((0..60).map(call)).await.contains(&Code::ResourceExhausted)
    })
    .await;
    for process in lab.coordinators.values().chain(lab.agents.values()) {
        assert!(!process.log().contains("eyJ") && !process.log().contains("PRIVATE KEY"));
    }
}

#[tokio::test]
async fn replicas_that_start_together_make_one_ca_and_restart_while_the_api_is_down() {
    let mut lab = Lab::bare(built_in(&["a"])).await;
    for name in ["one", "two", "three"] {
        lab.spawn_coordinator(name, &[]);
    }
    let files = lab.operator_files().await;
    for name in ["one", "two", "three"] {
        until("it serves", async || {
            lab.operator(name).await.get_status(muster_proto::v1::GetStatusRequest::default()).await.is_ok()
        })
        .await;
    }
    assert_eq!(lab.project_bundle().await.matches("BEGIN").count(), 1);
    let writes = async |verb: &str| lab.api_requests(&[r#"resource="secrets""#, r#"code="20"#, verb]).await;
    assert_eq!((writes(r#"verb="POST""#).await, writes(r#"verb="PUT""#).await), (1.0, 0.0));

    let secret = secrets(&lab).get("muster-ca").await.unwrap();
    secret.data.unwrap().iter().for_each(|(name, value)| drop(write(lab.path("volume").join(name), &value.0)));
    lab.api_server = None;
    lab.start_coordinator_with("one", &[&flag("ca-dir", lab.path("volume"))]).await;
    let mut operator = muster_proto::v1::cluster_client::ClusterClient::new(lab.channel("one", files.load()));
    let status =
        operator.get_status(muster_proto::v1::GetStatusRequest::default()).await.unwrap().into_inner().status.unwrap();
    assert_eq!(status.quorum.unwrap().healthy, 1);
}

#[tokio::test]
async fn certificates_renew_and_the_ca_rotates_without_losing_an_agent() {
    let mut lab = Lab::start(Setup { flags: vec!["--certificate-lifetime=16s"], ..built_in(&["a"]) }).await;
    let old = lab.project_bundle().await;
    lab.kubectl(&["-n", NAMESPACE, "annotate", "secret", "muster-ca", "etcd-muster.dev/rotate=now"]).await.ok();
    until("both are trusted", async || lab.project_bundle().await.matches("BEGIN").count() == 2).await;
    until("the old one is retired", async || !lab.project_bundle().await.contains(&old)).await;
    // Before anything else enrols.
    let enrolments = async |metric: &str| {
        let at = async |name| lab.total(name, metric, &[r#"method="Enrol""#]).await;
        at("one").await + at("two").await
    };
    until("the agent has renewed twice", async || enrolments("muster_call_duration_seconds_count").await >= 3.0).await;
    assert_eq!(enrolments("muster_call_errors_total").await, 0.0);
    lab.settled_when("the agent is there", |status| status.agents.len() == 1).await;
    // A handshake that fails reaches no counter.
    assert!(!lab.agents["a"].log().contains("cannot enrol"));

    // A Secret that cannot be read is left alone, and deleting it gives a new CA at once.
    let newer = json!({"stringData": {"authorities.json": r#"{"version":2}"#}});
    let written = secrets(&lab).patch("muster-ca", &Default::default(), &kube::api::Patch::Merge(newer)).await.unwrap();
    lab.coordinators["one"].logs("format version 2").await;
    lab.cli(&["status"]).await.ok();
    assert_eq!(secrets(&lab).get("muster-ca").await.unwrap().resource_version(), written.resource_version());
    let old = lab.project_bundle().await;
    let certificates = || lab.agents["a"].log().matches("enrolled").count();
    let before = certificates();
    secrets(&lab).delete("muster-ca", &Default::default()).await.unwrap();
    until("there is a new CA", async || lab.project_bundle().await != old).await;
    // Until then status may still show its stream from under the old CA.
    until("the agent enrols again", async || certificates() > before).await;
    lab.settled_when("the agent is back", |status| status.agents.len() == 1).await;
    assert!(lab.agents.get_mut("a").unwrap().is_running());
}
