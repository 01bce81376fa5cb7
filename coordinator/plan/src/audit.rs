//! Looks the cluster over for findings.

use std::collections::BTreeSet;

use muster_common::{address::Endpoint, names::NodeName};

use crate::{
    advice,
    binding::claims::{self, Unproven},
    change::Trigger,
    cluster::{Alarm, Member},
    drains::Margin,
    drift::Drift,
    fence::{self, Access},
    finding::{Dispute, Doubt, Finding},
    flaws,
    guard::Phase,
    learner::Learner,
    node::Node,
    policy::Mode,
    records::Records,
    size, snapshot,
    sweeper::{self, SweepStep},
    view::View,
};

pub(crate) fn findings(view: &View, records: &Records) -> Vec<Finding> {
    let mut found: Vec<Finding> = Vec::new();
    found.extend(view.cluster.outage(view.now).map(Finding::NoQuorum));
    found.extend(view.world.rival.clone().map(Finding::OtherInstall));
    for (key, problem) in view.store.unreadable.clone() {
        found.push(Finding::UnreadableRecord { key, problem });
    }
    found.extend(old_cluster(view));
    let is_old =
        |endpoint: &Endpoint| fence::sides(view.world).is_some_and(|(_, old)| old.members.contains_key(endpoint));
    for (endpoint, stranger) in view.cluster.strangers.clone().into_iter().filter(|(endpoint, _)| !is_old(endpoint)) {
        let finding = match stranger.diverged().and_then(|id| view.members().get(&id)) {
            Some(member) => Finding::Diverged { member: member.clone() },
            None => Finding::OtherCluster { endpoint, stranger },
        };
        // A member may answer at more than one endpoint.
        found.extend((!found.contains(&finding)).then_some(finding));
    }
    let is_bare = view.members().len() == 1 && view.can_read_records() && view.stored.cluster.cluster_id.is_none();
    found.extend((is_bare && !view.world.nodes_listed).then_some(Finding::MaybeWiped));
    found.extend(alarms(view));
    found.extend(low_space(view, records));
    found.extend(too_few_voters(view, records));
    // A wrong address makes a Node and its member look like strangers, and the advice for those would part them.
    let drifts: Vec<Drift> = view.world.nodes.values().filter_map(|node| Drift::of(view, records, node)).collect();
    for member in view.members().values() {
        found.extend(match drifts.iter().find(|drift| drift.member.id == member.id) {
            Some(drift) => drifted(view, records, drift),
            None => orphan(view, records, member).or_else(|| learner(view, records, member)),
        });
    }
    let in_place = view.world.nodes.values().filter(|node| drifts.iter().all(|drift| drift.node.uid != node.uid));
    found
        .extend(in_place.filter_map(|node| out_of_sight(view, records, node).or_else(|| unbound(view, records, node))));
    found.extend(view.world.nodes.values().filter_map(|node| ignored_annotation(view, records, node)));
    found.extend(of_guard(view, records));
    found.extend(snapshot::finding(view, records));
    found.extend(leftover_finalizers(view));
    let is_rancher_server = |node: &Node| node.managed_by_distribution && node.marks.has_role_label();
    found.extend(view.world.nodes.values().any(is_rancher_server).then_some(Finding::DistributionRemoves));
    found.extend(known_faults(view));
    found
}

fn old_cluster(view: &View) -> Option<Finding> {
    let (lineage, old) = fence::sides(view.world)?;
    if old.access == Access::Fenced {
        let urls =
            view.cluster.voters().filter(|voter| voter.is_healthy(view.now)).flat_map(|voter| &voter.client_urls);
        return Some(Finding::OldClusterFenced { old: old.clone(), survivor: urls.flat_map(|url| url.parse()).next() });
    }
    Some(Finding::SplitBrain {
        old: old.clone(),
        parted_at: lineage.from_revision,
        writes: view.cluster.revision.saturating_sub(lineage.first_revision).max(0),
        doubt: fence::doubt(view.world, lineage, old, view.policy.mode, view.now),
    })
}

fn alarms(view: &View) -> Vec<Finding> {
    let is_corrupt = view.cluster.has_alarm(&Alarm::Corrupt);
    let is_sound = |voter: &&Member| !view.cluster.alarms.contains(&(voter.id, Alarm::Corrupt));
    let has_sound_majority = view.cluster.voters().filter(is_sound).count() * 2 > view.cluster.voters().count();
    let mode = view.policy.mode;
    let is_automatic = view.policy.defragment && mode == Mode::Enforce;
    let obstacle = if let Some(SweepStep::Stuck(obstacle)) = sweeper::step(view) { Some(obstacle) } else { None };
    let findings = view.cluster.alarms.iter().map(|(owner, alarm)| {
        let (member, alarm) = (view.members().get(owner).cloned(), alarm.clone());
        let obstacle = obstacle.clone().filter(|_| alarm == Alarm::NoSpace);
        Finding::Alarm { member, alarm, is_corrupt, has_sound_majority, is_automatic, mode, obstacle }
    });
    findings.collect()
}

