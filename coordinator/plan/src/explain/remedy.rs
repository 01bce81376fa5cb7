//! Advice, and the commands in it.

use std::{collections::BTreeMap, fmt};

use muster_common::{
    address::Endpoint,
    names::{MemberId, NodeName},
};

use crate::{
    advice::Advice,
    change::Subject,
    cluster::{Alarm, Outage},
    policy::Mode,
    store::{PREFIX, Unreadable},
};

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
    KeepAll,
    Promote(Subject),
    UpdateAddress(NodeName),
    Defrag,
    DefragDirect,
    Recover,
    Rejoin,
    RejoinThrough(Endpoint),
    AbandonRecovery(Endpoint),
    /// The place, already quoted for a shell.
    RecoverFrom(String),
    Unpark,
    Fence,
    UnfenceDirect(Option<Endpoint>),
    StatusThrough,
    RenewCertificates,
    ListSnapshotJobs,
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
    DisarmAlarms,
    DeleteKey(String),
    ListKeys,
    CompareHashes,
    UpdatePeerUrl(MemberId, Endpoint),
    PromoteByHand(MemberId),
    RemoveByHand(MemberId),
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

impl Command {
    /// muster's own is refused outside enforce mode.
    pub(super) fn remove(member: MemberId, mode: Mode) -> Self {
        if mode == Mode::Enforce { Self::Remove(Subject::Member(member)) } else { Self::RemoveByHand(member) }
    }

    pub(super) fn promote(member: MemberId, mode: Mode) -> Self {
        if mode == Mode::Enforce { Self::Promote(Subject::Member(member)) } else { Self::PromoteByHand(member) }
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
            Self::PromoteByHand(member) => write!(f, "etcdctl member promote {member}"),
            Self::RemoveByHand(member) => write!(f, "etcdctl member remove {member}"),
            Self::Defrag => write!(f, "kubectl muster defrag"),
            Self::DefragDirect => write!(f, "kubectl muster defrag --direct"),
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
            Self::ListSnapshotJobs => {
                write!(f, "kubectl get pods -A -l app.kubernetes.io/name=muster,app.kubernetes.io/component=snapshot")
            }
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
            Self::CompareHashes => write!(f, "etcdctl endpoint hashkv --cluster"),
            Self::AnnotateKeep(node) => {
                write!(f, "kubectl annotate node {} etcd-muster.dev/keep-member=true", or_blank(node))
            }
            Self::RestartKubelet => write!(f, "systemctl restart kubelet"),
            Self::MarkControlPlane(node) => {
                write!(f, "kubeadm init phase mark-control-plane --node-name {}", or_blank(node))
            }
            Self::DisarmAlarms => write!(f, "etcdctl alarm disarm"),
            Self::DeleteKey(key) => write!(f, "etcdctl del {}", if is_plain(key) { key } else { "KEY" }),
            Self::UpdatePeerUrl(member, url) => write!(f, "etcdctl member update {member} --peer-urls={url}"),
        }
    }
}

/// A shell would take the brackets around an IPv6 address for a pattern.
fn quoted(endpoint: &Endpoint) -> String {
    let url = endpoint.to_string();
    if url.contains('[') { format!("'{url}'") } else { url }
}

