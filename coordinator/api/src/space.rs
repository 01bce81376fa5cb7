//! Defragmentation and recovery as messages.

use muster_common::text::excerpt;
use muster_plan::{Hold, Mode, Safety, Subject, command::Outlook, sweeper::SweepStep};
use muster_proto::v1;

use crate::wire::{self, text};

pub fn outlook(outlook: &Outlook, accepted: bool) -> v1::DefragmentResponse {
    let members = outlook.members.iter().map(|(member, node)| v1::MemberSpace {
        member_id: member.id.to_string(),
        member_name: excerpt(&member.name, 300),
        node: text(node.as_ref()),
        size_bytes: member.details.space.size,
        in_use_bytes: member.details.space.in_use,
        quota_bytes: member.details.space.quota.unwrap_or(0),
        size_after_bytes: 0,
    });
    v1::DefragmentResponse {
        members: members.collect(),
        holds: holds(&outlook.holds),
        warnings: outlook.warnings.iter().map(ToString::to_string).collect(),
        accepted,
        is_recovery: outlook.is_recovery,
        asked_at: wire::timestamp(outlook.asked_at).filter(|_| accepted && !outlook.is_recovery),
    }
}

pub fn recovery(step: &SweepStep, mode: Mode) -> v1::Recovery {
    let (holds, remedy) = match step {
        SweepStep::Held(safety) => (holds(safety), String::new()),
        SweepStep::Stuck(obstacle) => (Vec::new(), obstacle.remedy(mode).to_string()),
        _ => Default::default(),
    };
    v1::Recovery { step: excerpt(&step.to_string(), 1000), holds, remedy }
}

/// A remedy names its subject only to approve or cancel, and these holds allow neither.
fn holds(safety: &[Safety]) -> Vec<v1::Hold> {
    let holds: Vec<Hold> = safety.iter().cloned().map(Hold::Safety).collect();
    wire::holds(&holds, &Subject::Member(Default::default()), false)
}
