//! The revision that a recovered cluster begins at, and the record of where it came from.

use std::time::Duration;

use muster_common::{
    lineage::{FenceAccess, Lineage, MOST_OLD_MEMBERS, OldMember, VERSION},
    names::ClusterId,
};
use muster_etcd::Sight;

use super::{
    journal::Journal,
    run::{Request, Run},
    survey::{Data, Survey},
};

/// The revision bump if the clock is unusable. No cluster writes this much between a snapshot and its restore.
pub const LEAST_JUMP: i64 = 1_000_000_000;
/// In microseconds since 1970. A clock below this range has been reset, and a value above it is not exact in JSON.
const BELIEVABLE_CLOCK: std::ops::Range<i64> = 1_700_000_000_000_000..1 << 53;
const MOST_REMEMBERED: usize = 512;

/// The data that is to be put in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Restored {
    pub cluster: ClusterId,
    pub from_revision: i64,
    pub highest_revision_seen: i64,
    pub first_revision: i64,
}

/// The highest revision that the host and the survivors know any client to have seen.
pub fn highest_revision(journal: &Journal, survey: &Survey) -> i64 {
    let on_disk = [&survey.files.data, &survey.files.set_aside].into_iter().flatten().map(|data| data.revision);
    let running = survey.survivors().map(|(_, seen)| seen).chain(survey.own.survivor()).map(|seen| seen.revision);
    on_disk.chain(running).chain(journal.revision).max().unwrap_or(0)
}

/// Kubernetes' watchers notice a restore only if it ends beyond every revision that they have seen.
///
/// They may have seen an earlier recovery on a host that is now lost, which nothing here knows of. So the revision is
/// the time in microseconds: etcd cannot make a revision in every microsecond, and so never catches up with the clock.
pub fn first_revision(highest_known: i64, since_1970: Duration) -> i64 {
    let clock = i64::try_from(since_1970.as_micros()).ok().filter(|clock| BELIEVABLE_CLOCK.contains(clock));
    clock.filter(|&clock| clock > highest_known).unwrap_or(highest_known.saturating_add(LEAST_JUMP))
}

pub fn of(run: &Run, journal: &Journal, survey: &Survey, restored: Restored, now: u64, fence: FenceAccess) -> Lineage {
    let own = survey.files.data.as_ref();
    let sources: Vec<&Data> = own.into_iter().filter(|own| !own.is_empty).chain(&run.snapshot).collect();
    let survivors = || survey.survivors().map(|(_, seen)| seen);
    let earlier: Vec<&Lineage> =
        sources.iter().flat_map(|data| &data.lineage).chain(survivors().flat_map(|seen| &seen.lineage)).collect();

    let clusters = sources.iter().flat_map(|data| data.cluster).chain(survivors().map(|seen| seen.cluster));
    let inherited = earlier.iter().flat_map(|lineage| lineage.replaces.iter().chain([&lineage.cluster_id])).copied();
    let member_ids = sources.iter().flat_map(|data| &data.member_ids);
    let member_ids = member_ids.chain(earlier.iter().flat_map(|lineage| &lineage.old_member_ids));
    let state = |sight: &Sight| {
        if matches!(sight, Sight::Shut | Sight::Hung(_)) { OldMember::Down } else { OldMember::Running }
    };
    Lineage {
        version: VERSION,
        cluster_id: restored.cluster,
        run: journal.stamp.clone(),
        recovered_at: now,
        replaces: clusters.chain(inherited).take(MOST_REMEMBERED).collect(),
        old_member_ids: member_ids.copied().take(MOST_REMEMBERED).collect(),
        old_members: survey
            .others
            .iter()
            .map(|(at, sight)| (at.clone(), state(sight)))
            .take(MOST_OLD_MEMBERS)
            .collect(),
        from_snapshot: run.request != Request::Recover,
        from_revision: restored.from_revision,
        highest_revision_seen: restored.highest_revision_seen,
        first_revision: restored.first_revision,
        // Reuse an earlier recovery's password: the cluster that it replaced may still be fenced with it.
        fence: FenceAccess {
            password: earlier.first().map_or(fence.password, |one| one.fence.password.clone()),
            ..fence
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recovery_ends_beyond_one_that_it_knows_nothing_of_and_beyond_what_it_knows_if_the_clock_is_wrong() {
        let at = |seconds: u64| Duration::from_secs(1_800_000_000 + seconds);
        let first = first_revision(500, at(0));
        assert!(first_revision(500, at(1)) > first + 100_000);
        assert_eq!(first_revision(first + 50, at(0)), first + 50 + LEAST_JUMP);
        for wrong in [Duration::from_secs(60), Duration::from_secs(1 << 40)] {
            assert_eq!(first_revision(500, wrong), 500 + LEAST_JUMP);
        }
    }
}
