//! Builds the API's status message from a plan.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use muster_common::{
    names::MemberId,
    text::{excerpt, printable},
};
use muster_plan::{
    Action, Cluster, Contact, Member, Now, Outage, Past, Pending, Plan, Policy, Quorum, Removability, Subject, World,
    advice, backup, belief::Belief, plan, store::List,
};
use muster_proto::v1::{self, Health, Life, Verdict};

use crate::{space, wire};

/// A part of a status that can be out of date.
#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Members,
    Records,
    Nodes,
    Agents,
}

/// The status of etcd alone. The fields about the coordinators and the agents are left empty.
pub fn of_etcd(belief: &Belief, world: &World, policy: &Policy, now: Now) -> v1::Status {
    let Some((cluster, store)) = world.cluster.as_ref().zip(world.store.as_ref()) else {
        return without_an_answer(belief, world, now);
    };
    let (spare, uncounted_voters) = muster_plan::spare_voters(world, policy, now).unwrap_or_default();
    let Plan { actions, pending, findings, blocks_drains, expected_voters, sweep, .. } = plan(world, policy, now);
    let quorum = Quorum::of(cluster, |voter| voter.is_healthy(now));
    // Clients treat everything in `removals` and `history` as a removal, so other kinds have fields of their own.
    let (removals, changes): (Vec<&Pending>, Vec<&Pending>) = pending.iter().partition(|one| one.change.kind.removes());
    let (history, past_changes): (Vec<&Past>, Vec<&Past>) =
        store.records.ledger().history().iter().partition(|past| past.change.kind.removes());
    let is_sweeping = world.sweep.as_ref().is_some_and(|sweep| sweep.trigger.is_some());
    let mut status = v1::Status {
        recovery: sweep.filter(|_| is_sweeping).map(|step| space::recovery(&step, world.way(policy))),
        spare_voters: Some(wire::count(spare)),
        uncounted_voters,
        hashes_compared_at: cluster.comparison.as_ref().and_then(|comparison| wire::timestamp(comparison.at)),
        last_snapshot: wire::last_snapshot(&store.records.cluster.snapshots),
        backups: backup::copies(world, now).into_iter().map(wire::backup_copy).collect(),
        cluster_id: cluster.id.to_string(),
        quorum: Some(wire::quorum(quorum)),
        members: cluster.members.values().map(|listed| member(world, policy, now, cluster, listed)).collect(),
        removals: removals.into_iter().map(|pending| wire::removal(pending, policy.mode, now.time)).collect(),
        changes: changes.into_iter().map(wire::change).collect(),
        drains_blocked: blocks_drains,
        expected_voters: expected_voters.map_or(0, wire::count),
        findings: findings.iter().map(wire::finding).collect(),
        history: history.into_iter().map(wire::past_removal).collect(),
        past_changes: past_changes.into_iter().map(wire::past_change).collect(),
        api_addresses: store
            .list(List::ApiAddresses)
            .into_iter()
            .filter(|entry| entry.parse::<SocketAddr>().is_ok())
            .collect(),
        controlplane_endpoints: store.list(List::ControlPlane).iter().map(|entry| excerpt(entry, 64)).collect(),
        planned: actions
            .iter()
            .filter(|action| !matches!(action, Action::Probe { .. } | Action::ConfirmNodes(_)))
            .map(|a| printable(&a.to_string()))
            .collect(),
        alarms: alarms(cluster, |owner| !cluster.members.contains_key(&owner)),
        ..v1::Status::default()
    };
    status.members.sort_by(|a, b| (a.node.is_empty(), &a.node, &a.name).cmp(&(b.node.is_empty(), &b.node, &b.name)));

    let is_well = status.members.iter().all(|member| member.health() == Health::Healthy)
        && pending.is_empty()
        && findings.iter().all(|finding| finding.is_note);
    let verdict = match is_well {
        _ if !cluster.has_quorum(now) => Verdict::NoQuorum,
        true => Verdict::Healthy,
        false => Verdict::Degraded,
    };
    if verdict == Verdict::NoQuorum {
        let age = cluster.listed_at.map(|at| format!("last confirmed {}s ago", now.time.saturating_sub(at).as_secs()));
        let reason = format!("no quorum; {}", age.unwrap_or("this is one member's own copy".to_owned()));
        status.stale = vec![stale(Part::Members, &reason), stale(Part::Records, &reason)];
    }
    judge(&mut status, verdict);
    if cluster.outage(now) == Some(Outage::OutOfReach) {
        let presented = cluster.members.values().flat_map(|member| &member.vitals.certificates);
        let cause = match presented.chain(&world.own_certificates).any(|expiry| expiry.stops_etcd(now)) {
            true => "a certificate has expired, so muster cannot use etcd",
            false => "muster cannot use etcd, which may itself be well",
        };
        status.summary = format!("NO QUORUM IN REACH: {cause}");
    }
    status
}

