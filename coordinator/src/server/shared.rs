//! What every service needs from the rest of the replica.

use std::time::Duration;

use muster_common::{Invalid, address::Endpoint, tls};
use muster_kube::lease::Replica;
use muster_plan::{CertificateUse, Expiry, Issuer, Policy};
use muster_proto::v1;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tonic::Status;

use crate::{
    ca::Ca,
    control::{Command, Pulse},
    elect::{LeaseHolder, token},
    fencing::Fencing,
    kubernetes::Kubernetes,
    observe::Observer,
    status,
};

/// How long a call waits for a leader. It covers a hand-over, so that callers need not retry during one.
const ELECTION: Duration = Duration::from_secs(1);

pub enum Leader {
    Here,
    At(Endpoint),
}

pub struct Shared {
    pub observer: Observer,
    pub fencing: Fencing,
    pub kubernetes: Kubernetes,
    pub policy: Policy,
    pub me: Replica,
    pub holder: watch::Receiver<LeaseHolder>,
    pub commands: mpsc::Sender<Command>,
    pub pulse: Pulse,
    pub trust: Trust,
    pub etcd_credentials: Option<tls::Source>,
}

pub enum Trust {
    Files(tls::Source),
    BuiltIn(Ca),
}

impl Shared {
    pub(super) fn own_status(&self) -> v1::Status {
        let holder = self.holder.borrow().clone();
        let mut certificates = muster_etcd::own_expiries(self.etcd_credentials.as_ref());
        // The built-in CA renews its certificates by itself.
        if let Trust::Files(source) = &self.trust {
            let at = source.borrow().certificate.as_ref().map(|own| own.not_after);
            certificates.extend(at.map(|at| Expiry { of: CertificateUse::Server, at, issuer: Issuer::Unknown }));
        }
        status::of_replica(&self.observer, &self.policy, &self.me, &holder, certificates)
    }

    /// This replica's TLS credentials. `None` until the built-in CA has been read.
    pub(super) fn credentials(&self) -> Option<tls::Source> {
        match &self.trust {
            Trust::Files(source) => Some(source.clone()),
            Trust::BuiltIn(ca) => ca.credentials(),
        }
    }

    pub(super) async fn leader(&self) -> Result<Leader, Status> {
        let mut holder = self.holder.clone();
        let _ = timeout(ELECTION, holder.wait_for(|holder| *holder != LeaseHolder::Nobody)).await;
        self.leader_now().ok_or_else(|| Status::unavailable("no coordinator leads; see `kubectl muster status`"))
    }

    pub(super) fn is_out_of_space(&self) -> bool {
        let facts = self.observer.facts.borrow();
        facts.etcd.is_full().unwrap_or(facts.sweep.is_some())
    }

    /// The leader's URL, if another replica leads. While etcd is full nobody can renew the Lease, and the replica that
    /// has the token is the one that sweeps. Requests go there, so that they do not start a second sweep.
    pub(super) fn better_informed(&self) -> Option<Endpoint> {
        if !self.is_out_of_space() {
            return if let Some(Leader::At(url)) = self.leader_now() { Some(url) } else { None };
        }
        let facts = self.observer.facts.borrow();
        let is_sweeping = facts.sweep.as_ref().is_some_and(|sweep| sweep.trigger.is_some());
        token::holder(&facts).filter(|url| Some(url) != self.me.url.as_ref() && !is_sweeping)
    }

    pub(super) fn leader_now(&self) -> Option<Leader> {
        match &*self.holder.borrow() {
            LeaseHolder::Me => Some(Leader::Here),
            LeaseHolder::Other(leader) => leader.url.clone().map(Leader::At),
            LeaseHolder::Nobody => None,
        }
    }
}

pub(super) fn invalid(error: Invalid) -> Status {
    Status::invalid_argument(error.to_string())
}
