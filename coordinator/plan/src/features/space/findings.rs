//! Findings about space, and about etcd versions that are known to lose data.

use std::collections::BTreeSet;

use bytesize::ByteSize;

use super::{
    known_faults,
    sweep::{self, Obstacle, SweepStep},
    words::with_less_data,
};
use crate::{
    model::{Alarm, Command, Finding, FindingKind, Member, Records, Remedy, Space, Subject, View, Way},
    safety,
};

/// For the finding of NOSPACE: what stands in the way, if anything does, and the one thing to do next.
pub(crate) fn no_space(view: &View) -> (Option<String>, Remedy) {
    let (way, cluster) = (view.way(), view.cluster);
    let in_the_way = cluster.voters().find(|voter| voter.is_silent(view.now) || cluster.has_diverged(voter));
    // `status --direct` has no sweep, but a full learner will stop any.
    let is_full =
        |member: &&Member| member.learner && member.details.space.quota.is_some() && !member.details.space.has_room();
    let obstacle = match sweep::step(view) {
        Some(SweepStep::Stuck(obstacle)) => Some(obstacle),
        _ => view.members().values().find(is_full).map(|learner| Obstacle::FullLearner(learner.id)),
    };
    let defrag = |lead_in: &str| (None, Remedy::say(lead_in).run(Command::Defrag.by(way)));
    match (in_the_way, obstacle) {
        _ if cluster.has_alarm(&Alarm::Corrupt) => (None, Remedy::for_no_space_under_corrupt()),
        (Some(voter), _) if cluster.has_quorum(view.now) => {
            let had_no_room = view.world.sweep.as_ref().is_some_and(|sweep| sweep.full_disks.contains(&voter.id));
            let cause = if had_no_room { ", which stopped after its disk was found to be full" } else { "" };
            (
                Some(format!("the recovery waits for {}{cause}", voter.label())),
                Remedy::for_voter_in_the_way(voter.id, way),
            )
        }
        (_, Some(obstacle)) => (Some(obstacle.to_string()), obstacle.remedy(way)),
        _ if view.policy.defragment && way == Way::Coordinator => {
            defrag("muster recovers by itself. If it has not begun:")
        }
        _ => defrag("This compacts, defragments and disarms:"),
    }
}

/// The voters have the same data and the same remedy, so one finding names the fullest and counts the rest. A learner
/// has another remedy.
pub(crate) fn low_space<'a>(view: &'a View, records: &'a Records) -> impl Iterator<Item = Finding> + 'a {
    [false, true].into_iter().filter(|_| !view.cluster.is_full()).filter_map(|of_learners| {
        let low = || view.members().values().filter(move |it| it.learner == of_learners && it.details.space.is_low());
        let fullest = low().max_by_key(|member| member.details.space.percent_of_quota())?;
        let (space, count) = (fullest.details.space, low().count());
        let mut message = format!("{} is at {space}", fullest.label());
        message.extend((count > 1).then(|| format!("; {count} members in all are low")));
        let remedy = if of_learners { for_low_learner(view, fullest) } else { for_low(view, space) };
        Some(
            Finding::new(FindingKind::LowSpace, message, remedy)
                .on_node(records.node_of(fullest.id))
                .on_member(fullest.id),
        )
    })
}

/// Members that need defragmenting, and whose disks have no room for it. Under NOSPACE the alarm's finding says so.
pub(crate) fn full_disks<'a>(view: &'a View, records: &'a Records) -> impl Iterator<Item = Finding> + 'a {
    view.cluster.voters().filter(|_| !view.cluster.is_full()).filter_map(|voter| {
        let is_due = voter.details.space.is_due(view.policy.defragment_min_size);
        let message = match safety::shortage(voter).filter(|_| is_due) {
            Some(shortage) => shortage.to_string(),
            None if super::found_disk_full(records, voter) => {
                format!("the last defragmentation of {} failed, because its disk was full", voter.label())
            }
            None => return None,
        };
        let needed = ByteSize(voter.details.space.needed_for_a_copy());
        let remedy =
            Remedy::say(format!("On {}, free {needed} on the disk with etcd's data. Then:", view.machine_of(voter)));
        let finding = Finding::new(FindingKind::DiskFull, message, remedy.run(Command::Defrag.by(view.way())));
        Some(finding.on_node(records.node_of(voter.id)).on_member(voter.id))
    })
}

pub(crate) fn faulty_versions(view: &View) -> impl Iterator<Item = Finding> {
    let versions: BTreeSet<&String> = view.members().values().map(|member| &member.details.version).collect();
    versions.into_iter().filter_map(|version| {
        let (major, minor, patch) = known_faults::of(version).map(|(_, fixed_in)| fixed_in).max()?;
        let faults: Vec<String> =
            known_faults::of(version).map(|(it, _)| format!("{} ({})", it.what, it.source)).collect();
        let mut remedy = Remedy::say(format!("etcd {major}.{minor}.{patch} mends that."));
        if view.policy.defragment && !known_faults::is_safe_to_defragment(version) {
            remedy = remedy.then("Until then --defragment acts only when etcd is out of space.");
        }
        Some(Finding::new(FindingKind::KnownFault, format!("in etcd {version}, {}", faults.join("; ")), remedy).note())
    })
}

fn for_low(view: &View, space: Space) -> Remedy {
    let (is_mostly_in_use, way) = (space.defragmented().is_low(), view.way());
    match is_mostly_in_use {
        true if view.cluster.lacks_compaction => Remedy::say(
            "Nothing has compacted etcd lately, so much of that may be old history, which defragmenting does not free. \
             Check kube-apiserver's --etcd-compaction-interval. To compact now:",
        )
        .run(Command::Compact.by(way)),
        true => with_less_data(
            Remedy::say(
                "Most of it is in use. If kube-apiserver's next compaction, within 10 minutes, frees little, see what fills it:",
            ),
            way,
        ),
        false => Remedy::say("At the quota etcd takes no more writes. To give the free space back:")
            .run(Command::Defrag.by(way)),
    }
}

fn for_low_learner(view: &View, learner: &Member) -> Remedy {
    let (way, lead_in) =
        (view.way(), Remedy::say("At its quota a learner stops all writes, and etcd cannot defragment one."));
    // Defragmenting helps only a file with free pages. Otherwise the learner's quota is too small for the data.
    if learner.is_caught_up(view.now) && !learner.details.space.defragmented().is_low() {
        let promote = Command::Promote(Subject::Member(learner.id)).by(way);
        lead_in.then("Once no join is running, give it its vote, and it can be:").run(promote)
    } else {
        lead_in.then("Raise its --quota-backend-bytes, or take it out:").run(Command::remove(learner.id, way))
    }
}
