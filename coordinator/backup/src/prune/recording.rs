//! Prunes a recording: the log and the keys go with the bases that need them.

use muster_common::{clock::unix_now, names::ClusterId};

use super::{Keep, delete, is_good, own_surplus, read_again, surplus};
use crate::{
    catalogue::{self, Entry},
    keys,
    log::{self, Segment},
    sidecar::Sidecar,
    storage::Storage,
};

/// Deletes the log files that follow none of the last `keep.count` bases. A base that is kept for its day has no log.
pub async fn prune_log(storage: &Storage, newest: &Sidecar, keep: Keep) -> anyhow::Result<()> {
    let (entries, log) = (catalogue::list(storage, None).await?, storage.log());
    let beyond_count = surplus(&entries, newest, Keep { daily: 0, ..keep });
    let recent = entries.iter().filter(|entry| !beyond_count.contains(entry));
    let recent: Vec<&Sidecar> = recent.flat_map(|entry| &entry.sidecar).chain([newest]).collect();
    for segment in unneeded(&log::list(&log).await?, newest.cluster_id, &recent) {
        log.delete(&segment.name).await?;
    }
    let (bases, copies) =
        (Vec::from_iter(entries.iter().flat_map(|entry| &entry.sidecar).chain([newest])), keys::list(&log).await?);
    // A copy of the keys is needed unless another had taken its place before the timeline's oldest base.
    let is_needed = |copy: &keys::Stored| {
        let oldest =
            bases.iter().filter(|base| base.timeline == Some(copy.timeline)).map(|base| base.moment().time).min();
        let later = || copies.iter().filter(|later| later.timeline == copy.timeline && later.time > copy.time);
        oldest.is_some_and(|oldest| later().all(|later| later.time > oldest))
    };
    for copy in copies.iter().filter(|copy| copy.cluster == newest.cluster_id && !is_needed(copy)) {
        log.delete(&copy.name).await?;
    }
    Ok(())
}

fn unneeded<'a>(segments: &'a [Segment], cluster: ClusterId, bases: &[&Sidecar]) -> Vec<&'a Segment> {
    let is_needed = |segment: &Segment| bases.iter().any(|base| segment.extent.follows(base));
    // The file that was written last may be a new timeline's, whose base is still being saved.
    let last = segments.iter().map(|segment| segment.extent.time).max();
    let is_in_use = |segment: &Segment| segment.is_open() && Some(segment.extent.time) == last;
    segments.iter().filter(|one| one.extent.cluster == cluster && !is_needed(one) && !is_in_use(one)).collect()
}

/// What a recorder can give up when its disk runs short. The newest good base is never part of it.
pub struct Spare {
    newest: Entry,
    /// Oldest first: each base with the log that only it needs, and last, with no base, the newest one's own log.
    steps: Vec<(Option<Entry>, Vec<Segment>)>,
}

impl Spare {
    /// `None` if this cluster has no good base in the folder.
    pub async fn find(storage: &Storage, cluster: ClusterId) -> anyhow::Result<Option<Self>> {
        let (entries, mut segments) = (catalogue::list(storage, None).await?, log::list(&storage.log()).await?);
        // Newest by time, and not by revision: after a restore by hand, the live bases have the lower revisions.
        let good =
            entries.iter().filter(|entry| is_good(entry)).filter_map(|entry| Some((entry, entry.sidecar.as_ref()?)));
        let own = good.filter(|(_, sidecar)| sidecar.cluster_id == cluster);
        let newest = own.max_by_key(|(_, it)| (it.unix_time() <= unix_now() + 1, it.unix_time(), it.revision));
        let Some((newest, sidecar)) = newest else { return Ok(None) };
        let mut staying: Vec<&Entry> = entries.iter().collect();
        let older = own_surplus(storage, &entries, sidecar, Keep { count: 1, daily: 0 }).await;
        let mut steps: Vec<(Option<Entry>, Vec<Segment>)> = Vec::new();
        for base in older.into_iter().rev().chain([newest]) {
            staying.retain(|entry| *entry != base);
            let bases: Vec<&Sidecar> = staying.iter().flat_map(|entry| &entry.sidecar).collect();
            let freed: Vec<Segment> = unneeded(&segments, cluster, &bases).into_iter().cloned().collect();
            segments.retain(|segment| freed.iter().all(|freed| freed.name != segment.name));
            steps.push(((base != newest).then(|| base.clone()), freed));
        }
        Ok(Some(Self { newest: newest.clone(), steps }))
    }

    /// How many steps there are before the last, which costs the changes since the newest base.
    pub fn older_bases(&self) -> usize {
        self.steps.len() - 1
    }

    /// The fewest steps that free this much, if all of them together do.
    pub fn steps_to_free(&self, bytes: u64) -> Option<usize> {
        let mut freed: u64 = 0;
        let is_enough = |(base, log): &(Option<Entry>, Vec<Segment>)| {
            freed += base.iter().map(|base| base.size).chain(log.iter().map(|segment| segment.size)).sum::<u64>();
            freed >= bytes
        };
        self.steps.iter().position(is_enough).map(|at| at + 1)
    }

    /// Takes the first `count` steps, and returns the bases that went. The one that stays is read again first.
    pub async fn give_up(&self, storage: &Storage, count: usize) -> anyhow::Result<Vec<String>> {
        let mut pruned: Vec<String> = Vec::new();
        let place = storage.locate(&self.newest.name);
        let is_safe = count == 0 || read_again(storage, &self.newest).await.is_some();
        anyhow::ensure!(is_safe, "{place} cannot be verified, so the older ones stay");
        for (base, segments) in self.steps.iter().take(count) {
            delete(storage, &Vec::from_iter(base), &mut pruned).await?;
            for segment in segments {
                storage.log().delete(&segment.name).await?;
            }
        }
        Ok(pruned)
    }
}
