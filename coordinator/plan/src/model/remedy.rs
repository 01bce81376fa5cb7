//! What status, Events and errors tell a person to do next.

use std::fmt;

use muster_common::names::MemberId;

use super::{Command, Outage, Subject, Way, store::Unreadable};

/// What to do next: sentences, with commands between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remedy(Vec<Line>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Line {
    Say(String),
    Run(Command),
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

    /// A command with `--direct` is preceded by where to run it.
    pub fn run(mut self, command: Command) -> Self {
        if matches!(command, Command::Direct(_) | Command::UpdatePeerUrl(..)) {
            self = self.then("(as root on a control-plane host)");
        }
        self.0.push(Line::Run(command));
        self
    }

    /// The remedy on one line, for an Event.
    pub fn on_one_line(&self) -> String {
        let parts = self.0.iter().enumerate().map(|(at, line)| match line {
            Line::Say(sentence) if at == 0 => sentence.clone(),
            Line::Say(sentence) => format!("; {sentence}"),
            Line::Run(command) => format!(" {command}"),
        });
        parts.collect()
    }
}

/// Formats the remedy for the API: each command on a line of its own, after `$ `.
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|line| match line {
            Line::Say(sentence) => sentence.clone(),
            Line::Run(command) => format!("$ {command}"),
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

/// The remedies that a hold and a finding share.
impl Remedy {
    pub(crate) fn for_outage(outage: Outage) -> Self {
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

    pub(crate) fn for_unreadable(key: &str, problem: &Unreadable) -> Self {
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

    /// Under CORRUPT etcd compacts nothing, so no room can be made.
    pub(crate) fn for_no_space_under_corrupt() -> Self {
        Self::say("Deal with the CORRUPT alarm first.")
    }

    /// For a voter that is down or has diverged, while etcd is out of space.
    pub(crate) fn for_voter_in_the_way(member: MemberId, way: Way) -> Self {
        Self::say("Bring it back. If it has gone for good, or has diverged:").run(Command::remove(member, way))
    }

    pub(crate) fn for_denial() -> Self {
        Self::say("Give the role root to the etcd user that is named in the CN of muster's --etcd-cert.")
    }
}

/// What a person can still do about a change that is held.
#[derive(Clone, Copy)]
pub(crate) struct Choices<'a> {
    pub subject: &'a Subject,
    pub may_cancel: bool,
}

impl Choices<'_> {
    pub fn or_cancel(self, first: Remedy) -> Remedy {
        if self.may_cancel { first.then("To cancel:").run(Command::Keep(self.subject.clone())) } else { first }
    }

    pub fn or_decide(self, first: Remedy) -> Remedy {
        self.or_cancel(first.then("To approve:").run(Command::Remove(self.subject.clone())))
    }
}
