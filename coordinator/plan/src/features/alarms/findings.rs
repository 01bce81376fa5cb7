//! One finding for each kind of alarm, however many members have raised it.

use std::collections::BTreeSet;

use super::requests::in_doubt;
use crate::{
    features::space,
    model::{Alarm, Command, Finding, FindingKind, Member, Remedy, View},
};

pub(crate) fn alarms(view: &View) -> impl Iterator<Item = Finding> {
    let kinds: BTreeSet<&Alarm> = view.cluster.alarms.iter().map(|(_, alarm)| alarm).collect();
    kinds.into_iter().map(|alarm| {
        // The member that raised it may have gone, and sometimes etcd cannot tell which it was.
        let has_raised = |member: &&Member| view.cluster.alarms.contains(&(member.id, alarm.clone()));
        let owners: Vec<&Member> = view.members().values().filter(has_raised).collect();
        let message = match owners[..] {
            [] => format!("etcd has the alarm {alarm}, and it names no present member"),
            [member] => format!("{} has raised {alarm}", member.label()),
            _ => format!("{} members have raised {alarm}", owners.len()),
        };
        let (detail, remedy) = match alarm {
            Alarm::NoSpace => space::findings::no_space(view),
            Alarm::Corrupt => corrupt(view),
            Alarm::Other(_) => {
                (None, Remedy::say("muster does not know this alarm: see the manual of your etcd's version."))
            }
        };
        let message = detail.iter().fold(message, |message, detail| format!("{message}; {detail}"));
        Finding::new(FindingKind::Alarm, message, remedy).on_member(owners.first().map(|owner| owner.id))
    })
}

/// Only the hashes decide. The alarm may be an old one, and a leader with bad data raises it for its sound followers.
fn corrupt(view: &View) -> (Option<String>, Remedy) {
    let is_compared = view.cluster.comparison.as_ref().is_some_and(|comparison| comparison.is_under_alarm);
    let (detail, remedy) = match in_doubt(view.cluster) {
        None => (
            "every voter's hash is the same now".to_owned(),
            Remedy::say("No data needs replacing. To let etcd take writes again:").run(Command::Disarm.by(view.way())),
        ),
        Some(_) if !is_compared => (
            "the voters' hashes have not been compared yet".to_owned(),
            Remedy::say(
                "Replace no data until they have. Ask again in a moment. It needs quorum, and one version of etcd.",
            ),
        ),
        Some(_) if view.cluster.sound_majority().is_none() => (
            "no majority of the voters is known to hold the same data".to_owned(),
            Remedy::say(
                "Bring back any voter that is down. Otherwise see \"Members have diverged\" in muster's docs/runbooks.md.",
            ),
        ),
        Some(voter) if view.cluster.has_diverged(voter) || voter.is_silent(view.now) => (
            format!("a majority holds the same data, and {} is not among it", voter.label()),
            Remedy::say(format!(
                "This replaces that member, and ends the alarm. As root on {}:",
                view.machine_of(voter)
            ))
            .run(Command::Rejoin),
        ),
        Some(voter) => (
            format!("the hash of {} is not known yet", voter.label()),
            Remedy::say("Ask again in a moment. If that lasts, see its error in status."),
        ),
    };
    (Some(detail), remedy)
}
