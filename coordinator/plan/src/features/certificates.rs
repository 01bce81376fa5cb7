//! Certificates that have expired or soon will: the members', and muster's own.

use std::{collections::BTreeMap, time::Duration};

use muster_common::{address::Endpoint, time::Now};

use crate::model::{CertificateUse, Command, Expiry, Finding, FindingKind, Issuer, Records, Remedy, View};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
const WARNING: Duration = Duration::from_secs(30 * DAY);
/// cert-manager renews a certificate of 90 days with 30 left, so the coordinator's own is only a note until this.
const WARNING_FOR_SERVER: Duration = Duration::from_secs(7 * DAY);

pub(crate) fn expiring(view: &View, records: &Records) -> Vec<Finding> {
    let of_members = view.members().values().filter_map(|member| {
        let first = member.vitals.certificates.iter().min_by_key(|expiry| expiry.at)?;
        let finding = finding(first, &member.label(), &view.machine_of(member), view.now)?;
        Some(finding.on_node(records.node_of(member.id)).on_member(member.id))
    });
    of_members.chain(own(&view.world.own_certificates, view.now)).collect()
}

/// The certificates that have expired, for when no member has answered, so that only endpoints are known.
pub fn without_members(ports: &BTreeMap<Endpoint, Expiry>, musters: &[Expiry], now: Now) -> Vec<Finding> {
    let has_expired = |expiry: &Expiry| expiry.stops_etcd(now);
    let expired = ports.iter().filter(|(_, expiry)| has_expired(expiry));
    let of_ports = expired.filter_map(|(port, expiry)| finding(expiry, &port.to_string(), &port.host.to_string(), now));
    of_ports.chain(own(&Vec::from_iter(musters.iter().copied().filter(has_expired)), now)).collect()
}

fn own(certificates: &[Expiry], now: Now) -> impl Iterator<Item = Finding> {
    certificates.iter().filter_map(move |expiry| finding(expiry, "muster", "each control-plane host", now))
}

fn finding(expiry: &Expiry, whose: &str, machine: &str, now: Now) -> Option<Finding> {
    let left = Duration::from_secs(expiry.at.saturating_sub(now.unix));
    let what = match expiry.of {
        CertificateUse::ClientPort => format!("the certificate on the client port of {whose}"),
        CertificateUse::PeerPort => format!("the certificate on the peer port of {whose}"),
        CertificateUse::EtcdClient => "the certificate that muster presents to etcd".to_owned(),
        CertificateUse::EtcdCa => "etcd's CA certificate".to_owned(),
        CertificateUse::Server => "the coordinator's own certificate".to_owned(),
    };
    let when = match left.as_secs() {
        _ if expiry.at < now.unix => "has expired, so every new connection that needs it fails".to_owned(),
        ..HOUR => "expires within the hour".to_owned(),
        seconds if seconds < 2 * DAY => format!("expires within {} hours", seconds / HOUR + 1),
        seconds => format!("expires in {} days", seconds / DAY),
    };
    let finding =
        Finding::new(FindingKind::MemberCertificateExpiring, format!("{what} {when}"), renewal(expiry, machine));
    (left <= WARNING).then(|| finding.note_if(expiry.of == CertificateUse::Server && left > WARNING_FOR_SERVER))
}

fn renewal(expiry: &Expiry, machine: &str) -> Remedy {
    let with_kubeadm = |lead_in: &str| {
        Remedy::say(format!("{lead_in} root on {machine}:"))
            .run(Command::RenewCertificates)
            .then("etcd needs no restart. kube-apiserver, the controller manager and the scheduler on that host do.")
    };
    match (expiry.of, expiry.issuer) {
        (CertificateUse::Server, _) => Remedy::say("Replace the files given to --tls-cert and --tls-key."),
        (CertificateUse::EtcdCa, _) => {
            Remedy::say("No renewal covers a CA. Follow your distribution's steps for rotating etcd's.")
        }
        (_, Issuer::Kubeadm) => with_kubeadm("As"),
        (_, Issuer::Kubespray) => {
            Remedy::say("In kubespray's folder, with your inventory:").run(Command::RenewWithKubespray)
        }
        (_, Issuer::Rancher) => {
            Remedy::say(format!("k3s and RKE2 renew it when they start. One host at a time, as root on {machine}:"))
                .run(Command::RestartRancher)
        }
        (_, Issuer::Unknown) => with_kubeadm("Renew it with whatever issued it. If that is kubeadm, then as"),
    }
}
