//! The answer to "may this be done?". Checks, dry runs and real requests all give it.

use muster_common::names::{MemberId, NodeName};

use super::{Hold, Kind, Member, Quorum, Safety, Subject, View};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preview {
    /// In the order in which muster would take them.
    pub targets: Vec<Target>,
    /// The voters that would be left. Only a check of a removal or a stop works it out.
    pub remaining: Quorum,
    /// What a person should know before agreeing.
    pub warnings: Vec<String>,
    /// etcd is out of space, so the work would be done by a sweep and not through the ledger.
    pub is_sweep: bool,
}

/// One member or machine that was asked about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// As the caller named it.
    pub subject: Subject,
    pub node: Option<NodeName>,
    pub member: Option<Member>,
    /// The change that muster would make. `None` for a check, and if the member is already as it should be.
    pub change: Option<Kind>,
    pub removability: Removability,
    pub holds: Vec<Hold>,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Removability {
    NoMember,
    Safe,
    NeedsApproval,
    Unknown,
    Held,
    Refused,
    NoQuorum,
}

impl Preview {
    /// The holds of the first target that has any. They are enough to say why nothing can begin.
    pub fn holds(&self) -> &[Hold] {
        self.targets.iter().map(|target| &target.holds[..]).find(|holds| !holds.is_empty()).unwrap_or_default()
    }

    pub fn member_ids(&self) -> impl Iterator<Item = MemberId> {
        self.targets.iter().filter_map(|target| Some(target.member.as_ref()?.id))
    }
}

impl Target {
    /// A target that is judged by its safety holds alone.
    pub(crate) fn new(view: &View, subject: &Subject, member: Option<&Member>, holds: Vec<Safety>) -> Self {
        Self {
            subject: subject.clone(),
            node: view.node_named_by(subject).cloned(),
            member: member.cloned(),
            change: None,
            removability: match holds.first() {
                Some(Safety::NoQuorum(_)) => Removability::NoQuorum,
                Some(_) => Removability::Held,
                None => Removability::Safe,
            },
            holds: holds.into_iter().map(Hold::Safety).collect(),
        }
    }
}
