//! Status and checks, laid out for people.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use muster_common::clock::unix_now;
use muster_plan::{ApprovalReason, KindName, Mode, Remedy, Space, Subject, Trigger};
use muster_proto::v1::{self, Health, Removability, Verdict};
use prost_types::Timestamp;

use crate::print::{self, prose};

mod members;

use members::removable;
pub use members::size;

const RECENT_CHANGES: usize = 3;

pub fn status(status: &v1::Status, wide: bool) -> String {
    let mut parts: Vec<String> = vec![print::verdict(&status.summary, status.verdict().into())];
    if !status.members.is_empty() {
        parts.push(members::table(status, wide));
    }
    let is_unexplained = |member: &&v1::Member| member.health() != Health::Healthy && !member.error.is_empty();
    let errors = status.members.iter().filter(is_unexplained);
    parts.push(
        errors
            .map(|member| prose(&format!("{}: {}", label(&member.node, &member.name, &member.id), member.error), ""))
            .collect(),
    );
    parts.extend(
        status
            .recovery
            .iter()
            .filter(|recovery| recovery.remedy.is_empty())
            .map(|recovery| prose(&format!("Recovery from NOSPACE: {}.", recovery.step), "") + &holds(&recovery.holds)),
    );
    parts.extend(removals(&status.removals));
    parts.extend(status.changes.iter().map(change));
    parts.extend(status.findings.iter().map(|finding| {
        let kind = if finding.note { "Note" } else { &finding.kind };
        prose(&format!("{kind}: {}.", finding.message), "") + &prose(&finding.remedy, "  ")
    }));
    let advice: BTreeSet<&str> = status.members.iter().map(|member| member.advice.as_str()).collect();
    parts.push(advice.into_iter().map(|advice| prose(advice, "")).collect());
    if status.mode.parse() == Ok(Mode::Observe) && !status.planned.is_empty() {
        let planned: String = status.planned.iter().map(|action| prose(action, "  ")).collect();
        parts.push(prose("Observe mode writes nothing. Enforce mode would now:", "") + &planned);
    }
    if status.verdict() != Verdict::Unspecified {
        parts.push(
            status.stale.iter().map(|stale| prose(&format!("Stale {}: {}.", stale.part, stale.reason), "")).collect(),
        );
    }
    parts.push(history(status, wide) + &footer(status, wide));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

pub fn check(check: &v1::CheckRemovalResponse) -> String {
    let left = check.remaining.unwrap_or_default();
    let after = format!("{} of the {} remaining voters would be healthy", left.healthy, left.voters);
    let line = match check.removability() {
        Removability::Safe => format!("SAFE: {after}, and could lose {} more", left.failure_tolerance()),
        Removability::NeedsApproval => format!("NEEDS APPROVAL: {after}"),
        Removability::Held => format!("HELD: {after}"),
        Removability::Refused => "REFUSED: the last voter cannot be removed; add another member first".to_owned(),
        Removability::NoQuorum => "NO QUORUM: nothing can be removed".to_owned(),
        Removability::NoMember => "NO MEMBER: there is nothing in etcd to remove".to_owned(),
        Removability::Unspecified => "UNKNOWN".to_owned(),
    };
    let rows = check.members.iter().map(|member| {
        vec![
            member.node.clone(),
            member.member_name.clone(),
            member.member_id.clone(),
            removable(member.removability()).to_owned(),
        ]
    });
    let mut parts = vec![
        print::verdict(&line, check.removability().into()),
        print::table(&["NODE", "MEMBER", "ID", "REMOVABLE"], rows.collect()),
    ];
    let holds =
        check.members.iter().filter(|member| member.removability() != Removability::Refused).flat_map(|member| {
            let who = label(&member.node, &member.member_name, &member.member_id);
            member.holds.iter().map(move |hold| prose(&format!("{who}: {}: {}.", hold.reason, hold.message), ""))
        });
    parts.extend([holds.collect(), warnings(&check.warnings)]);
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

pub fn warnings(warnings: &[String]) -> String {
    warnings.iter().map(|warning| prose(&format!("Warning: {warning}."), "")).collect()
}

/// Describes pending removals. Those of a mass deletion are one mistake, so they share one paragraph.
fn removals(all: &[v1::Removal]) -> Vec<String> {
    let is_mass = |removal: &&v1::Removal| {
        removal.holds.iter().any(|hold| hold.reason.parse() == Ok(ApprovalReason::MassDeletion))
    };
    let (batch, others): (Vec<_>, Vec<_>) = all.iter().partition(is_mass);
    if batch.len() < 2 {
        return all.iter().map(removal).collect();
    }
    let names: Vec<&str> = batch.iter().map(|one| label(&one.node, &one.member_name, &one.member_id)).collect();
    let mut text =
        prose(&format!("{} Nodes were deleted, and their members are held: {}.", names.len(), names.join(", ")), "");
    let mut reasons: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (one, name) in batch.iter().zip(&names) {
        for hold in &one.holds {
            reasons.entry(format!("{}: {}.", hold.reason, hold.message)).or_default().push(name);
        }
    }
    for (reason, held) in reasons {
        let who = if held == names { String::new() } else { format!("{}: ", held.join(", ")) };
        text += &prose(&(who + &reason), "  ");
    }
    // Name members by ID, which stays right if a Node's name is reused.
    let subjects = batch.iter().filter_map(|one| one.member_id.parse().ok().map(Subject::Member));
    text += &prose(&Remedy::for_batch(subjects).to_string(), "  ");
    [text].into_iter().chain(others.into_iter().map(removal)).collect()
}

fn removal(removal: &v1::Removal) -> String {
    let who = label(&removal.node, &removal.member_name, &removal.member_id);
    let why = cause(KindName::Removal.into(), &removal.trigger, &removal.requester);
    let left = match removal.seconds_left {
        0 => String::new(),
        seconds => format!("; {} left", humantime::format_duration(Duration::from_secs(seconds.into()))),
    };
    prose(&format!("Removal of {who} ({why} {}): {}{left}.", ago(removal.asked_at), removal.step), "")
        + &holds(&removal.holds)
        + &prose(&removal.remedy, "  ")
}

fn change(change: &v1::Change) -> String {
    let what = subject(&change.kind, label(&change.node, &change.member_name, &change.member_id), &change.peer_url);
    let why = cause(&change.kind, &change.trigger, &change.requester);
    prose(&format!("{what} ({why} {}): {}.", ago(change.asked_at), change.step), "") + &holds(&change.holds)
}

fn subject(kind: &str, who: &str, peer_url: &str) -> String {
    match kind.parse() {
        Ok(KindName::LearnerAddition) => format!("Addition of a learner at {peer_url}"),
        _ if peer_url.is_empty() => format!("{kind} of {who}"),
        _ => format!("Move of {who} to {peer_url}"),
    }
}

pub fn holds(holds: &[v1::Hold]) -> String {
    let mut text = String::new();
    for (at, hold) in holds.iter().enumerate() {
        text += &prose(&format!("{}: {}.", hold.reason, hold.message), "  ");
        if holds.get(at + 1).is_none_or(|next| next.remedy != hold.remedy) {
            text += &prose(&hold.remedy, "  ");
        }
    }
    text
}

fn history(status: &v1::Status, wide: bool) -> String {
    let removals = status.history.iter().map(|past| {
        let (who, why) = (
            label(&past.node, &past.member_name, &past.member_id),
            cause(KindName::Removal.into(), &past.trigger, &past.requester),
        );
        (past.finished_at, format!("Removed {}: {who} ({why}).", ago(past.finished_at)))
    });
    let changes = status.past_changes.iter().map(|past| {
        let what = subject(&past.kind, label(&past.node, &past.member_name, &past.member_id), &past.peer_url);
        let sizes = match (past.size_before_bytes, past.size_after_bytes) {
            (0, _) => String::new(),
            (_, 0) => ": not seen to finish".to_owned(),
            (before, after) => format!(": from {} to {}", size(before), size(after)),
        };
        let why = cause(&past.kind, &past.trigger, &past.requester);
        (past.finished_at, format!("{what}, {} ({why}){sizes}.", ago(past.finished_at)))
    });
    let mut lines: Vec<(Option<Timestamp>, String)> = removals.chain(changes).collect();
    lines.sort_by_key(|(at, _)| Reverse(at.map(|at| at.seconds)));
    lines.iter().take(if wide { usize::MAX } else { RECENT_CHANGES }).map(|(_, line)| prose(line, "")).collect()
}

fn footer(status: &v1::Status, wide: bool) -> String {
    let space = |member: &v1::Member| {
        let quota = Some(member.db_quota_bytes).filter(|&quota| quota > 0);
        Space { size: member.db_size_bytes, in_use: member.db_in_use_bytes, quota }
    };
    let spaces = status.members.iter().map(space).filter(|space| space.size > 0);
    let fullest = spaces.max_by_key(|space| (space.percent_of_quota(), space.size));
    let mut lines: Vec<String> = Vec::from_iter(fullest.map(|space| format!("Fullest database: {space}.")));
    if let Some(last) = &status.last_snapshot {
        let machine = [&last.node, &last.host].into_iter().find(|name| !name.is_empty());
        let on = machine.map(|name| format!(" on {name}")).unwrap_or_default();
        let kind = if last.one_off { " (a one-off, not from a schedule)" } else { "" };
        lines.push(format!(
            "Last snapshot: {}, {}, at {}{on}{kind}",
            ago(last.saved_at),
            size(last.size_bytes),
            last.place
        ));
    }
    lines.extend(status.backups.iter().map(backup));
    if let Some(leader) = &status.leader {
        let agents: u64 = status.agent_versions.values().copied().map(u64::from).sum();
        lines.push(format!(
            "Coordinator {} leads, in {} mode. Agents connected: {agents}.",
            leader.identity, status.mode
        ));
    }
    if wide && !status.cluster_id.is_empty() {
        lines.push(format!("Cluster ID: {}", status.cluster_id));
        lines.push(format!("API addresses: {}", status.api_addresses.join(" ")));
        lines.push(format!("Control-plane endpoints: {}", status.controlplane_endpoints.join(" ")));
    }
    prose(&lines.join("\n"), "")
}

fn backup(copy: &v1::BackupCopy) -> String {
    let on = if copy.in_bucket || copy.machine.is_empty() { String::new() } else { format!(" on {}", copy.machine) };
    let state = match copy.proven_at {
        _ if copy.revision == 0 => "nothing yet".to_owned(),
        _ if copy.proof_failed => format!("{} behind, and it has FAILED its proof", rounded(copy.behind_seconds)),
        Some(_) => format!("{} behind, proven {}", rounded(copy.behind_seconds), ago(copy.proven_at)),
        None => format!("{} behind, not proven", rounded(copy.behind_seconds)),
    };
    format!("Backup in {}{on}: {state}.", copy.place)
}

/// The name that a person is most likely to know.
pub fn label<'a>(node: &'a str, member: &'a str, id: &'a str) -> &'a str {
    [node, member].into_iter().find(|name| !name.is_empty()).unwrap_or(id)
}

