//! The steps of `recover`. It goes ahead only on evidence that there is no quorum, and that no better data is in reach.

use muster_common::address::Endpoint;
use muster_etcd::{Seen, Sight};

use super::{
    journal::Journal,
    refusal::Refusal,
    run::{Done, Request, Run, Step},
    survey::{Data, Files, Program, Survey},
};

pub fn next(run: &Run, journal: Option<&Journal>, survey: &Survey) -> Result<Step, Refusal> {
    let files = &survey.files;
    if let Some(journal) = journal.filter(|journal| journal.is_swapped(files)) {
        if run.has_begun() {
            return start_up(run, survey);
        } else if is_unfinished(files) && journal.request.as_ref() == Some(&run.request) {
            return start_up(run, survey).map(|_| Step::Resume);
        } else if let (true, Some(Request::Restore { place, at, .. })) = (is_unfinished(files), &journal.request)
            && match &run.request {
                // `--at 10m`, typed again, means a later moment, which may be after the accident.
                Request::Restore { place: same, at: other, .. } => same == place && other != at,
                _ => true,
            }
        {
            // The snapshot has already replaced this host's data, but the person may mean the data from before.
            return Err(Refusal::RestoreIsUnfinished { place: place.clone(), at: *at });
        }
    }
    if run.has(Done::SetAside) {
        return Ok(Step::PutInPlace);
    }

    // Undo a half-done swap first. That needs the earlier journal, and the data cannot be judged until then.
    if journal.is_some_and(|journal| journal.is_half_swapped(files)) {
        return Ok(undo_swap(run, files));
    }

    let is_from_snapshot = run.request != Request::Recover;
    let is_only_quorum = survey.working().all(|(_, other)| is_replaced(other, files.data.as_ref()));
    if let Some(own) = survey.own.working().filter(|_| !is_from_snapshot && !run.has_begun() && is_only_quorum) {
        return match () {
            () if own.is_fenced => Err(Refusal::OwnIsFenced),
            // The lineage is not in etcd yet: an alarm blocked the write, or the run was finished by hand.
            () if lacks_lineage(run, own, files) => Ok(Step::Resume),
            () => Ok(Step::Leave),
        };
    }
    // Judge a snapshot by its sidecar first. That often rules it out, and reading a large one takes minutes.
    if !is_from_snapshot || run.snapshot.is_some() {
        judge(run, survey)?;
    }
    Ok(match () {
        () if is_from_snapshot && !run.has(Done::Read) => Step::ReadSnapshot,
        () if !run.has_begun() => Step::Begin,
        // Restore a snapshot before stopping the control plane, to keep the API's downtime short.
        () if is_from_snapshot && !run.has(Done::Restored) => Step::Restore,
        () if !is_stopped(run, files) => Step::Stop,
        () if !run.has(Done::Restored) => Step::Restore,
        () => Step::SetAside,
    })
}

/// After a refusal or a failure: the next step that puts the host back as it was, until there is none.
pub fn retreat(run: &Run, journal: Option<&Journal>, files: &Files) -> Option<Step> {
    // Never undo a `rejoin`. Its member may have been removed, and its kube-apiserver would serve old data.
    let journal = journal.filter(|journal| !journal.is_rejoin())?;
    // With no data etcd would start an empty cluster, and with a recovery's unused data it would start a second one.
    let is_safe_to_start = files.data.as_ref().is_some_and(|data| !data.is_empty) && !files.has_unused_recovery();
    match () {
        () if journal.is_swapped(files) && is_unfinished(files) => None,
        () if journal.is_half_swapped(files) => Some(undo_swap(run, files)),
        () if !files.parked.is_empty() && is_safe_to_start => Some(Step::StartTheRest),
        () => Some(Step::Close),
    }
}

/// Whether the run still has work to do. If nothing is parked, or other members have joined, it was finished by hand.
fn is_unfinished(files: &Files) -> bool {
    !files.parked.is_empty() && files.data.as_ref().is_some_and(|data| data.member_ids.len() <= 1)
}

fn is_stopped(run: &Run, files: &Files) -> bool {
    run.has(Done::Stopped) && !files.is_any_started
}

fn undo_swap(run: &Run, files: &Files) -> Step {
    if is_stopped(run, files) { Step::UndoSwap } else { Step::Stop }
}

/// Whether etcd has yet to be given the lineage that lies beside its data, and could take it now.
fn lacks_lineage(run: &Run, own: &Seen, files: &Files) -> bool {
    let is_on_disk = files.data.as_ref().and_then(Data::own_lineage).is_some();
    is_on_disk && own.lineage.is_none() && own.alarms.is_empty() && !run.has(Done::LineageStored)
}

