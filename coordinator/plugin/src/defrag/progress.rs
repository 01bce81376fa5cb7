//! Reads a defragmentation's progress from status, whether a coordinator or this process does the work.

use muster_proto::v1::{self, DefragmentResponse, Health};

use crate::watch::Steps;

/// How a defragmentation ends once it has begun.
pub enum End {
    Done,
    /// The work is held. The list is empty if the holds are not known.
    Held(Vec<v1::Hold>),
    Stuck(v1::Recovery),
}

/// Shows a step of a sweep. Returns an `End` if the sweep is stuck or held in a way that waiting would not change.
pub fn show_sweep(steps: &mut Steps, recovery: v1::Recovery, status: &v1::Status) -> Option<End> {
    if !recovery.remedy.is_empty() {
        return Some(End::Stuck(recovery));
    }
    if !recovery.holds.is_empty() && has_a_voter_down(status) {
        return Some(End::Held(recovery.holds));
    }
    steps.show(&recovery.step, &recovery.holds);
    None
}

/// Whether a voter is dead. A voter that is being defragmented shows only as out of reach.
pub fn has_a_voter_down(status: &v1::Status) -> bool {
    status.members.iter().any(|member| !member.learner && member.life() == v1::Life::Dead)
}

/// Takes the members' present sizes as the results, because a sweep leaves nothing in the history.
pub fn take_present_sizes(report: &mut DefragmentResponse, status: &v1::Status, has_ended_well: bool) {
    for one in &mut report.members {
        let now = status.members.iter().find(|member| member.id == one.member_id && member.health() == Health::Healthy);
        let size = now.map_or(0, |member| member.db_size_bytes);
        one.size_after_bytes = if has_ended_well || size < one.size_bytes { size } else { 0 };
    }
}
