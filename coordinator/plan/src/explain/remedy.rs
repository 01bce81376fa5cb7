//! Advice, and the commands in it.

use std::fmt;

use muster_common::{
    address::Endpoint,
    names::{MemberId, NodeName},
};

use crate::{change::Subject, cluster::Alarm};

/// What to do next: sentences, with commands between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remedy(Vec<Line>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Line {
    Say(String),
    Run(Command),
}

/// Every command that muster offers. People paste these, so each is built from validated values, and text from
/// outside never gets into one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    Remove(Subject),
    Keep(Subject),
    CheckAnyNode,
    Release,
    DeleteNode(NodeName),
    LabelAsEtcd(NodeName),
    AnnotateKeep(Option<NodeName>),
    RestartKubelet,
    MarkControlPlane(Option<NodeName>),
    DisarmAlarms,
    DeleteKey(String),
    UpdatePeerUrl(MemberId, Endpoint),
}

impl Remedy {
    pub fn say(sentence: impl Into<String>) -> Self {
        Self::default().then(sentence)
    }

    /// A sentence that follows another stays on its line.
    pub fn then(mut self, sentence: impl Into<String>) -> Self {
        match self.0.last_mut() {
            Some(Line::Say(line)) => *line = format!("{line} {}", sentence.into()),
            _ => self.0.push(Line::Say(sentence.into())),
        }
        self
    }

    pub fn run(mut self, command: Command) -> Self {
        self.0.push(Line::Run(command));
        self
    }

    /// For an Event.
    pub fn on_one_line(&self) -> String {
        let parts = self.0.iter().enumerate().map(|(at, line)| match line {
            Line::Say(sentence) if at == 0 => sentence.clone(),
            Line::Say(sentence) => format!("; {sentence}"),
            Line::Run(command) => format!(" {command}"),
        });
        parts.collect()
    }
}

/// As the API has it: each command on a line of its own, after `$ `.
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|line| match line {
            Line::Say(sentence) => sentence.clone(),
            Line::Run(command) => format!("$ {command}"),
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or_blank = |node: &Option<NodeName>| node.as_ref().map_or("NODE".to_owned(), ToString::to_string);
        match self {
            Self::Remove(subject) => write!(f, "kubectl muster remove {subject}"),
            Self::Keep(subject) => write!(f, "kubectl muster keep {subject}"),
            Self::CheckAnyNode => write!(f, "kubectl muster check NODE"),
            Self::Release => write!(f, "kubectl muster release"),
            Self::DeleteNode(node) => write!(f, "kubectl delete node {node}"),
            Self::LabelAsEtcd(node) => write!(f, "kubectl label node {node} node-role.kubernetes.io/etcd=true"),
            Self::AnnotateKeep(node) => {
                write!(f, "kubectl annotate node {} etcd-muster.dev/keep-member=true", or_blank(node))
            }
            Self::RestartKubelet => write!(f, "systemctl restart kubelet"),
            Self::MarkControlPlane(node) => {
                write!(f, "kubeadm init phase mark-control-plane --node-name {}", or_blank(node))
            }
            Self::DisarmAlarms => write!(f, "etcdctl alarm disarm"),
            Self::DeleteKey(key) => {
                let is_plain = key.bytes().all(|c| c.is_ascii_alphanumeric() || b"/-_.".contains(&c));
                write!(f, "etcdctl del {}", if is_plain { key } else { "KEY" })
            }
            Self::UpdatePeerUrl(member, url) => write!(f, "etcdctl member update {member} --peer-urls={url}"),
        }
    }
}

/// As the arguments of `kubectl muster`.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => name.fmt(f),
            Self::Member(id) => write!(f, "--id {id}"),
        }
    }
}

/// The remedies that a hold and a finding share.
impl Remedy {
    pub(super) fn for_lost_quorum() -> Self {
        Self::say(
            "Bring members back until a majority answers. If they are lost for good, restore from the survivor with \
             the highest raft index: see \"Lost quorum\" in muster's docs/runbooks.md.",
        )
    }

    pub(super) fn for_alarm(alarm: &Alarm) -> Self {
        Self::say(match alarm {
            Alarm::NoSpace => "Compact and defragment etcd, then:",
            Alarm::Corrupt | Alarm::Other(_) => "Replace the data of the member that raised it, then:",
        })
        .run(Command::DisarmAlarms)
    }

    pub(super) fn for_unreadable(key: &str) -> Self {
        Self::say("If a newer muster wrote it, run that version. Otherwise save a copy, then:")
            .run(Command::DeleteKey(key.to_owned()))
    }
}

/// The advice that the plugin gives by itself.
impl Remedy {
    pub fn for_dead_member(node: NodeName) -> Self {
        Self::say(format!("If {node} has gone for good, this removes its member too:")).run(Command::DeleteNode(node))
    }

    pub fn for_released_node(node: Option<NodeName>) -> Self {
        Self::say("To get the Node back, restart the kubelet (or k3s or RKE2) on its machine:")
            .run(Command::RestartKubelet)
            .then("On kubeadm, restore its role label and taint there too:")
            .run(Command::MarkControlPlane(node))
    }

    pub fn for_nothing_to_keep(node: Option<NodeName>) -> Self {
        Self::say("Deleting its Node would still remove it, unless you first run:").run(Command::AnnotateKeep(node))
    }

    pub fn for_standing_request(subject: Subject) -> Self {
        Self::say("It goes ahead when it can. To cancel it:").run(Command::Keep(subject))
    }
}
