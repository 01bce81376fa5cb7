//! From a change to its write. Rounds of muster and of the bare calls alternate.

use std::time::{Duration, Instant};

use kube::ResourceExt;
use muster_common::report::{Claim, Report, Role};
use muster_lab::*;
use muster_proto::v1::agent_client::AgentClient;
use serde_json::json;

use crate::{
    observe::{Key, Object, pause},
    report::{Samples, Target, compare},
};

const ROUNDS: usize = 200;
const REST: Duration = Duration::from_millis(25);

pub async fn run(lab: &mut Lab) {
    address_to_key(lab).await;
    lab.agents.remove("c");
    report_to_node(lab).await;
    lab.start_agent("c", &["--role=control-plane"]).await;
}

async fn address_to_key(lab: &Lab) {
    let (mut ours, mut bare) = (Samples::default(), Samples::default());
    let (mut our_key, mut bare_key) = (Key::watch(lab, API_ADDRESSES).await, Key::watch(lab, "bare/list").await);
    for round in 0..ROUNDS {
        let address = format!("192.0.2.{}", 1 + round % 200);
        pause(REST).await;
        let started = Instant::now();
        lab.serve_api_at(&[&address]).await;
        our_key.written().await;
        ours.push(started.elapsed());

        pause(REST).await;
        let started = Instant::now();
        lab.slice(("default", "bare"), "bare", &[&address]).await;
        lab.etcd("a").put("bare/list", address, None).await.unwrap();
        bare_key.written().await;
        bare.push(started.elapsed());
    }
    compare("Address change → key written", &ours, &bare, Target::AtMost(1.5));
}

async fn report_to_node(lab: &Lab) {
    lab.create_node("bare").await;
    let (mut ours, mut bare) = (Samples::default(), Samples::default());
    let (mut our_node, mut bare_node) =
        (Object::watch(lab.nodes(), "c").await, Object::watch(lab.nodes(), "bare").await);
    let mut agent = AgentClient::new(lab.channel(&lab.leader().await, lab.muster_ca.credentials("node/c")));
    let member = Some(Claim { name: lab.members["c"].name.parse().unwrap(), address: lab.ip("c") });
    let request = |role: Role| {
        Report { role, member: member.clone(), addresses: [lab.ip("c")].into(), unseen: None }
            .to_request(&"c".parse().unwrap())
    };
    let mut _live = agent.report(request(Role::ControlPlane)).await.unwrap();
    for round in 0..ROUNDS {
        let is_control_plane = round % 2 == 1;
        pause(REST).await;
        let started = Instant::now();
        _live =
            agent.report(request(if is_control_plane { Role::ControlPlane } else { Role::EtcdOnly })).await.unwrap();
        our_node.becomes(|node| node.labels().contains_key(CONTROL_PLANE) == is_control_plane).await;
        ours.push(started.elapsed());

        pause(REST).await;
        let started = Instant::now();
        lab.etcd("a").put("bare/record", round.to_string(), None).await.unwrap();
        lab.edit("bare", json!({"labels": {"round": round.to_string()}})).await;
        bare_node.becomes(|_| true).await;
        bare.push(started.elapsed());
    }
    compare("Agent report → Node patched", &ours, &bare, Target::AtMost(2.0));
}
