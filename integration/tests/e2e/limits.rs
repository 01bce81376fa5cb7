//! Past each limit comes a clear refusal, and nobody else is held up. Every process here has a memory cap.

use std::fs::File;

use futures::future::join_all;
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use muster_lab::*;
use muster_proto::v1::{
    GetStatusRequest, WatchStatusRequest, agent_client::AgentClient, cluster_client::ClusterClient,
};
use rustix::process::{Resource, Rlimit, prlimit};
use tokio::{io::AsyncReadExt, net::TcpStream};
use tonic::Code;
use tower::ServiceExt;

use crate::identity::{code, report_for};

const CAP: u64 = 96 << 20;

async fn capped() -> Lab {
    raise_descriptor_limit();
    let lab = Lab::start(Setup::voters(&["a"])).await;
    for process in lab.coordinators.values().chain(lab.agents.values()) {
        prlimit(Some(process.pid()), Resource::Data, Rlimit { current: Some(CAP), maximum: Some(CAP) }).unwrap();
    }
    lab
}

/// A new connection reports, and the report is acted on.
async fn others_are_served(lab: &mut Lab, address: &str) {
    lab.start_agent("a", &["--role=control-plane", &format!("--address={address}")]).await;
    lab.list_becomes(ENDPOINTS, &[address]).await;
    lab.settled().await;
    assert!(lab.coordinators.values_mut().all(Process::is_running));
}

#[tokio::test]
async fn floods_stalled_handshakes_and_deaf_watchers_hold_nobody_else_up() {
    let mut lab = capped().await;
    let leader = lab.leader().await;
    let noisy = lab.muster_ca.credentials("node/noisy");
    let mut agent = AgentClient::new(lab.channel(&leader, noisy.clone()));
    let (refused, mut refusals) = tokio::sync::watch::channel(String::new());
    let flood = tokio::spawn(async move {
        loop {
            if let Err(status) = agent.report(report_for("noisy")).await {
                refused.send_replace(status.message().to_owned());
            }
        }
    });
    refusals.wait_for(|message| message.contains("20 times a second")).await.unwrap();
    others_are_served(&mut lab, "192.0.2.1").await;
    flood.abort();

    let greedy = lab.muster_ca.credentials("node/greedy");
    let mut agents: Vec<_> = (0..17).map(|_| AgentClient::new(lab.channel(&leader, greedy.clone()))).collect();
    let answers = join_all(agents.iter_mut().map(|agent| agent.report(report_for("greedy")))).await;
    assert_eq!(
        answers
            .into_iter()
            .filter_map(Result::err)
            .filter(|status| status.message().contains("16 connections"))
            .count(),
        1
    );

    let mut stalled: Vec<TcpStream> = Vec::new();
    for (port, count) in [(muster::GRPC_PORT, 2500), (muster::HTTP_PORT, 500)] {
        for _ in 0..count {
            stalled.push(TcpStream::connect(lab.address(&leader, port)).await.unwrap());
        }
    }
    assert_eq!(lab.http(&leader, "/livez").await.unwrap().0, 200);
    others_are_served(&mut lab, "192.0.2.2").await;
    assert_eq!(stalled[0].read(&mut [0]).await.unwrap_or(0), 0, "the oldest made room");

    let mut deaf = Vec::new();
    let mut clients: Vec<_> = (0..5)
        .map(|at| ClusterClient::new(lab.channel(&leader, lab.muster_ca.credentials(&format!("viewer/v{at}")))))
        .collect();
    for at in 0..256 {
        deaf.push(clients[at % 5].watch_status(WatchStatusRequest {}).await.unwrap());
    }
    assert_eq!(code(clients[0].watch_status(WatchStatusRequest {}).await), Code::ResourceExhausted);
    assert_eq!(code(clients[0].get_status(GetStatusRequest::default()).await), Code::Ok);
    others_are_served(&mut lab, "192.0.2.3").await;
}

#[tokio::test]
async fn a_huge_message_or_file_is_refused_without_being_read() {
    let mut lab = capped().await;
    let mut agent = AgentClient::new(lab.channel(&lab.leader().await, lab.muster_ca.credentials("node/w")));
    let huge = muster_proto::v1::ReportRequest { version: "x".repeat(2 * CAP as usize), ..report_for("w") };
    assert_eq!(code(agent.report(huge).await), Code::OutOfRange);

    File::options().write(true).open(lab.path("a/db/etcd/config")).unwrap().set_len(4 << 30).unwrap();
    lab.agents["a"].logs("larger than the limit of 1 MiB").await;
    let aliases: String = (1..40).map(|at| format!("k{at}: &k{at} [*k{0}, *k{0}, *k{0}]\n", at - 1)).collect();
    write(lab.path("a/db/etcd/config"), format!("k0: &k0 [x]\n{aliases}"));
    lab.renewals(2).await;
    assert!(lab.agents.get_mut("a").unwrap().is_running());
    assert_eq!(lab.settled().await.agents[0].etcd_address, lab.ip("a").to_string());
}

#[tokio::test]
async fn calls_that_never_finish_make_room_and_are_told_why() {
    let mut lab = capped().await;
    let leader = lab.leader().await;
    let mut stalled = tokio::task::JoinSet::new();
    for number in 0..260 {
        let channel = lab.channel(&leader, lab.muster_ca.credentials(&format!("node/w{number}")));
        for _ in 0..2 {
            let never = StreamBody::new(futures::stream::pending::<Result<Frame<Bytes>, tonic::Status>>());
            let call = http::Request::post("/muster.v1.Agent/Report").body(tonic::body::Body::new(never)).unwrap();
            stalled.spawn(channel.clone().oneshot(call));
        }
    }
    let first = stalled.join_next().await.unwrap().unwrap().unwrap();
    let refusal = tonic::Status::from_header_map(first.headers()).unwrap();
    assert!(refusal.message().contains("512 newer calls"), "{refusal}");
    others_are_served(&mut lab, "192.0.2.1").await;
}

#[tokio::test]
async fn a_huge_value_from_outside_does_not_become_a_huge_log_line() {
    let mut lab = Lab::start(Setup::voters(&["a"])).await;
    for (format, mark) in [("text", "TTTT"), ("json", "JJJJ")] {
        lab.stop_coordinators().await;
        lab.start_coordinator_with(format, &["--log-format", format]).await;
        // Escapes and wide characters, so that a careless cut would break one.
        let name = format!("{mark}{}", "\"é\\\u{1}".repeat(20_000));
        // No member has that name, so muster answers that it has gone, and logs the patch.
        lab.create_node(format).await;
        lab.edit(format, serde_json::json!({"annotations": {NODE_NAME: name, REMOVE: "true"}})).await;
        lab.coordinators[format].logs(mark).await;
        for line in lab.coordinators[format].log().lines() {
            assert!(line.len() < 5_000, "a line has {} bytes: {line:.200}", line.len());
            assert_eq!(serde_json::from_str::<serde_json::Value>(line).is_ok(), format == "json", "{line}");
        }
    }
}