fn start_up(run: &Run, survey: &Survey) -> Result<Step, Refusal> {
    let parked = &survey.files.parked;
    if parked.contains(&Program::Etcd) {
        // The old members may have come back since the swap, and people may be using them.
        check_for_quorum(survey)?;
        return Ok(Step::Start(Program::Etcd));
    }
    let Sight::Seen(own) = &survey.own else { return Ok(Step::AwaitEtcd) };
    // Alarms are restored with the data. Under an alarm etcd refuses writes, and the API cannot start.
    let takes_writes = own.alarms.is_empty();
    Ok(match () {
        () if !own.has_quorum => Step::AwaitEtcd,
        () if lacks_lineage(run, own, &survey.files) => Step::StoreLineage,
        () if takes_writes && parked.contains(&Program::ApiServer) => Step::Start(Program::ApiServer),
        () if takes_writes && !run.has(Done::ApiReady) => Step::AwaitApi,
        // Tidy before the scheduler starts, or it would treat the lost Nodes as ready.
        () if takes_writes && !run.has(Done::Tidied) => Step::Tidy,
        () if !parked.is_empty() => Step::StartTheRest,
        () => Step::Close,
    })
}

fn judge(run: &Run, survey: &Survey) -> Result<(), Refusal> {
    check_for_quorum(survey)?;
    match &survey.own {
        // A lone voter may be restored from a snapshot, since no other members are left to form a quorum.
        own if own.working().is_some_and(|own| own.voters > 1) => return Err(Refusal::OwnHasQuorum),
        Sight::Refusing(words) => return Err(Refusal::OwnRefuses(words.clone())),
        _ => {}
    }
    let own = survey.files.data.as_ref().filter(|data| !data.is_empty && !survey.is_own_empty());
    check_for_silent_members(survey, own)?;

    let is_snapshot = run.request != Request::Recover;
    let (source, running) = if is_snapshot { (run.snapshot.as_ref(), None) } else { (own, survey.own.survivor()) };
    let revision = source.map(|source| source.revision.max(running.map_or(0, |own| own.revision)));
    // A survivor that is ahead of the source may hold acknowledged writes. Within one cluster its committed index must
    // be higher too, because after a power loss the source's log can hold writes that its database lacks.
    let is_ahead = |other: &Seen| {
        let Some(source) = source else { return true };
        let index = source.committed_index.max(running.map_or(0, |own| own.committed_index));
        let is_in_own_log = source.cluster == Some(other.cluster) && other.committed_index <= index;
        Some(other.revision) > revision && !is_in_own_log && !is_replaced(other, Some(source))
    };
    if let Some((at, seen)) =
        survey.survivors().filter(|(_, seen)| is_ahead(seen)).max_by_key(|(_, seen)| seen.revision)
    {
        return Err(Refusal::FurtherAhead {
            survivor: at.clone(),
            revision: seen.revision,
            own: revision,
            is_snapshot,
        });
    }
    source.ok_or(Refusal::NoData)?.damage.clone().map_or(Ok(()), |damage| Err(Refusal::Damaged(damage)))
}

/// Refuses if another member has quorum. A recovery would then leave two clusters, each taking its own writes.
fn check_for_quorum(survey: &Survey) -> Result<(), Refusal> {
    let is_old = |other: &Seen| is_replaced(other, survey.files.data.as_ref());
    // An old cluster that is fenced serves nobody.
    let rivals = survey.working().filter(|(_, other)| !(other.is_fenced && is_old(other)));
    let Some((at, other)) = rivals.min_by_key(|(_, other)| other.is_fenced) else { return Ok(()) };
    Err(match () {
        () if other.is_fenced => Refusal::IsFenced(at.clone()),
        () if is_old(other) && !survey.files.has_unused_recovery() => Refusal::OldClusterHasQuorum(at.clone()),
        () => Refusal::HasQuorum(at.clone()),
    })
}

fn check_for_silent_members(survey: &Survey, own: Option<&Data>) -> Result<(), Refusal> {
    let those = |words: fn(&Sight) -> Option<&String>| -> Vec<(Endpoint, String)> {
        survey.others.iter().filter_map(|(at, sight)| Some((at.clone(), words(sight)?.clone()))).collect()
    };
    // A running member may have the best data. One expired certificate is enough to make a sound member look broken.
    let running =
        those(|sight| if let Sight::Starting(words) | Sight::Refusing(words) = sight { Some(words) } else { None });
    if !running.is_empty() {
        return Err(Refusal::MayBeAhead { running, own_index: own.map(|own| own.committed_index) });
    }
    let hung = those(|sight| if let Sight::Hung(words) = sight { Some(words) } else { None });
    let unknown = hung.len() + usize::from(matches!(survey.own, Sight::Hung(_) | Sight::Starting(_)));
    // Cap the voters at the member list's size. Endpoints of members that left long ago are not lost votes.
    let listed = own.map(|own| own.member_ids.len()).filter(|&count| count > 1);
    let voters = listed.unwrap_or(usize::MAX).min(survey.others.len() + 1);
    if !hung.is_empty() && unknown * 2 > voters { Err(Refusal::MayHaveQuorum(hung)) } else { Ok(()) }
}

fn is_replaced(other: &Seen, by: Option<&Data>) -> bool {
    by.and_then(Data::own_lineage).is_some_and(|lineage| lineage.replaces(other.cluster, other.member))
}
