//! The steps of `rejoin`. It never starts again what it has stopped until the member is back, because this host's
//! kube-apiserver would serve an empty or an old cluster.

use muster_common::{
    address::Endpoint,
    lineage::Lineage,
    names::{ClusterId, MemberId},
};
use muster_etcd::Seen;

use super::{
    journal::Journal,
    lineage::LEAST_JUMP,
    refusal::Refusal,
    run::{Done, Run, Step},
    survey::{Data, Listed, Program, Survey},
};

/// One cluster, as one member or this host's disk shows it.
#[derive(Clone, Copy)]
struct Side<'a> {
    cluster: ClusterId,
    member: MemberId,
    revision: i64,
    lineage: Option<&'a Lineage>,
}

pub fn next(run: &Run, journal: Option<&Journal>, survey: &Survey) -> Result<Step, Refusal> {
    let files = &survey.files;
    let target = match run.target {
        Some(target) => target,
        None => cluster_to_join(run, journal, survey)?,
    };
    // Do not wait for a coordinator to finish this. There may be none until some host's kube-apiserver runs again.
    if run.target.is_none() && was_cut_short_as_a_voter(journal, survey, target) {
        return Ok(if run.has_begun() { Step::StartTheRest } else { Step::Resume });
    }
    let Some(listed) = &survey.listed else { return Ok(Step::AskCoordinator(target)) };
    let learner = journal.and_then(|journal| listed.iter().find(|member| Some(member.id) == journal.learner));
    if !run.has_begun() {
        // Resume only if the learner still has its data, and has not broken since it was started.
        let has_its_data = |member: &Listed| match &files.data {
            Some(data) => data.member == Some(member.id),
            None => !member.has_started,
        };
        // The disk was read before the coordinator was asked, and a learner may have started in between.
        let is_running =
            |member: &Listed| member.is_sound && !survey.is_own_empty() && !files.parked.contains(&Program::Etcd);
        let is_unbroken = |member: &Listed| has_its_data(member) && (member.is_sound || !files.parked.is_empty());
        if learner.is_some_and(|member| is_unbroken(member) || (member.is_learner && is_running(member))) {
            return Ok(Step::Resume);
        }
        return match listed.iter().find(|member| member.is_sound && !survey.is_own_empty()) {
            Some(member) if member.is_learner => Err(Refusal::HealthyLearner(member.id)),
            Some(_) => Err(Refusal::Healthy),
            None => Ok(Step::Begin),
        };
    }
    Ok(match (learner, listed.first()) {
        (None, _) if !run.has(Done::Stopped) || files.is_any_started => Step::Stop,
        (None, Some(stale)) => Step::Remove(stale.id),
        (None, None) if files.data.is_some() => Step::SetAside,
        (None, None) => Step::AddLearner,
        (Some(learner), _) if files.parked.contains(&Program::Etcd) => Step::StartLearner(learner.id),
        (Some(learner), _) if learner.is_learner => Step::Promote(learner.id),
        _ if !files.parked.is_empty() => Step::StartTheRest,
        _ if !run.has(Done::ApiReady) => Step::AwaitApi,
        _ if !run.has(Done::Tidied) => Step::Tidy,
        _ => Step::Close,
    })
}

/// Whether an earlier run got its learner promoted, and ended before it had started the rest of the control plane. A
/// learner never counts as working.
fn was_cut_short_as_a_voter(journal: Option<&Journal>, survey: &Survey, target: ClusterId) -> bool {
    let (learner, parked) = (journal.and_then(|journal| journal.learner), &survey.files.parked);
    let is_voter = survey.own.working().is_some_and(|own| own.cluster == target && Some(own.member) == learner);
    is_voter && !parked.is_empty() && !parked.contains(&Program::Etcd)
}