/// Every member has the same data and the same remedy, so one finding speaks for all.
fn low_space(view: &View, records: &Records) -> Option<Finding> {
    let low = || view.members().values().filter(|member| member.details.space.is_low());
    let fullest =
        low().max_by_key(|member| member.details.space.percent_of_quota()).filter(|_| !view.cluster.is_full())?;
    let node = records.holder(fullest.id).map(|(_, record)| record.node.clone());
    Some(Finding::LowSpace { member: fullest.clone(), node, others: low().count() - 1, mode: view.policy.mode })
}

fn known_faults(view: &View) -> Vec<Finding> {
    let versions: BTreeSet<&String> = view.members().values().map(|member| &member.details.version).collect();
    let flawed = versions.into_iter().filter(|version| flaws::of(version).next().is_some());
    let note = |version: &String| Finding::KnownFault {
        version: version.clone(),
        skips_routine: view.policy.defragment && !flaws::is_safe_to_defragment(version),
    };
    flawed.map(note).collect()
}

fn orphan(view: &View, records: &Records, member: &Member) -> Option<Finding> {
    // With neither Nodes nor records, as `status --direct` has in observe mode, every member would look like one.
    let can_tell = view.world.nodes_current || view.stored.cluster.cluster_id == Some(view.cluster.id);
    // The bindings may be in what cannot be read.
    if !can_tell || !view.can_read_records() || records.holder(member.id).is_some() || is_in_hand(view, records, member)
    {
        return None;
    }
    let likely = view.world.nodes.values().find(|node| claims::may_belong(view, member, node));
    Some(Finding::Orphan {
        member: member.clone(),
        seems_gone: member.is_dead(view.now, view.policy.dead_member_delay)
            && view.cluster.has_quorum(view.now)
            && !likely.is_some_and(|node| advice::may_be_rebooting(node, member, view.now)),
        likely_node: likely.map(|node| node.name.clone()),
        kept: records.cluster.kept.get(&member.id).cloned(),
        learner: Learner::of(view, records, member),
        mode: view.policy.mode,
    })
}

/// In observe mode the timer's change is never made, and the person still needs the command.
fn is_in_hand(view: &View, records: &Records, member: &Member) -> bool {
    let pending = records.ledger().get(member.id);
    pending.is_some_and(|change| change.trigger != Trigger::Timer || view.policy.mode == Mode::Enforce)
}

fn learner(view: &View, records: &Records, member: &Member) -> Option<Finding> {
    let (_, record) = records.holder(member.id).filter(|_| !is_in_hand(view, records, member))?;
    let learner = Learner::of(view, records, member)?;
    Some(Finding::Learner { node: record.node.clone(), member: member.clone(), learner, mode: view.policy.mode })
}

fn drifted(view: &View, records: &Records, drift: &Drift) -> Option<Finding> {
    records.ledger().get(drift.member.id).is_none().then(|| Finding::AddressDrift {
        node: drift.node.name.clone(),
        address: drift.address,
        member: drift.member.clone(),
        peer_url: drift.peer_url(view),
        answers_there: drift.answer(view).is_some(),
        has_voted: records.cluster.demoted.contains(&drift.member.id),
        mode: view.policy.mode,
    })
}

fn too_few_voters(view: &View, records: &Records) -> Option<Finding> {
    let (voters, expected) = (view.cluster.voters().count(), size::expected(view, records)?);
    // Without a quorum nothing can join, and the list may be old.
    let is_short = voters < expected && view.cluster.has_quorum(view.now);
    is_short.then(|| Finding::TooFewVoters {
        voters,
        expected,
        is_by_flag: view.policy.expected_voters.is_some(),
        has_learner: voters < view.members().len(),
        holds_drains: view.world.guard.is_some(),
    })
}

/// Whoever set it is waiting for a removal that will never come.
fn ignored_annotation(view: &View, records: &Records, node: &Node) -> Option<Finding> {
    let record = records.nodes.get(&node.uid)?;
    // k3s and RKE2 obey the annotation themselves.
    let is_obeyed = view.policy.remove_annotation || node.managed_by_distribution;
    let is_ignored = node.marks.asks_removal() && !record.annotation_void && !is_obeyed;
    let member = record.member_id().filter(|&member| is_ignored && !records.ledger().is_leaving(member))?;
    Some(Finding::AnnotationIgnored { node: node.name.clone(), member, mode: view.policy.mode })
}

