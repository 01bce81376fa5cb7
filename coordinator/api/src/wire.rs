//! Converts the planner's values to API messages. Names that came from etcd are made printable here.

use muster_common::{
    names::MemberId,
    text::{excerpt, printable},
};
use muster_plan::{
    BackupCopy, Cluster, Finding, Hold, Kind, Mode, NodeRef, Past, Pending, Preview, Quorum, Removability, Snapshots,
    Subject, Target, Time,
};
use muster_proto::v1;
use prost_types::Timestamp;

pub fn quorum(quorum: Quorum) -> v1::Quorum {
    v1::Quorum {
        voters: count(quorum.voters),
        healthy: count(quorum.healthy),
        needed: count(quorum.needed()),
        failure_tolerance: Some(count(quorum.failure_tolerance())),
    }
}

pub fn removability(removability: Removability) -> v1::Removability {
    match removability {
        Removability::NoMember => v1::Removability::NoMember,
        Removability::Safe => v1::Removability::Safe,
        Removability::NeedsApproval => v1::Removability::NeedsApproval,
        Removability::Unknown => v1::Removability::Unspecified,
        Removability::Held => v1::Removability::Held,
        Removability::Refused => v1::Removability::Refused,
        Removability::NoQuorum => v1::Removability::NoQuorum,
    }
}

pub fn check(removal: &Preview, stop: &Preview) -> v1::CheckRemovalResponse {
    let v1::CheckStopResponse { safety, machines, meanwhile } = checked(removal, true);
    let stop_holds = check_stop(stop).machines.into_iter().flat_map(|machine| machine.holds).collect();
    let warnings = removal.warnings.clone();
    v1::CheckRemovalResponse { removability: safety, members: machines, remaining: meanwhile, stop_holds, warnings }
}

pub fn check_stop(stop: &Preview) -> v1::CheckStopResponse {
    checked(stop, false)
}

fn checked(check: &Preview, may_cancel: bool) -> v1::CheckStopResponse {
    let members = check.targets.iter().map(|checked| {
        let id = checked.member.as_ref().map(|member| member.id);
        v1::CheckedMember {
            node: text(checked.node.as_ref()),
            member_id: text(id),
            member_name: text(checked.member.as_ref().map(|member| excerpt(&member.name, 300))),
            removability: removability(checked.removability).into(),
            holds: holds(&checked.holds, &checked.subject, may_cancel),
        }
    });
    let worst = check.targets.iter().map(|checked| checked.removability).max();
    v1::CheckStopResponse {
        safety: worst.map(removability).unwrap_or_default().into(),
        machines: members.collect(),
        meanwhile: Some(quorum(check.remaining)),
    }
}

pub fn removal(pending: &Pending, mode: Mode, now: Time) -> v1::Removal {
    let left = pending.step.silence_left(now).unwrap_or_default();
    v1::Removal {
        seconds_left: left.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX),
        remedy: text(pending.remedy(mode)),
        ..as_removal(pending)
    }
}

/// The fields that every kind of change has.
fn as_removal(pending: &Pending) -> v1::Removal {
    let removal = &pending.change;
    v1::Removal {
        member_id: pending.member.to_string(),
        member_name: excerpt(&removal.member_name, 300),
        node: node(removal.node.as_ref()),
        trigger: <&str>::from(removal.trigger).to_owned(),
        requester: printable(&text(removal.requester.as_ref())),
        asked_at: timestamp(removal.asked_at),
        step: pending.doing(),
        holds: holds(&pending.holds, &pending.subject, !pending.may_have_been_sent),
        may_have_been_sent: pending.may_have_been_sent,
        ..v1::Removal::default()
    }
}

pub fn past_removal(past: &Past) -> v1::PastRemoval {
    let removal = &past.change;
    v1::PastRemoval {
        member_id: past.member.to_string(),
        member_name: excerpt(&removal.member_name, 300),
        node: node(removal.node.as_ref()),
        trigger: <&str>::from(removal.trigger).to_owned(),
        requester: printable(&text(removal.requester.as_ref())),
        finished_at: timestamp(past.finished_at),
        remaining: removal.intent.map(quorum),
    }
}

pub fn change(pending: &Pending) -> v1::Change {
    let v1::Removal {
        member_id, member_name, node, trigger, requester, asked_at, step, holds, may_have_been_sent, ..
    } = as_removal(pending);
    let (kind, peer_url) = kind_and_url(&pending.change.kind);
    v1::Change {
        kind,
        member_id,
        member_name,
        node,
        trigger,
        requester,
        asked_at,
        step,
        holds,
        may_have_been_sent,
        peer_url,
    }
}