/// The status while no member has answered, so that not even the list of members is known.
fn without_an_answer(belief: &Belief, world: &World, now: Now) -> v1::Status {
    let errors = errors(belief);
    let (summary, findings) =
        match muster_plan::expired_certificates(belief.certificates(), &world.own_certificates, now) {
            expired if !expired.is_empty() => {
                ("UNKNOWN: a certificate has expired, so muster cannot use etcd".to_owned(), expired)
            }
            _ => (
                format!("UNKNOWN: etcd has not answered: {errors}"),
                Vec::from_iter(belief.silence().map(muster_plan::no_answer)),
            ),
        };
    let findings = findings.iter().map(wire::finding).collect();
    v1::Status { summary, findings, stale: vec![stale(Part::Members, &errors)], ..v1::Status::default() }
}

/// The status without the figures that move all the time, so that comparing two shows only real changes.
pub fn steady(status: &v1::Status) -> v1::Status {
    let mut status = status.clone();
    for member in &mut status.members {
        (member.raft_index, member.db_size_bytes, member.db_in_use_bytes) = (0, 0, 0);
        (member.wal_fsync_p99_micros, member.backend_commit_p99_micros, member.disk_free_bytes) = (0, 0, None);
    }
    status.hashes_compared_at = None;
    status.backups.iter_mut().for_each(|copy| (copy.behind_seconds, copy.revision) = (0, copy.revision.min(1)));
    status.removals.iter_mut().for_each(|removal| removal.seconds_left = 0);
    let holds = status.changes.iter_mut().flat_map(|change| &mut change.holds);
    holds.for_each(|hold| _ = hold.numbers.remove("behind"));
    status.stale.iter_mut().for_each(|stale| stale.reason.clear());
    status
}

pub fn judge(status: &mut v1::Status, verdict: Verdict) {
    let quorum = status.quorum.unwrap_or_default();
    let voters = format!("{} of {} voters healthy", quorum.healthy, quorum.voters);
    let spare = match status.spare_voters.unwrap_or(quorum.failure_tolerance()) {
        spare if spare < quorum.failure_tolerance() => {
            format!("{spare} more, as {}", status.uncounted_voters.join(", and "))
        }
        spare => format!("{spare} more"),
    };
    let raised = status.members.iter().flat_map(|member| &member.alarms).chain(&status.alarms);
    let raised: Vec<String> = raised.cloned().collect::<BTreeSet<_>>().into_iter().collect();
    status.set_verdict(verdict);
    status.summary = match verdict {
        Verdict::Healthy => format!("HEALTHY: {voters}, can lose {spare}"),
        Verdict::NoQuorum => {
            let is_up = |member: &&v1::Member| !member.learner && member.health() == Health::Unhealthy;
            let up = status.members.iter().filter(is_up).count();
            format!("NO QUORUM: {up} of {} voters answer, and etcd needs {}", quorum.voters, quorum.needed)
        }
        // Under an alarm etcd answers every read, and takes no write.
        _ if !raised.is_empty() => {
            format!("DEGRADED: writes fail, because etcd has raised {}; {voters}", raised.join(" and "))
        }
        _ if quorum.voters < status.expected_voters => {
            format!("DEGRADED: {voters}, can lose {spare}; {} are expected", status.expected_voters)
        }
        _ => format!("DEGRADED: {voters}, can lose {spare}"),
    };
}