/// Only for a Node with a role label, or any worker could put its words in status.
fn out_of_sight(view: &View, records: &Records, node: &Node) -> Option<Finding> {
    let may_have_member = node.marks.has_role_label() && !node.etcd_disabled && node.marks.removed.is_none();
    let why = view.world.reports.get(&node.name)?.unseen.clone().filter(|_| may_have_member)?;
    Some(Finding::OutOfSight { node: node.name.clone(), why, is_bound: records.binding(&node.uid).is_some() })
}

fn unbound(view: &View, records: &Records, node: &Node) -> Option<Finding> {
    // One member's own copy of the list may lack the Node's member.
    if !claims::is_unattached(records, node) || view.cluster.listed_at.is_none() {
        return None;
    }
    // k3s and RKE2 write a member's name even there, and the agent does not see their command line.
    if node.etcd_disabled {
        return None;
    }
    let (name, was_told) = (node.name.clone(), node.marks.removed.is_some());
    let Some(claim) = claims::last(view, records, node).cloned() else {
        let may_have_member = view.members().values().any(|member| claims::may_belong(view, member, node));
        let finding = Finding::NotMember { node: name, claim: None, was_told, likely: None };
        return (node.marks.etcd.is_some() && !may_have_member).then_some(finding);
    };
    let mut free = view.members().values().filter(|member| records.holder(member.id).is_none());
    let likely = free.find(|member| claims::may_belong(view, member, node)).map(|member| member.id);
    Some(match claims::proven(view, records, node, &claim) {
        Ok(member) => {
            let holder = records.holder(member.id)?.1.node.clone();
            let dispute = dispute(view, records, (node, &holder), member);
            Finding::Conflict { node: name, claim, member: member.id, holder, dispute }
        }
        Err(Unproven::NoSuchMember) => Finding::NotMember { node: name, claim: Some(claim), was_told, likely },
        Err(Unproven::SeveralMembers) => Finding::Unbound { node: name, claim, doubt: Doubt::SeveralMembers },
        Err(Unproven::NotItsAddress) => Finding::Unbound { node: name, claim, doubt: Doubt::NotItsAddress },
    })
}

fn dispute(view: &View, records: &Records, (claimant, holder): (&Node, &NodeName), member: &Member) -> Dispute {
    // k3s and RKE2 remove a deleted Node's member whatever muster does, and muster hands over only one that lives.
    let would_move = view.policy.mode == Mode::Enforce
        && view.world.nodes.get(holder).is_some_and(|node| !node.managed_by_distribution)
        && member.is_alive(view.now)
        && !records.ledger().is_leaving(member.id);
    if claims::on(view, records, claimant, member).is_none() {
        Dispute::OldClaim
    } else if view.world.reports.contains_key(holder) {
        Dispute::BothAreUp
    } else if would_move {
        Dispute::Movable
    } else {
        Dispute::Immovable
    }
}

fn of_guard(view: &View, records: &Records) -> Vec<Finding> {
    // Without the API nothing can be drained, and nothing is known of the guard.
    let Some(guard) =
        view.world.guard.as_ref().filter(|_| view.world.nodes_current && view.cluster.has_quorum(view.now))
    else {
        return Vec::new();
    };
    match &guard.budget {
        Some(budget) if budget.is_lifted => vec![Finding::GuardLifted],
        Some(_) if guard.is_current && guard.template.is_some() => {
            let margin = Margin::of(view, records);
            let unguarded = Some(margin.unguarded()).filter(|nodes| !nodes.is_empty());
            let is_any_running = guard.pods.values().any(|pod| pod.phase == Phase::Running);
            let blockers = margin.blockers().filter(|_| is_any_running);
            unguarded.map(Finding::Unguarded).into_iter().chain(blockers.map(Finding::DrainsBlocked)).collect()
        }
        _ => vec![Finding::GuardMissing],
    }
}

fn leftover_finalizers(view: &View) -> Option<Finding> {
    let with_finalizer = view.world.nodes.values().filter(|node| node.marks.finalizer);
    let nodes: Vec<NodeName> = with_finalizer.map(|node| node.name.clone()).collect();
    (view.policy.mode == Mode::Observe && !nodes.is_empty()).then_some(Finding::LeftoverFinalizer { nodes })
}
