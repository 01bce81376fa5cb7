//! Kubernetes Events for holds and notices.

use strum::IntoStaticStr;

use crate::model::{Hold, Kind, NodeRef, Notice, Past, Pending, Sizes, who};

/// A Kubernetes Event about a Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub node: NodeRef,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
}

/// Named as Kubernetes names an Event's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
pub enum Severity {
    Normal,
    Warning,
}

impl Event {
    /// The Event for a hold. `None` if the member has no Node.
    pub fn of_hold(pending: &Pending, hold: &Hold) -> Option<Self> {
        let (member, remedy) =
            (pending.member, hold.remedy(&pending.subject, !pending.may_have_been_sent).on_one_line());
        let (reason, stays) = match pending.change.kind {
            Kind::Removal | Kind::LearnerRemoval => ("RemovalHeld", "stays"),
            Kind::Promotion => ("PromotionHeld", "stays a learner"),
            Kind::AddressUpdate { .. } => ("AddressUpdateHeld", "keeps its peer URL"),
            Kind::Defragmentation => ("DefragmentationHeld", "is not defragmented yet"),
            Kind::LearnerAddition { .. } => ("AdditionHeld", "is not added yet"),
        };
        let message = format!("{}: {} {stays}: {hold}. {remedy}", hold.reason(), who(member));
        Some(Self { node: pending.change.node.clone()?, severity: Severity::Warning, reason, message })
    }

    /// The Event for a notice. `None` if the notice is about no Node.
    pub fn of_notice(notice: &Notice) -> Option<Self> {
        use Severity::{Normal, Warning};
        let (node, severity, reason, message) = match notice {
            Notice::Bound { node, member, name, adopted } => {
                let how = if *adopted { "by its role label and address" } else { "as its agent reports" };
                (node, Normal, "MemberBound", format!("Bound to etcd member {member} ({name}), {how}"))
            }
            Notice::Unbound { node, member, why } => {
                (node, Normal, "MemberUnbound", format!("No longer bound to etcd member {member}: {why}"))
            }
            Notice::LastVoterRefused { node, member } => {
                let message = format!("Member {member} is the last voter. Add another member, then ask again");
                (node.as_ref()?, Warning, "RemovalRefused", message)
            }
            Notice::StaleAnnotation { node, member } => {
                let message = format!(
                    "The remove annotation is older than the binding to member {member}, so it is dropped. \
                     If that member should go, ask again"
                );
                (node, Warning, "RemovalRefused", message)
            }
            Notice::RequestLapsed { node, member } => {
                let message = format!(
                    "The request for member {member} dates from before muster stopped enforcing, so it is void. If it still stands, ask again"
                );
                (node.as_ref()?, Warning, "RemovalRefused", message)
            }
            Notice::Dropped { member, change } => {
                let message = format!(
                    "The {} of {} is dropped, as the member, its Node or etcd has changed since it was \
                     asked for. If it still stands, ask again",
                    change.kind,
                    who(*member)
                );
                (change.node.as_ref()?, Warning, "ChangeDropped", message)
            }
            Notice::Restored => return None,
            Notice::Closed(Past { member, change, .. }) => {
                let (reason, done) = match &change.kind {
                    Kind::Removal | Kind::LearnerRemoval => ("MemberRemoved", "removed".to_owned()),
                    Kind::Promotion => ("MemberPromoted", "promoted".to_owned()),
                    Kind::AddressUpdate { peer_url } => ("AddressUpdated", format!("given the peer URL {peer_url}")),
                    Kind::LearnerAddition { peer_url } => ("LearnerAdded", format!("added as a learner at {peer_url}")),
                    Kind::Defragmentation => match change.sizes? {
                        sizes @ Sizes { after: Some(_), .. } => ("MemberDefragmented", sizes.to_string()),
                        sizes => ("DefragmentationFailed", sizes.to_string()),
                    },
                };
                let severity = if change.has_failed() { Warning } else { Normal };
                let (name, trigger): (&str, &str) = (&change.member_name, change.trigger.into());
                let by = change.requester.as_ref().map(|requester| format!(" by {requester}")).unwrap_or_default();
                let message = format!("etcd member {member} ({name}) has been {done} (trigger: {trigger}{by})");
                (change.node.as_ref()?, severity, reason, message)
            }
        };
        Some(Self { node: node.clone(), severity, reason, message })
    }
}