/// Picks the cluster to join. That can be the cluster of this host's own working member, because only the coordinator
/// can tell whether that member has diverged.
fn cluster_to_join(run: &Run, journal: Option<&Journal>, survey: &Survey) -> Result<ClusterId, Refusal> {
    // A `recover` that was cut short may have left this host's data aside.
    let is_half_swapped = journal.is_some_and(|journal| journal.is_half_swapped(&survey.files));
    let data = if is_half_swapped { &survey.files.set_aside } else { &survey.files.data }.as_ref();
    let own = survey
        .own
        .survivor()
        .map(Side::from)
        .or(data.filter(|_| is_half_swapped || !survey.is_own_empty()).and_then(Side::of_disk));
    // When the same command is run again, this host's data may already be of the cluster that was named.
    let named = || survey.survivors().filter(|(at, _)| run.named.contains(at)).map(|(_, seen)| Side::from(seen));
    let is_in_named = own.is_some_and(|own| named().any(|named| named.cluster == own.cluster));
    let is_given_up = (run.abandons_recovery && !is_in_named) || survey.files.has_unused_recovery();
    let is_abandoned = |side: &Side| {
        (is_given_up && own.is_some_and(|own| own.cluster == side.cluster))
            || (run.abandons_recovery && named().any(|named| side.replaces(named)))
    };
    let others =
        || survey.survivors().map(|(at, seen)| (at, seen, Side::from(seen))).filter(|(.., side)| !is_abandoned(side));
    let own = own.filter(|_| !is_given_up);

    // Two old members that come back make a quorum of their own, and look healthy to each other.
    let replacer = |side: Side| others().find(|(.., other)| other.replaces(side)).map(|(at, ..)| at);
    let working: Vec<(&Endpoint, &Seen, Side)> = others().filter(|(_, seen, _)| seen.has_quorum).collect();
    let is_current = |(_, seen, side): &&(&Endpoint, &Seen, Side)| {
        !seen.is_fenced && replacer(*side).is_none() && !own.is_some_and(|own| own.replaces(*side))
    };
    let own_works = own.is_some() && survey.own.working().is_some_and(|own| !own.is_fenced);
    let Some(&(at, _, target)) = working.iter().find(is_current) else {
        return Err(match working.first() {
            _ if own_works && own.and_then(replacer).is_none() => Refusal::Healthy,
            Some(&(at, _, old)) if own.is_some_and(|own| own.replaces(old)) => Refusal::Replaced(at.clone()),
            Some(&(at, _, old)) if let Some(newer) = replacer(old) => {
                Refusal::NewerHasNoQuorum { old: at.clone(), newer: newer.clone() }
            }
            Some(&(at, ..)) => Refusal::IsFenced(at.clone()),
            None => Refusal::NoQuorum { asked: survey.others.keys().cloned().collect(), is_parked: is_parked(survey) },
        });
    };
    if let Some((rival, ..)) = working.iter().filter(is_current).find(|(.., side)| side.cluster != target.cluster) {
        return Err(Refusal::TwoClusters(at.clone(), (*rival).clone()));
    }
    let changes_cluster = own.is_none_or(|own| own.cluster != target.cluster);
    // Unless one replaces the other, each of two clusters can have writes that the other lacks.
    if own.is_some_and(|own| changes_cluster && !target.replaces(own)) {
        return Err(Refusal::Unrelated(at.clone()));
    }
    let is_in_target =
        |named: &Endpoint| working.iter().any(|(at, _, side)| *at == named && side.cluster == target.cluster);
    match run.named.first().filter(|_| changes_cluster && !run.named.iter().any(is_in_target)) {
        Some(named) => Err(Refusal::NotAsNamed { named: named.clone(), found: at.clone() }),
        None => Ok(target.cluster),
    }
}

/// Whether an earlier run has stopped a member that still has its data, and that the cluster may now need.
fn is_parked(survey: &Survey) -> bool {
    survey.files.parked.contains(&Program::Etcd) && survey.files.data.as_ref().is_some_and(|data| !data.is_empty)
}

impl<'a> Side<'a> {
    fn of_disk(data: &'a Data) -> Option<Self> {
        let (cluster, member) = data.cluster.zip(data.member).filter(|_| !data.is_empty)?;
        Some(Self { cluster, member, revision: data.revision, lineage: data.own_lineage() })
    }

    fn replaces(self, other: Self) -> bool {
        match (self.lineage, other.lineage) {
            (Some(lineage), _) => lineage.replaces(other.cluster, other.member),
            (None, Some(_)) => false,
            // A restore by hand leaves no lineage. The only evidence is the jump that `--bump-revision` makes.
            (None, None) => {
                self.cluster != other.cluster && self.revision.saturating_sub(other.revision) > LEAST_JUMP / 2
            }
        }
    }
}

impl<'a> From<&'a Seen> for Side<'a> {
    fn from(seen: &'a Seen) -> Self {
        Self { cluster: seen.cluster, member: seen.member, revision: seen.revision, lineage: seen.lineage.as_ref() }
    }
}

#[cfg(test)]
mod tests {
    use muster_etcd::Sight;

    use super::*;
    use crate::plan::{Files, Request};

    #[test]
    fn a_learner_that_started_after_the_disk_was_read_is_resumed() {
        let (mut run, id) = (Run::new(Request::Rejoin), MemberId(7));
        run.target = Some(ClusterId(1));
        let listed = Some(vec![Listed { id, is_learner: true, has_started: true, is_sound: true }]);
        for data in [None, Some(Data::default())] {
            let files = Files { parked: [Program::ApiServer].into(), data, ..Files::default() };
            let survey = Survey { files, own: Sight::Shut, others: Default::default(), listed: listed.clone() };
            let journal = Journal { learner: Some(id), ..Journal::begin(&run, None, &survey, String::new()) };
            assert_eq!(next(&run, Some(&journal), &survey).ok(), Some(Step::Resume));
        }
    }
}
