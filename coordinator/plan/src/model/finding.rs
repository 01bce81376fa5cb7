//! A finding is something that a person should look at, because muster will not fix it by itself.

use muster_common::names::{MemberId, NodeName};
use strum::{EnumString, IntoStaticStr, VariantNames};

use super::Remedy;

/// Every kind of finding. Do not rename a variant: the names are part of the API and the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantNames)]
pub enum FindingKind {
    NoQuorum,
    NoAnswer,
    Alarm,
    LowSpace,
    KnownFault,
    UnreadableRecord,
    OtherCluster,
    Diverged,
    SplitBrain,
    OldClusterFenced,
    OtherInstall,
    MaybeWiped,
    Orphan,
    Learner,
    AddressDrift,
    TooFewVoters,
    AnnotationIgnored,
    Conflict,
    NotMember,
    Unbound,
    OutOfSight,
    DrainsBlocked,
    GuardLifted,
    GuardMissing,
    Unguarded,
    LeftoverFinalizer,
    DistributionRemoves,
    NoSnapshot,
    SnapshotOverdue,
    SnapshotStranded,
    BackupBehind,
    SlowDisk,
    DiskFull,
    NoPeerLink,
    MemberCertificateExpiring,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: FindingKind,
    /// What is wrong, as a clause with no full stop.
    pub message: String,
    pub remedy: Remedy,
    pub node: Option<NodeName>,
    pub member: Option<MemberId>,
    /// A note is only for information: the cluster still reads as healthy.
    pub is_note: bool,
}

impl Finding {
    pub(crate) fn new(kind: FindingKind, message: impl Into<String>, remedy: Remedy) -> Self {
        Self { kind, message: message.into(), remedy, node: None, member: None, is_note: false }
    }

    pub(crate) fn on_node<'a>(self, node: impl Into<Option<&'a NodeName>>) -> Self {
        Self { node: node.into().cloned(), ..self }
    }

    pub(crate) fn on_member(self, member: impl Into<Option<MemberId>>) -> Self {
        Self { member: member.into(), ..self }
    }

    pub(crate) fn note_if(self, is_note: bool) -> Self {
        Self { is_note, ..self }
    }

    pub(crate) fn note(self) -> Self {
        self.note_if(true)
    }
}
