//! The shell commands that muster prints.

use std::{collections::BTreeMap, fmt};

use muster_common::{
    address::Endpoint,
    names::{MemberId, NodeName},
};

use super::{Subject, store::PREFIX};

/// Selects the recorders' Pods.
pub const RECORDERS: &str = "app.kubernetes.io/name=muster,app.kubernetes.io/component=snapshot";

/// How a person's command reaches etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Coordinator,
    /// With `--direct`, as root on a control-plane host.
    Direct,
}

/// Every command that muster suggests. People paste these, so each is built from validated values, and text from
/// outside never gets into one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    Remove(Subject),
    Keep(Subject),
    KeepAll,
    Promote(Subject),
    UpdateAddress(NodeName),
    Defrag,
    Compact,
    Disarm,
    /// One of the plugin's commands, with `--direct`.
    Direct(Box<Self>),
    Top,
    Recover,
    Rejoin,
    RejoinThrough(Endpoint),
    AbandonRecovery(Endpoint),
    /// Holds the snapshot's location, already quoted for a shell.
    RecoverFrom(String),
    Unpark,
    Fence,
    UnfenceDirect(Option<Endpoint>),
    StatusThrough,
    RenewCertificates,
    RenewWithKubespray,
    RestartRancher,
    ListRecorders,
    CheckAnyNode,
    CheckStop(Vec<Subject>),
    Release,
    GuardOff,
    GuardOn,
    Uncordon(NodeName),
    DeleteNode(NodeName),
    LabelAsEtcd(NodeName),
    Label(NodeName, BTreeMap<String, String>),
    AnnotateKeep(Option<NodeName>),
    RestartKubelet,
    MarkControlPlane(Option<NodeName>),
    DeleteKey(String),
    ListKeys,
    UpdatePeerUrl(MemberId, Endpoint),
}

impl Command {
    pub(crate) fn by(self, way: Way) -> Self {
        if way == Way::Direct { Self::Direct(Box::new(self)) } else { self }
    }

    pub(crate) fn remove(member: MemberId, way: Way) -> Self {
        Self::Remove(Subject::Member(member)).by(way)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or_blank = |node: &Option<NodeName>| node.as_ref().map_or("NODE".to_owned(), ToString::to_string);
        match self {
            Self::Remove(subject) => write!(f, "kubectl muster remove {subject}"),
            Self::Keep(subject) => write!(f, "kubectl muster keep {subject}"),
            Self::KeepAll => write!(f, "kubectl muster keep --all"),
            Self::Promote(subject) => write!(f, "kubectl muster promote {subject}"),
            Self::UpdateAddress(node) => write!(f, "kubectl muster update-address {node}"),
            Self::Defrag => write!(f, "kubectl muster defrag"),
            Self::Compact => write!(f, "kubectl muster compact"),
            Self::Disarm => write!(f, "kubectl muster disarm"),
            Self::Direct(command) => write!(f, "{command} --direct"),
            Self::Top => write!(f, "kubectl muster top"),
            Self::Recover => write!(f, "kubectl muster recover"),
            Self::Rejoin => write!(f, "kubectl muster rejoin"),
            Self::RejoinThrough(member) => write!(f, "kubectl muster rejoin --etcd-endpoints {}", quoted(member)),
            Self::AbandonRecovery(member) => write!(f, "{} --abandon-recovery", Self::RejoinThrough(member.clone())),
            Self::RecoverFrom(place) => write!(f, "kubectl muster recover --snapshot {place}"),
            Self::Unpark => write!(f, "mv /etc/kubernetes/muster/parked/*.yaml /etc/kubernetes/manifests/"),
            Self::UnfenceDirect(member) => {
                write!(f, "kubectl muster unfence --direct")?;
                member.iter().try_for_each(|member| write!(f, " --etcd-endpoints {}", quoted(member)))
            }
            Self::StatusThrough => write!(f, "kubectl muster status --direct --etcd-endpoints https://OTHER:2379"),
            Self::Fence => write!(f, "kubectl muster fence"),
            Self::RenewCertificates => write!(f, "kubeadm certs renew all"),
            Self::RenewWithKubespray => {
                write!(f, "ansible-playbook -b -i INVENTORY cluster.yml --tags etcd -e force_etcd_cert_refresh=true")
            }
            // A pattern matches only the units that are there, so this is right on both.
            Self::RestartRancher => write!(f, "systemctl try-restart 'k3s*' 'rke2-server*'"),
            Self::ListRecorders => write!(f, "kubectl get pods -A -l {RECORDERS}"),
            Self::CheckAnyNode => write!(f, "kubectl muster check NODE"),
            Self::CheckStop(subjects) => {
                write!(f, "kubectl muster check --stop")?;
                subjects.iter().try_for_each(|subject| write!(f, " {subject}"))
            }
            Self::GuardOff => write!(f, "kubectl muster guard off"),
            Self::GuardOn => write!(f, "kubectl muster guard on"),
            Self::Uncordon(node) => write!(f, "kubectl uncordon {node}"),
            Self::Release => write!(f, "kubectl muster release"),
            Self::DeleteNode(node) => write!(f, "kubectl delete node {node}"),
            Self::LabelAsEtcd(node) => write!(f, "kubectl label node {node} node-role.kubernetes.io/etcd=true"),
            Self::Label(node, labels) => {
                write!(f, "kubectl label node {node} --overwrite")?;
                let mut plain = labels.iter().filter(|(key, value)| is_plain(key) && is_plain(value));
                plain.try_for_each(|(key, value)| write!(f, " {key}={value}"))
            }
            Self::ListKeys => write!(f, "etcdctl get --prefix --keys-only {PREFIX}"),
            Self::AnnotateKeep(node) => {
                write!(f, "kubectl annotate node {} etcd-muster.dev/keep-member=true", or_blank(node))
            }
            Self::RestartKubelet => write!(f, "systemctl restart kubelet"),
            Self::MarkControlPlane(node) => {
                write!(f, "kubeadm init phase mark-control-plane --node-name {}", or_blank(node))
            }
            Self::DeleteKey(key) => write!(f, "etcdctl del {}", if is_plain(key) { key } else { "KEY" }),
            Self::UpdatePeerUrl(member, url) => {
                write!(f, "kubectl muster update-address --id {member} --peer-url {} --direct", quoted(url))
            }
        }
    }
}

/// Quotes a URL with an IPv6 address, whose brackets a shell would take for a pattern.
fn quoted(endpoint: &Endpoint) -> String {
    let url = endpoint.to_string();
    if url.contains('[') { format!("'{url}'") } else { url }
}

/// Whether a word is safe in a shell command without quoting.
fn is_plain(word: &str) -> bool {
    !word.starts_with('-') && word.bytes().all(|c| c.is_ascii_alphanumeric() || b"/-_.".contains(&c))
}
