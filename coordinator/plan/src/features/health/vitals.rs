//! Findings about trouble that a member's probes do not show: wrong data, a slow disk, and a broken link to a peer.

use std::time::Duration;

use crate::model::{Alarm, Command, DiskLatency, Finding, FindingKind, Member, Records, Remedy, Slowness, View};

/// A member that has just restarted takes a moment to connect to its peers.
const UNLINKED_FOR: Duration = Duration::from_secs(5);

/// Under an alarm, the alarm's own finding has the one remedy.
pub(crate) fn diverged(view: &View, records: &Records) -> Vec<Finding> {
    let cluster = view.cluster;
    let Some(comparison) = &cluster.comparison else { return Vec::new() };
    let of_member = |member: &Member| {
        let message = format!("the data of {} has diverged: its hash is not that of the majority", member.label());
        let remedy = match cluster.is_read_only() {
            true => Remedy::say("See the finding Alarm."),
            false => Remedy::say(format!(
                "Its kube-apiserver may serve wrong data. This stops that, and replaces the member. As root on {}:",
                view.machine_of(member)
            ))
            .run(Command::Rejoin),
        };
        Finding::new(FindingKind::Diverged, message, remedy).on_node(records.node_of(member.id)).on_member(member.id)
    };
    let named: Vec<Finding> = view.members().values().filter(|it| it.vitals.has_diverged).map(of_member).collect();
    let compared = Vec::from_iter(comparison.fingerprints.keys().copied().filter(|id| view.members().contains_key(id)));
    let differ =
        compared.iter().any(|&one| compared.iter().any(|&other| comparison.agreeing_with(one).all(|it| it != other)));
    if !named.is_empty() || !differ || cluster.has_alarm(&Alarm::Corrupt) {
        return named;
    }
    let message = "the voters' data has diverged, and no majority holds the same, so muster cannot tell whose is right";
    let remedy = Remedy::say("Replace no data yet. See \"Members have diverged\" in muster's docs/runbooks.md.");
    vec![Finding::new(FindingKind::Diverged, message, remedy)]
}

pub(crate) fn slow_disks<'a>(view: &'a View, records: &'a Records) -> impl Iterator<Item = Finding> + 'a {
    view.members().values().filter(|member| member.vitals.disk.slowness != Slowness::None).map(|member| {
        let DiskLatency { fsync, commit, slowness, leader_changes, window } = member.vitals.disk;
        let shown = |p99: Option<Duration>| p99.map_or("unknown".to_owned(), |p99| format!("{} ms", p99.as_millis()));
        let message = format!(
            "{} has a slow disk: over the last {} s, the 99th percentile of its WAL fsync was {} (etcd's guidance is \
             under 10 ms), and of its backend commit {} (under 25 ms); leader changes in that time: {leader_changes}",
            member.label(),
            window.as_secs(),
            shown(fsync),
            shown(commit),
        );
        let remedy = Remedy::say(format!(
            "On {}, stop whatever else loads that disk, or give etcd a faster one of its own.",
            view.machine_of(member)
        ));
        let is_tolerable = slowness == Slowness::AboveGuidance && leader_changes == 0;
        let finding = Finding::new(FindingKind::SlowDisk, message, remedy).note_if(is_tolerable);
        finding.on_node(records.node_of(member.id)).on_member(member.id)
    })
}

pub(crate) fn broken_links(view: &View) -> impl Iterator<Item = Finding> {
    view.cluster.voters().flat_map(move |one| {
        let lasting = one
            .vitals
            .unlinked
            .iter()
            .filter(move |&(&id, &since)| id > one.id && since + UNLINKED_FOR <= view.now.time);
        lasting.filter_map(|(id, _)| view.members().get(id)).map(move |other| {
            let message = format!(
                "{} and {} cannot reach each other, so neither could be elected with the other's vote",
                one.label(),
                other.label()
            );
            let remedy = "Stop no other voter until that is mended. If either has moved, update its address. Otherwise \
                          check the peer port between them, and their peer certificates.";
            Finding::new(FindingKind::NoPeerLink, message, Remedy::say(remedy)).on_member(one.id)
        })
    })
}