fn cause(kind: &str, trigger: &str, requester: &str) -> String {
    let what = match trigger.parse() {
        Ok(Trigger::Request) => return format!("asked by {requester}"),
        Ok(Trigger::NodeDeleted) => "Node deleted",
        Ok(Trigger::NodeVanished) => "Node vanished",
        Ok(Trigger::Annotation) => "asked by annotation",
        Ok(Trigger::Timer) if kind.parse() == Ok(KindName::Defragmentation) => "fell due",
        Ok(Trigger::Timer) => "--learner-delay passed",
        Ok(Trigger::Outside) => "not by muster",
        // A newer coordinator may have triggers that this plugin does not know.
        Err(_) => trigger,
    };
    if requester.is_empty() { what.to_owned() } else { format!("approved by {requester}; {what}") }
}

fn ago(at: Option<Timestamp>) -> String {
    let seconds = unix_now().saturating_sub(at.and_then(|at| at.seconds.try_into().ok()).unwrap_or(0));
    format!("{} ago", rounded(seconds))
}

fn rounded(seconds: u64) -> humantime::FormattedDuration {
    let unit = [86_400, 3_600, 60].into_iter().find(|unit| seconds >= 2 * unit).unwrap_or(1);
    humantime::format_duration(Duration::from_secs(seconds / unit * unit))
}