/// Whether a shell would take it as it is.
fn is_plain(word: &str) -> bool {
    !word.starts_with('-') && word.bytes().all(|c| c.is_ascii_alphanumeric() || b"/-_.".contains(&c))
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
    pub(super) fn for_outage(outage: Outage) -> Self {
        let advice = Self::say(match outage {
            Outage::Lost => {
                "Bring members back until a majority answers. If they are lost for good, restore from the survivor with \
                 the highest raft index: see \"Lost quorum\" in muster's docs/runbooks.md. As root on that machine:"
            }
            Outage::OutOfReach => {
                "etcd itself may be well, so leave its data alone. Each member's error says what is between it and \
                 muster: usually the network, a certificate, or an etcd user that lacks the role root."
            }
            Outage::MaybeRestored => "If you have restored etcd, start kube-apiserver on it, and muster will follow.",
        });
        if outage == Outage::Lost { advice.run(Command::Recover) } else { advice }
    }

    /// `etcdctl alarm disarm` clears every alarm, so it is never offered for want of space while one is for corruption.
    pub(super) fn for_alarm(alarm: &Alarm, is_owners_fault: bool, is_corrupt: bool) -> Self {
        match alarm {
            Alarm::NoSpace if is_corrupt => Self::say("Deal with the CORRUPT alarm first."),
            Alarm::NoSpace => Self::say("See the finding Alarm, which says how to make room."),
            Alarm::Corrupt if is_owners_fault => {
                Self::say("Replace the data of the member that raised it, then:").run(Command::DisarmAlarms)
            }
            Alarm::Corrupt => Self::say("Neither replace data nor disarm it until you know whose data differs:")
                .run(Command::CompareHashes),
            Alarm::Other(_) => Self::say("muster does not know this alarm: see the manual of your etcd's version."),
        }
    }

    pub(super) fn for_unreadable(key: &str, problem: &Unreadable) -> Self {
        match problem {
            Unreadable::UnknownVersion(_) => Self::say(format!(
                "A newer muster wrote {key}. Run that version: deleting the key would lose its work."
            )),
            Unreadable::UnknownKey => {
                Self::say("If a newer muster wrote it, run that version. Otherwise save a copy, then:")
                    .run(Command::DeleteKey(key.to_owned()))
            }
            Unreadable::Corrupt(_) | Unreadable::BindsTwice => {
                Self::say("Save a copy, then:").run(Command::DeleteKey(key.to_owned()))
            }
            Unreadable::Denied => Self::for_denial(),
            Unreadable::TooLarge => {
                Self::say("Move whatever is not muster's own out of there. To list it all:").run(Command::ListKeys)
            }
        }
    }

    pub(super) fn for_short_silence(subject: Subject) -> Self {
        let machine = subject.node().map_or("Its machine".to_owned(), ToString::to_string);
        Self::say(format!("{machine} may only be rebooting."))
            .then("If you know that it has gone for good, this removes its member at once:")
            .run(Command::Remove(subject))
    }

    pub(super) fn for_denial() -> Self {
        Self::say("Give the role root to the etcd user that is named in the CN of muster's --etcd-cert.")
    }
}

impl From<Advice> for Remedy {
    fn from(advice: Advice) -> Self {
        match advice {
            Advice::MendThePath => {
                Self::say("Do not remove a member that is only out of reach. Mend what its error names.")
            }
            Advice::MachineIsUp(node) => {
                Self::say(format!("The machine {node} is up, and its etcd is not. Read etcd's log there."))
                    .then("If its data is lost, then as root on that machine:")
                    .run(Command::Rejoin)
            }
            Advice::EtcdMayBeBroken => Self::say("If a silent member's machine is up, read etcd's log there.")
                .then("If its data is lost, then as root on that machine:")
                .run(Command::Rejoin),
            Advice::MayBeRebooting(node) => {
                Self::say(format!("{node} is cordoned, so it may only be rebooting. Give it some minutes."))
            }
            Advice::NotYetDead(node) => Self::for_short_silence(Subject::Node(node)),
            Advice::Remove(node) => {
                Self::say(format!("{node} has keep-member, so its member outlasts it. If it has gone for good:"))
                    .run(Command::Remove(Subject::Node(node)))
            }
            Advice::DeleteNode(node) => Self::say(format!("If {node} has gone for good, this removes its member too:"))
                .run(Command::DeleteNode(node)),
        }
    }
}

/// The advice that the plugin gives by itself.
impl Remedy {
    pub fn for_batch(subjects: impl IntoIterator<Item = Subject>) -> Self {
        let keep = Self::say("To keep them all:").run(Command::KeepAll).then("Or approve each one that should go:");
        subjects.into_iter().map(Command::Remove).fold(keep, Self::run)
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

    pub fn for_reboot(subjects: Vec<Subject>) -> Self {
        Self::say("This is about removal from etcd. Before a reboot or a shutdown, ask:")
            .run(Command::CheckStop(subjects))
    }

    pub fn for_lifted_guard() -> Self {
        Self::say("It stays off until:").run(Command::GuardOn)
    }

    pub fn for_standing_request(subject: Subject) -> Self {
        Self::say("It goes ahead when it can. To cancel it:").run(Command::Keep(subject))
    }
}
