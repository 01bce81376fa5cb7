//! Trouble that comes before an outage: a certificate that runs out, and a voter that keeps stalling.

use std::time::{Duration, SystemTime};

use muster_lab::{
    etcd::PEER_PORT,
    pki::{Authority, Files, params},
    shown::{finding, joined},
    *,
};
use muster_proto::v1::Verdict;

const DAY: Duration = Duration::from_hours(24);

fn lasting(authority: &Authority, lab: &Lab, (name, host): (&str, &str), left: Duration) -> Files {
    let mut params = params(name);
    params.not_after = (SystemTime::now() + left).into();
    authority.save(name, authority.sign(params, None, &[lab.ip(host)]))
}

#[tokio::test]
async fn a_certificate_is_named_before_it_expires_and_after() {
    let mut lab = Lab::start(Setup::voters(&["a"])).await;
    let named = async |lab: &Lab, words: &str| {
        let has_it =
            |it: &muster_proto::v1::Finding| it.kind == "MemberCertificateExpiring" && it.message.contains(words);
        lab.status_when(words, |status| status.findings.iter().any(has_it)).await
    };

    // On the peer port, and from kubeadm's CA, which muster need not trust to read it.
    let peer = lasting(&Authority::new(&lab.path(""), "etcd-ca"), &lab, ("peer", "a"), 29 * DAY + DAY / 2);
    let url = format!("https://{}", lab.address("a", PEER_PORT));
    lab.set_peer_url_by_hand("a", &url).await;
    let listen = format!("--listen-peer-urls={url}");
    lab.start_members(&["a"], &[&listen, &flag("peer-cert-file", &peer.cert), &flag("peer-key-file", &peer.key)]).await;
    let status = named(&lab, "peer port of member").await;
    let found = finding(&status, "MemberCertificateExpiring").unwrap();
    assert!(
        found.message.ends_with("expires in 29 days")
            && found.remedy.starts_with("As root on a:\n$ kubeadm certs renew all")
    );
    assert!(lab.total(&lab.leader().await, "muster_etcd_certificate_expiry_timestamp_seconds", &[]).await > 0.0);

    let short = lasting(&lab.cluster_ca, &lab, ("short", "a"), Duration::from_secs(12));
    let flags = [flag("cert-file", &short.cert), flag("key-file", &short.key)];
    let flags = flags.each_ref().map(String::as_str);
    lab.spawn_member("a", &flags);
    named(&lab, "client port of member").await;
    named(&lab, "has expired").await;
    // The connections that were open go on working until this.
    lab.spawn_member("a", &flags);
    lab.status_when("it gives the cause", |status| status.summary.contains("a certificate has expired")).await;
    // A coordinator remembers the certificate, but a new process has to wait for etcd to present it.
    let names_it = async || {
        Some(joined(&lab.direct("a", &[]).await)).filter(|it| it.starts_with("UNKNOWN: a certificate has expired"))
    };
    let printed = eventually("--direct gives the cause", names_it).await;
    assert!(printed.contains("kubeadm certs renew all"), "{printed}");
    assert!(!printed.contains("NoAnswer") && !printed.contains("muster recover"), "{printed}");

    // etcd reads its files for each connection, so a renewal needs no restart.
    lasting(&lab.cluster_ca, &lab, ("short", "a"), 365 * DAY);
    let is_renewed =
        |status: &muster_proto::v1::Status| status.findings.iter().all(|it| !it.message.contains("client port"));
    lab.status_when("the finding ends", |status| status.verdict() != Verdict::NoQuorum && is_renewed(status)).await;
}

#[tokio::test]
async fn musters_own_certificate_is_named_too() {
    let mut lab = Lab::bare(Setup::voters(&["a"])).await;
    let [ca, cert, key] = lasting(&lab.cluster_ca, &lab, ("own", "a"), 10 * DAY).flags("etcd");
    lab.start_coordinator_with("one", &[&ca, &cert, &key]).await;
    assert!(lab.finding("MemberCertificateExpiring", "").await.message.contains("muster presents to etcd"));
}

#[tokio::test]
async fn the_headline_does_not_count_on_a_voter_that_has_just_stalled() {
    let lab = Lab::start(Setup::flags(&["--steady-delay=1h"])).await;
    lab.member("c").pause();
    lab.seen_healthy("c", false).await;
    lab.member("c").resume();
    let status = lab.settled_when("it is back", |status| status.verdict() == Verdict::Healthy).await;
    assert!(status.summary.starts_with("HEALTHY: 3 of 3 voters healthy, can lose 0 more, as "), "{status:?}");
    assert!(status.summary.contains("c failed too lately"), "{status:?}");
    lab.cli(&["check", "--stop", "b"]).await.exits(3);
}
