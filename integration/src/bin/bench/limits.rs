//! Every limit on connections and calls filled at once, by callers that make the coordinator hold all they can.
//! They write HTTP/2 by hand, because a real client finishes what it starts.

use std::time::Duration;

use futures::{StreamExt, stream};
use muster_common::{
    address::Endpoint,
    limits::MESSAGE_BYTES,
    tls::{self, Credentials, Server, Source},
};
use muster_lab::{muster::GRPC_PORT, *};
use muster_proto::v1::Role;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};
use tokio_rustls::client::TlsStream;

use crate::report::{figure, judged, mebibytes};

/// As in `docs/reference.md`: how many connections, and how many calls on each.
const NODES: (usize, u32) = (5_500, 2);
const OTHERS: (usize, u32) = (256, 64);
const UNPROVEN: (usize, u32) = (512, 2);
/// How many of the narrow connections may send more than 4 KiB at once.
const HEAVY: usize = 128;
/// Three pieces of this size and the headers stay under that.
const LIGHT: usize = 700;
const CHART_LIMIT_KIBIBYTES: u64 = 512 * 1024;
/// With the other headers, just inside their limit.
const PADDING: usize = 1_500;
const LARGEST_FRAME: usize = 16 * 1024;
const REPORT: &str = "/muster.v1.Agent/Report";

/// `percent` of each limit on connections is filled.
pub async fn run(percent: usize) {
    let mut lab = Lab::bare(Setup::voters(&["a"])).await;
    lab.start_coordinator("one").await;
    lab.settled().await;
    let coordinator = &lab.coordinators["one"];
    let (idle, descriptors) = (coordinator.memory("VmRSS"), coordinator.descriptors());
    let [nodes, others, unproven] = [NODES, OTHERS, UNPROVEN].map(|(most, _)| most * percent / 100);
    let identity = |kind: &str, number: usize| lab.muster_ca.credentials(&format!("{kind}/n{number}"));
    let anonymous = Credentials::new(&lab.muster_ca.pem(), None).unwrap().fixed();
    // Signed beforehand, and the shortest-lived connect last, so that all are open together.
    let credentials: [Vec<Source>; 3] = [
        (0..nodes).map(|number| identity("node", number)).collect(),
        (0..others).map(|number| identity(["operator", "viewer"][number % 2], number)).collect(),
        vec![anonymous; unproven],
    ];
    let mut groups: Vec<Vec<TlsStream<TcpStream>>> = Vec::new();
    for group in &credentials[..2] {
        groups.push(stream::iter(group).map(|credentials| connect(&lab, credentials)).buffered(16).collect().await);
    }

    for (number, connection) in groups[0].iter_mut().enumerate() {
        report(connection, &format!("n{number}")).await;
    }
    until("every node has reported", async || lab.metric("one", "muster_agents").await == Some(nodes as f64)).await;
    let anonymous = stream::iter(&credentials[2]).map(|credentials| connect(&lab, credentials));
    groups.push(anonymous.buffered(16).collect().await);

    let paths = [REPORT, "/muster.v1.Cluster/GetStatus", "/muster.v1.Enrolment/Enrol"];
    let calls = [NODES.1, OTHERS.1, UNPROVEN.1];
    let heavy = [HEAVY, others, 0];
    // A connection that the coordinator has closed is missing from the count below.
    for (kind, group) in groups.iter_mut().enumerate() {
        for (number, connection) in group.iter_mut().enumerate() {
            let size = if number < heavy[kind] { LARGEST_FRAME } else { LIGHT };
            hold(connection, paths[kind], calls[kind], size).await;
        }
    }
    let mut last = Duration::ZERO;
    until("the coordinator has read it all", async || {
        sleep(Duration::from_millis(500)).await;
        let before = std::mem::replace(&mut last, coordinator.cpu_time());
        last - before < Duration::from_millis(25)
    })
    .await;

    let (open, peak) = (coordinator.descriptors().saturating_sub(descriptors), coordinator.memory("VmHWM"));
    let wanted = nodes + others + unproven;
    // The coordinator's own connections come and go.
    let is_full = open + 5 >= wanted;
    println!(
        "\n### At {percent}% of the limits\n\n| Measure | muster | Baseline | Ratio | Target |\n|---|---|---|---|---|"
    );
    figure("Connections open at once", open.to_string(), String::new(), judged(&wanted.to_string(), is_full));
    let target = judged("≤ 512 MiB", is_full && peak <= CHART_LIMIT_KIBIBYTES);
    figure("Coordinator's peak memory", mebibytes(peak), format!("{} idle", mebibytes(idle)), target);
}

async fn connect(lab: &Lab, credentials: &Source) -> TlsStream<TcpStream> {
    let to = Endpoint::https(lab.address("one", GRPC_PORT));
    let tcp = TcpStream::connect(to.authority()).await.unwrap();
    let server = Server::Coordinator { ping: Duration::from_secs(10) };
    let mut connection = tls::handshake(tcp, &to.host, credentials, server).await.unwrap();
    send(&mut connection, &[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(4, 0, 0, &[])].concat()).await.unwrap();
    connection
}

/// A real report, which stays open without a deadline.
async fn report(connection: &mut TlsStream<TcpStream>, node: &str) {
    let report = [&[0x0a, node.len() as u8], node.as_bytes(), &[0x10, Role::Worker as u8]].concat();
    let call = [frame(1, 4, 1, &headers(REPORT)), frame(0, 1, 1, &message(report.len(), &report))];
    send(connection, &call.concat()).await.unwrap();
}

/// Leaves every call unfinished after `size` bytes of the largest request, and then a frame and a TLS record too.
async fn hold(connection: &mut TlsStream<TcpStream>, path: &str, calls: u32, size: usize) -> Option<()> {
    let mut bytes: Vec<u8> = Vec::new();
    // Two sets of headers alone would make a light connection heavy.
    let skipped = u32::from(path == REPORT || size == LIGHT);
    for stream in (skipped..calls).map(|call| 2 * call + 1) {
        bytes.extend(frame(1, 4, stream, &headers(path)));
        // The connection's window has room for three.
        if stream <= 5 {
            bytes.extend(frame(0, 0, stream, &message(MESSAGE_BYTES, &vec![0; size - 16])));
        }
    }
    bytes.extend(&frame(0xff, 0, 0, &[0; LARGEST_FRAME])[..size]);
    send(connection, &bytes).await?;
    send(connection.get_mut().0, &[&[23, 3, 3, 0x40, 0][..], &vec![0; size - 1]].concat()).await
}

fn message(length: usize, start: &[u8]) -> Vec<u8> {
    [&[0], &u32::try_from(length).unwrap().to_be_bytes()[..], start].concat()
}

async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Option<()> {
    to.write_all(bytes).await.ok()?;
    to.flush().await.ok()
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// As HPACK literals.
fn headers(path: &str) -> Vec<u8> {
    let string = |text: &str| {
        let length = match text.len().checked_sub(127) {
            None => vec![text.len() as u8],
            Some(rest) => vec![127, (rest % 128 + 128) as u8, (rest / 128) as u8],
        };
        [&length, text.as_bytes()].concat()
    };
    let padding = "x".repeat(PADDING);
    let fields = [
        (":method", "POST"),
        (":scheme", "https"),
        (":authority", "localhost"),
        (":path", path),
        ("content-type", "application/grpc"),
        ("padding", &padding),
    ];
    fields.iter().flat_map(|(name, value)| [vec![0], string(name), string(value)].concat()).collect()
}
