//! When the certificates expire that members present, and those that muster reaches them with.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use muster_common::{
    address::Endpoint,
    clock,
    tls::{self, Certificate},
};
use muster_plan::{CertificateUse, Expiry, Issuer, belief::Belief};
use tokio::time::{sleep, timeout};

use crate::prober::Prober;

/// etcd logs each handshake that it refuses, as k3s's peer port does muster's, so they are rare while all is well.
const USUALLY: Duration = Duration::from_hours(1);
/// etcd takes up a renewed certificate with no restart, and the finding should then end soon.
const WHILE_EXPIRING: Duration = Duration::from_secs(20);
const EXPIRING: Duration = Duration::from_hours(31 * 24);
const LEAST_BETWEEN_ROUNDS: Duration = Duration::from_secs(2);

impl<S: AsRef<Belief> + AsMut<Belief> + Send + Sync + 'static> Prober<S> {
    /// Never returns.
    pub async fn keep_reading_certificates(self, credentials: tls::Source) {
        loop {
            self.read_certificates(&credentials, Duration::from_secs(4)).await;
            let soon = clock::unix_now() + EXPIRING.as_secs();
            let is_urgent = self.belief(|belief| {
                belief.writer().is_none() || belief.certificates().values().any(|expiry| expiry.at < soon)
            });
            sleep(LEAST_BETWEEN_ROUNDS).await;
            let _ = timeout(if is_urgent { WHILE_EXPIRING } else { USUALLY }, self.reconnected.notified()).await;
        }
    }

    pub async fn read_certificates(&self, credentials: &tls::Source, deadline: Duration) {
        let read = async |(port, is_peer_port): (Endpoint, bool)| {
            let certificate = timeout(deadline, tls::presented(&port, credentials)).await.ok()??;
            let of = if is_peer_port { CertificateUse::PeerPort } else { CertificateUse::ClientPort };
            Some((port, expiry(of, &certificate)))
        };
        let found = join_all(self.belief(Belief::tls_ports).into_iter().map(read)).await;
        let found: BTreeMap<Endpoint, Expiry> = found.into_iter().flatten().collect();
        self.state.send_modify(|state| state.as_mut().take_certificates(found));
    }
}

/// Of the certificate and the CA that this process reaches etcd with.
pub fn own_expiries(credentials: Option<&tls::Source>) -> Vec<Expiry> {
    let Some(credentials) = credentials.map(|source| source.borrow().clone()) else { return Vec::new() };
    let own = credentials.certificate.iter().map(|own| expiry(CertificateUse::EtcdClient, own));
    own.chain([Expiry { of: CertificateUse::EtcdCa, at: credentials.ca_not_after, issuer: Issuer::Unknown }]).collect()
}

fn expiry(of: CertificateUse, certificate: &Certificate) -> Expiry {
    let [issuer, subject] = [&certificate.issuer, &certificate.common_name].map(|name| name.as_deref().unwrap_or(""));
    Expiry { of, at: certificate.not_after, issuer: Issuer::of(issuer, subject) }
}