pub fn past_change(past: &Past) -> v1::PastChange {
    let v1::PastRemoval { member_id, member_name, node, trigger, requester, finished_at, remaining: afterwards } =
        past_removal(past);
    let (kind, peer_url) = kind_and_url(&past.change.kind);
    v1::PastChange {
        kind,
        member_id,
        member_name,
        node,
        trigger,
        requester,
        finished_at,
        afterwards,
        peer_url,
        asked_at: timestamp(past.change.asked_at),
        size_before_bytes: past.change.sizes.map_or(0, |sizes| sizes.before),
        size_after_bytes: past.change.sizes.and_then(|sizes| sizes.after).unwrap_or(0),
    }
}

pub fn decision(target: &Target, recorded: bool) -> v1::Decision {
    let member = target.member.clone().unwrap_or_default();
    v1::Decision {
        member_id: member.id.to_string(),
        member_name: excerpt(&member.name, 300),
        node: text(target.node.as_ref()),
        old_peer_urls: urls(&member.peer_urls),
        peer_url: text(target.change.as_ref().and_then(Kind::peer_url)),
        already_done: target.change.is_none(),
        recorded,
        holds: holds(&target.holds, &Subject::Member(member.id), false),
    }
}

pub fn last_snapshot(snapshots: &Snapshots) -> Option<v1::SavedSnapshot> {
    let saved = snapshots.one_off.as_ref().or(snapshots.last.as_ref())?;
    Some(v1::SavedSnapshot {
        saved_at: timestamp(saved.saved_at),
        revision: saved.revision,
        size_bytes: saved.size,
        place: printable(&saved.place),
        node: text(saved.node.as_ref()),
        host: printable(&text(saved.host.as_ref())),
        one_off: snapshots.one_off.is_some(),
    })
}

pub fn backup_copy(copy: BackupCopy) -> v1::BackupCopy {
    v1::BackupCopy {
        place: copy.place,
        machine: copy.machine,
        in_bucket: copy.is_in_bucket,
        revision: copy.revision,
        behind_seconds: copy.behind.as_secs().min(u32::MAX.into()),
        proven_at: copy.proven_at.and_then(timestamp),
        proof_failed: copy.has_failed_proof,
        problem: copy.problem.unwrap_or_default(),
    }
}

pub fn snapshot_source(
    cluster: &Cluster,
    member: MemberId,
    (revision, version, size_bytes): (i64, &str, u64),
    kubernetes_uid: Option<String>,
) -> v1::SnapshotSource {
    v1::SnapshotSource {
        cluster_id: cluster.id.to_string(),
        member_id: member.to_string(),
        etcd_version: version.to_owned(),
        revision,
        size_bytes,
        client_urls: cluster.members.values().flat_map(|member| urls(&member.client_urls)).collect(),
        kubernetes_uid: kubernetes_uid.unwrap_or_default(),
    }
}

pub fn urls(urls: &[String]) -> Vec<String> {
    urls.iter().map(|url| excerpt(url, 300)).collect()
}

fn kind_and_url(kind: &Kind) -> (String, String) {
    (<&str>::from(kind).to_owned(), text(kind.peer_url()))
}

pub fn finding(finding: &Finding) -> v1::Finding {
    v1::Finding {
        kind: <&str>::from(finding.kind).to_owned(),
        message: excerpt(&finding.message, 1000),
        remedy: finding.remedy.to_string(),
        node: text(finding.node.as_ref()),
        member_id: text(finding.member),
        note: finding.is_note,
    }
}

pub(crate) fn holds(holds: &[Hold], subject: &Subject, may_cancel: bool) -> Vec<v1::Hold> {
    let hold = |hold: &Hold| v1::Hold {
        reason: hold.reason().to_owned(),
        message: hold.to_string(),
        remedy: hold.remedy(subject, may_cancel).to_string(),
        needs_approval: hold.needs_approval(),
        numbers: hold.numbers().into_iter().map(|(name, number)| (name.to_owned(), count(number))).collect(),
    };
    holds.iter().map(hold).collect()
}

pub fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn node(node: Option<&NodeRef>) -> String {
    text(node.map(|node| &node.name))
}

pub(crate) fn count(number: usize) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

/// Converts Unix seconds. `None` past the year 9999, which a JSON timestamp cannot show.
pub fn timestamp(unix: u64) -> Option<Timestamp> {
    unix.try_into().ok().filter(|&seconds| seconds < 253_402_300_800).map(|seconds| Timestamp { seconds, nanos: 0 })
}
