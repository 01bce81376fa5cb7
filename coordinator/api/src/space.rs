//! The API messages for defragmentation, and for recovery from NOSPACE.

use muster_common::{names::MemberId, text::excerpt};
use muster_plan::{Alarm, Hold, Preview, Subject, Way, sweep::SweepStep};
use muster_proto::v1;

use crate::wire::{self, text};

pub fn preview(preview: &Preview, accepted: bool, asked_at: Option<u64>) -> v1::DefragmentResponse {
    let members = preview.targets.iter().filter_map(|target| {
        let member = target.member.as_ref()?;
        Some(v1::MemberSpace {
            member_id: member.id.to_string(),
            member_name: excerpt(&member.name, 300),
            node: text(target.node.as_ref()),
            size_bytes: member.details.space.size,
            in_use_bytes: member.details.space.in_use,
            quota_bytes: member.details.space.quota.unwrap_or(0),
            size_after_bytes: 0,
        })
    });
    v1::DefragmentResponse {
        members: members.collect(),
        holds: holds(preview.holds()),
        warnings: preview.warnings.clone(),
        accepted,
        is_recovery: preview.is_sweep,
        asked_at: asked_at.and_then(wire::timestamp),
    }
}

pub fn recovery(step: &SweepStep, way: Way) -> v1::Recovery {
    let (holds, remedy) = match step {
        SweepStep::Held(safety) => (holds(&Vec::from_iter(safety.iter().cloned().map(Hold::Safety))), String::new()),
        SweepStep::Stuck(obstacle) => (Vec::new(), obstacle.remedy(way).to_string()),
        _ => Default::default(),
    };
    v1::Recovery { step: excerpt(&step.to_string(), 1000), holds, remedy }
}

/// Converts holds, using a dummy subject. A remedy names the subject only in a command to approve or cancel, and these
/// holds allow neither.
fn holds(holds: &[Hold]) -> Vec<v1::Hold> {
    wire::holds(holds, &Subject::Member(Default::default()), false)
}

/// Of the alarms that may be disarmed, those that the request is for, and the answer to it.
pub fn disarming(
    mut alarms: Vec<(MemberId, Alarm)>,
    request: &v1::DisarmRequest,
) -> (Vec<(MemberId, Alarm)>, v1::DisarmResponse) {
    alarms
        .retain(|(_, alarm)| request.alarm.is_empty() || alarm.to_string().eq_ignore_ascii_case(request.alarm.trim()));
    let answer = v1::DisarmResponse { alarm: text(alarms.first().map(|(_, alarm)| alarm)) };
    (alarms, answer)
}
