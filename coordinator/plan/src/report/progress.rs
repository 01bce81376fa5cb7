//! The text that describes a pending change's step and its holds.

use std::fmt;

use crate::model::{Approval, Choices, Command, Hold, Kind, Mode, Pending, Remedy, Safety, Sign, Step, Subject};

impl Hold {
    /// The figures behind the hold. Their names are part of the API.
    pub fn numbers(&self) -> Vec<(&'static str, usize)> {
        match *self {
            Self::Safety(Safety::QuorumRisk { quorum, .. }) => {
                vec![("voters", quorum.voters), ("healthy", quorum.healthy), ("needed", quorum.needed())]
            }
            Self::Approval(Approval::MassDeletion { staying, peak }) => vec![("staying", staying), ("peak", peak)],
            Self::Approval(Approval::MinVoters { staying, minimum }) => {
                vec![("staying", staying), ("minimum", minimum)]
            }
            Self::Safety(Safety::NotCaughtUp { behind: Some(behind) }) => {
                vec![("behind", behind.try_into().unwrap_or(usize::MAX))]
            }
            _ => Vec::new(),
        }
    }

    /// `may_cancel` is false once etcd may have been sent the change.
    pub fn remedy(&self, subject: &Subject, may_cancel: bool) -> Remedy {
        let choices = Choices { subject, may_cancel };
        match self {
            Self::Safety(safety) => safety.remedy(choices),
            Self::Approval(approval) => approval.remedy(choices),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Safety(safety) => safety.fmt(f),
            Self::Approval(approval) => approval.fmt(f),
        }
    }
}

impl Pending {
    /// What a person can do about a wait that is not a hold. `None` outside enforce mode, which refuses the commands.
    pub fn remedy(&self, mode: Mode) -> Option<Remedy> {
        let can_be_ended = matches!(self.step, Step::AwaitingSilence { .. }) && mode == Mode::Enforce;
        can_be_ended.then(|| {
            let remove = Remedy::for_short_silence(self.subject.clone());
            remove.then("To keep the member:").run(Command::Keep(self.subject.clone()))
        })
    }

    /// What is happening now.
    pub fn doing(&self) -> String {
        match (&self.fault, &self.step) {
            (Some(fault), Step::Defragmenting) => return format!("making sure that it has ended, after: {fault}"),
            (Some(fault), _) => return format!("retrying after: {fault}"),
            (None, _) => {}
        }
        let doing = match &self.step {
            Step::Held => "held",
            Step::ConfirmingNode => "checking the Node",
            Step::Probing { .. } => "probing etcd",
            Step::AwaitingSilence { .. } => "waiting to be sure that the member is dead",
            Step::AwaitingBatch { .. } | Step::ConfirmingBatch { .. } => "waiting in case more Nodes are being deleted",
            Step::Outlasting { .. } => "no longer wanted; waiting in case an earlier call still lands",
            Step::Defragmenting => "defragmenting",
            Step::Queued | Step::AwaitingTurn => "waiting for another change",
            Step::Retrying { .. } => "retrying",
            Step::MovingLeader => "moving etcd's leadership",
            Step::Sending => match self.change.kind {
                Kind::Removal | Kind::LearnerRemoval => "removing the member",
                Kind::LearnerAddition { .. } => "adding the learner",
                Kind::Promotion => "promoting the learner",
                Kind::AddressUpdate { .. } => "updating the peer URL",
                Kind::Defragmentation => "defragmenting",
            },
            Step::UpdatingNode => "updating the Node",
        };
        doing.to_owned()
    }
}

impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Leads => "it leads etcd",
            Self::HeardByLeader => "etcd's leader hears from it",
            Self::SpeaksTls => "it speaks TLS",
            Self::Agent => "its agent is connected",
        })
    }
}
