//! The lab's own faults are what they claim to be. Otherwise the tests that use them would pass for nothing.

use std::time::{Duration, Instant};

use muster_lab::{path::Cut, process::tool, *};

/// curl's exit codes.
const REFUSED: i32 = 7;
const TIMED_OUT: i32 = 28;
const NO_HANDSHAKE: i32 = 35;

/// Fetches c's metrics as muster would. The output ends with whether a handshake was completed.
async fn fetch(lab: &Lab, flags: &[&str]) -> Output {
    let files = lab.cluster_ca.issue("curl", &[]);
    let mut curl = tool("curl");
    curl.arg("--cacert").arg(files.ca).arg("--cert").arg(files.cert).arg("--key").arg(files.key);
    curl.args(["--silent", "--write-out", "HTTP/%{http_version} handshake=%{time_appconnect};"]).args(flags);
    Output::of(curl.arg(format!("{}/metrics", lab.client_url("c")))).await
}

#[tokio::test]
async fn a_member_looks_the_same_through_the_relay_and_the_proxy_until_its_path_is_spoilt() {
    let mut lab = Lab::bare(Setup { relayed: true, proxied: true, partitionable: true, ..Setup::default() }).await;
    let is_unanswered = async |lab: &Lab| {
        fetch(lab, &["--max-time", "1"]).await.exits(TIMED_OUT).says("handshake=0.000000;");
    };
    for (version, shown) in [("--http2", "HTTP/2"), ("--http1.1", "HTTP/1.1")] {
        fetch(&lab, &[version]).await.exits(0).says("etcd_network_peer_received_bytes_total").says(shown);
    }

    lab.paths.cut("c", Cut::Refuse);
    fetch(&lab, &[]).await.exits(REFUSED);
    lab.paths.cut("c", Cut::BlackHole);
    is_unanswered(&lab).await;
    lab.paths.stall("c");
    is_unanswered(&lab).await;
    lab.serving("c").await;

    let (round_trip, began) = (Duration::from_millis(300), Instant::now());
    lab.paths.delay("c", round_trip);
    lab.paths.reopen("c");
    fetch(&lab, &[]).await.ok();
    assert!(began.elapsed() >= 3 * round_trip, "TCP, TLS and the request take one each");
    lab.paths.heal("c");

    lab.member("c").pause();
    is_unanswered(&lab).await;
    lab.kill_member("c");
    fetch(&lab, &[]).await.exits(NO_HANDSHAKE);

    lab.wipe_member("c").await;
    assert_eq!(lab.etcd("c").member_list().await.unwrap().members().len(), 1);
    assert_eq!(lab.roll().await, "a b c");
}
