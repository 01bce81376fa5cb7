//! Findings about space, and about etcd versions that are known to lose data.

use std::collections::BTreeSet;

use super::{
    known_faults,
    sweep::{self, SweepStep},
    words::{with_defrag, with_less_data},
};
use crate::model::{Alarm, Finding, FindingKind, Mode, Records, Remedy, Space, View};

/// The finding for NOSPACE. It says how to end the alarm, or why the sweep has not ended it.
pub(crate) fn no_space(view: &View, mut message: String) -> Finding {
    let mode = view.policy.mode;
    let obstacle = if let Some(SweepStep::Stuck(obstacle)) = sweep::step(view) { Some(obstacle) } else { None };
    message.extend(obstacle.iter().map(|obstacle| format!("; {obstacle}")));
    let remedy = match obstacle {
        _ if view.cluster.has_alarm(&Alarm::Corrupt) => Remedy::for_no_space_under_corrupt(),
        Some(obstacle) => obstacle.remedy(mode),
        None if view.policy.defragment && mode == Mode::Enforce => {
            with_defrag(Remedy::say("muster recovers by itself. If it has not begun:"), mode)
        }
        None => with_defrag(Remedy::say("This compacts, defragments and disarms:"), mode),
    };
    Finding::new(FindingKind::Alarm, message, remedy)
}

/// Every member has the same data and the same remedy, so one finding names the fullest and counts the rest.
pub(crate) fn low_space(view: &View, records: &Records) -> Option<Finding> {
    let low = || view.members().values().filter(|member| member.details.space.is_low());
    let fullest =
        low().max_by_key(|member| member.details.space.percent_of_quota()).filter(|_| !view.cluster.is_full())?;
    let (space, count) = (fullest.details.space, low().count());
    let mut message = format!("{} is at {space}", fullest.label());
    message.extend((count > 1).then(|| format!("; {count} members in all are low")));
    let finding = Finding::new(FindingKind::LowSpace, message, for_low(space, view.policy.mode));
    Some(finding.on_node(records.node_of(fullest.id)).on_member(fullest.id))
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

fn for_low(space: Space, mode: Mode) -> Remedy {
    let is_mostly_in_use = space.defragmented().is_low();
    match is_mostly_in_use {
        true => with_less_data(
            Remedy::say(
                "Most of it is in use. If kube-apiserver's next compaction, within 10 minutes, frees little, see what fills it:",
            ),
            mode,
        ),
        false => with_defrag(Remedy::say("At the quota etcd takes no more writes. To give the free space back:"), mode),
    }
}