fn member(world: &World, policy: &Policy, now: Now, cluster: &Cluster, member: &Member) -> v1::Member {
    let health = match member.contact(now) {
        Contact::Healthy { .. } => Health::Healthy,
        Contact::Answering { .. } if member.learner => Health::Healthy,
        Contact::Answering { .. } => Health::Unhealthy,
        _ if !member.has_started() => Health::Unstarted,
        Contact::OutOfReach { .. } => Health::OutOfReach,
        Contact::Unanswered { .. } | Contact::Silent { .. } => Health::Silent,
        Contact::Unknown => Health::Unspecified,
    };
    let checked = muster_plan::check_removal(world, policy, now, &[Subject::Member(member.id)])
        .ok()
        .and_then(|mut check| check.targets.pop());
    let life = match member {
        _ if member.is_healthy(now) => Life::Healthy,
        _ if member.is_alive(now) => Life::Alive,
        _ if member.is_dead(now, policy.dead_member_delay) => Life::Dead,
        _ => Life::Unspecified,
    };
    let error = match member.contact(now) {
        Contact::OutOfReach { sign, .. } if member.details.error.is_empty() => {
            format!("it has no URL to probe, but {sign}")
        }
        Contact::OutOfReach { sign, .. } => format!("{}, but {sign}", member.details.error),
        Contact::Answering { .. } if member.vitals.has_diverged => "its data has diverged".to_owned(),
        _ => member.details.error.clone(),
    };
    let is_removable = checked.as_ref().is_some_and(|checked| checked.removability == Removability::Safe);
    v1::Member {
        id: member.id.to_string(),
        name: excerpt(&member.name, 300),
        node: checked.as_ref().and_then(|checked| checked.node.as_ref()).map(ToString::to_string).unwrap_or_default(),
        peer_urls: wire::urls(&member.peer_urls),
        client_urls: wire::urls(&member.client_urls),
        learner: member.learner,
        leader: cluster.leader == Some(member.id) && health == Health::Healthy,
        health: health.into(),
        error,
        life: life.into(),
        advice: wire::text(advice(world, policy, now, member, is_removable)),
        version: member.details.version.clone(),
        db_size_bytes: member.details.space.size,
        db_in_use_bytes: member.details.space.in_use,
        db_quota_bytes: member.details.space.quota.unwrap_or(0),
        raft_index: member.details.raft_index,
        wal_fsync_p99_micros: micros(member.vitals.disk.fsync),
        backend_commit_p99_micros: micros(member.vitals.disk.commit),
        certificate_expires_at: member
            .vitals
            .certificates
            .iter()
            .map(|expiry| expiry.at)
            .min()
            .and_then(wire::timestamp),
        diverged: cluster.has_diverged(member),
        disk_free_bytes: member.vitals.free_disk,
        alarms: alarms(cluster, |owner| owner == member.id),
        removability: checked.map(|checked| wire::removability(checked.removability)).unwrap_or_default().into(),
    }
}

fn micros(time: Option<Duration>) -> u32 {
    time.unwrap_or_default().as_micros().try_into().unwrap_or(u32::MAX)
}

fn alarms(cluster: &Cluster, is_owner: impl Fn(MemberId) -> bool) -> Vec<String> {
    cluster.alarms.iter().filter(|(owner, _)| is_owner(*owner)).map(|(_, alarm)| alarm.to_string()).collect()
}

pub fn stale(part: Part, reason: &str) -> v1::Stale {
    v1::Stale { part: part.to_string(), reason: reason.to_owned() }
}

/// Why nothing is known of etcd.
fn errors(belief: &Belief) -> String {
    let errors = belief.readings().map(|(endpoint, last)| match last.map(|reading| &reading.answer) {
        Some(Ok(answer)) if answer.healthy => format!("{endpoint}: it is not the etcd that the API uses"),
        Some(Ok(answer)) => format!("{endpoint}: {}", answer.details.error),
        Some(Err(failure)) => format!("{endpoint}: {}", failure.words),
        None => format!("{endpoint}: no answer yet"),
    });
    errors.take(3).collect::<Vec<_>>().join("; ")
}
