//! What muster knows of a member besides its probes: from its metrics page, its certificates and its host's recorder.

use std::{collections::BTreeMap, time::Duration};

use muster_common::{
    names::MemberId,
    time::{Now, Time},
};

use super::store::Revision;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    /// When its metrics page was last asked for. `None` if that has not been done over the present connection.
    pub read_at: Option<Time>,
    /// When its process started, in Unix seconds by its own clock.
    pub started_at: Option<u64>,
    /// Its wall clock, beside this replica's monotonic one.
    pub clock: Option<Now>,
    /// The voters that it has no connection with, in either direction, and since when.
    pub unlinked: BTreeMap<MemberId, Time>,
    /// No peer reaches it at its peer URL. It takes part only because it dials them.
    pub only_dials_out: bool,
    pub disk: DiskLatency,
    /// The bytes that are free on the disk with its data.
    pub free_disk: Option<u64>,
    pub certificates: Vec<Expiry>,
    /// Its data is not what a majority of the voters hold.
    pub has_diverged: bool,
    /// Its hash has matched the majority's since it last restarted.
    pub is_vetted: bool,
}

/// How a member's disk has done over the last minutes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskLatency {
    /// The 99th percentiles. `None` if there was no such operation.
    pub fsync: Option<Duration>,
    pub commit: Option<Duration>,
    pub slowness: Slowness,
    pub leader_changes: u64,
    pub window: Duration,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slowness {
    #[default]
    None,
    AboveGuidance,
    /// Flushes take about as long as a heartbeat, or longer, which can cost a leader its place.
    RisksElections,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub of: CertificateUse,
    /// In Unix seconds.
    pub at: u64,
    pub issuer: Issuer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateUse {
    ClientPort,
    PeerPort,
    /// What muster presents to etcd.
    EtcdClient,
    EtcdCa,
    /// The coordinator's `--tls-cert`.
    Server,
}

/// What made a certificate, and so what renews it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issuer {
    Kubeadm,
    Kubespray,
    /// k3s or RKE2.
    Rancher,
    Unknown,
}

/// The last comparison of the voters' hashes that came to an end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Comparison {
    /// In Unix seconds.
    pub at: u64,
    pub revision: Revision,
    /// The voters that took part, each with its own fingerprint.
    pub fingerprints: BTreeMap<MemberId, Fingerprint>,
    /// It read all the data, after CORRUPT was raised. Nothing can be written under that alarm, so it stays true.
    pub is_under_alarm: bool,
}

/// A hash covers only the history since a compaction, so two are the same only if that is the same too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    pub hash: u32,
    pub compacted_to: Revision,
}

impl Expiry {
    /// Whether it has expired, and connections to etcd need it.
    pub fn stops_etcd(&self, now: Now) -> bool {
        self.at < now.unix && self.of != CertificateUse::Server
    }
}

impl Issuer {
    /// Each distribution names its certificates in its own way. kubespray's CA has the same name as kubeadm's.
    pub fn of(issuer: &str, subject: &str) -> Self {
        let is_kubesprays =
            ["etcd-member-", "etcd-node-", "etcd-admin-"].iter().any(|start| subject.starts_with(start));
        match issuer {
            "etcd-ca" if is_kubesprays => Self::Kubespray,
            "etcd-ca" => Self::Kubeadm,
            _ if issuer.starts_with("etcd-server-ca@") || issuer.starts_with("etcd-peer-ca@") => Self::Rancher,
            _ => Self::Unknown,
        }
    }
}

impl Comparison {
    pub fn is_unanimous(&self) -> bool {
        self.fingerprints.keys().all(|&member| self.agreeing_with(member).count() == self.fingerprints.len())
    }

    /// The members with the same data as this one, itself included. There are none if it took no part.
    pub fn agreeing_with(&self, member: MemberId) -> impl Iterator<Item = MemberId> {
        let own = self.fingerprints.get(&member);
        self.fingerprints.iter().filter(move |(_, other)| Some(*other) == own).map(|(&other, _)| other)
    }

    /// The members that agree, if they are more than half of these voters.
    pub fn majority_of(&self, voters: &[MemberId]) -> Option<Vec<MemberId>> {
        let side = |&voter: &MemberId| Vec::from_iter(self.agreeing_with(voter).filter(|other| voters.contains(other)));
        voters.iter().map(side).find(|side| side.len() * 2 > voters.len())
    }
}
