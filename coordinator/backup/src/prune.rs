//! Deletes old snapshots, but never the last good one, and never another cluster's.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    catalogue::{self, Entry},
    database::Contents,
    open,
    progress::Progress,
    sidecar::Sidecar,
    storage::Storage,
};

mod recording;

pub use recording::{Spare, prune_log};

const DAY: u64 = 86_400;

#[derive(Clone, Copy, Debug)]
pub struct Keep {
    pub count: usize,
    /// For this many earlier days, in UTC, the last snapshot of the day stays too.
    pub daily: usize,
}

/// Deletes the snapshots that a new, verified one makes surplus. Adds each deleted one's location to `pruned`.
pub async fn after_save(
    storage: &Storage,
    saved: &Sidecar,
    keep: Keep,
    pruned: &mut Vec<String>,
) -> anyhow::Result<()> {
    let entries = catalogue::list(storage, None).await?;
    delete(storage, &own_surplus(storage, &entries, saved, keep).await, pruned).await
}

/// What came of trying to make room in a folder before a save.
#[derive(Debug, PartialEq, Eq)]
pub enum Room {
    Made,
    /// Nothing was deleted. With `--keep 2` there would be enough.
    WithLowerKeep,
    /// Nothing was deleted, and deleting all that may go would not be enough.
    None,
}

/// Prunes before a save, if deleting what the next snapshot would make surplus frees `bytes`. One snapshot always
/// stays. It is verified first, because it will be the only one left if the save fails.
pub async fn before_save(
    storage: &Storage,
    next: &Sidecar,
    (keep, bytes): (usize, u64),
    pruned: &mut Vec<String>,
) -> anyhow::Result<Room> {
    let entries = catalogue::list(storage, None).await?;
    let newest = entries.iter().find(|entry| is_replaced_by(entry, next) && is_good(entry));
    let Some(newest) = newest else { return Ok(Room::None) };
    let Some(stays) = read_again(storage, newest).await.filter(|stays| stays.kubernetes_uid == next.kubernetes_uid)
    else {
        return Ok(Room::None);
    };
    let is_enough = |surplus: &[&Entry]| surplus.iter().map(|entry| entry.size).sum::<u64>() >= bytes;
    let surplus = own_surplus(storage, &entries, &stays, Keep { count: keep.saturating_sub(1), daily: 0 }).await;
    if is_enough(&surplus) {
        return delete(storage, &surplus, pruned).await.map(|()| Room::Made);
    }
    let all_older = own_surplus(storage, &entries, &stays, Keep { count: 1, daily: 0 }).await;
    Ok(if is_enough(&all_older) { Room::WithLowerKeep } else { Room::None })
}

async fn delete(storage: &Storage, entries: &[&Entry], pruned: &mut Vec<String>) -> anyhow::Result<()> {
    for entry in entries {
        storage.remove(&entry.name).await?;
        pruned.push(storage.locate(&entry.name));
    }
    Ok(())
}

/// Returns the sidecar if the snapshot is still sound. An encrypted one must match the hash from its checked save.
async fn read_again(storage: &Storage, entry: &Entry) -> Option<Sidecar> {
    let (sidecar, unseen): (Sidecar, Progress) = (entry.sidecar.clone()?, Arc::new(|_| {}));
    if sidecar.encrypted {
        let file = storage.fetch(&entry.name, entry.size, &storage.spools()).await.ok()?;
        return (sidecar.contents_checked && open::hash_as_stored(&file, entry, &unseen).is_ok()).then_some(sidecar);
    }
    let checked = open::check((storage, entry), None, &storage.spools(), unseen).await.ok()?;
    Some(Sidecar { kubernetes_uid: checked.contents.kubernetes_uid, ..sidecar })
}

/// [`surplus`], without other clusters' snapshots. An old sidecar has no Kubernetes UID, so the snapshot itself is
/// read. If that is impossible, the snapshot is kept whenever another cluster is known to share this etcd cluster ID.
async fn own_surplus<'a>(storage: &Storage, entries: &'a [Entry], newest: &Sidecar, keep: Keep) -> Vec<&'a Entry> {
    let with_this_id =
        || entries.iter().flat_map(|entry| &entry.sidecar).filter(|one| one.cluster_id == newest.cluster_id);
    // Once a cluster saves checked snapshots it always does, so a later unchecked one is another cluster's.
    let first_checked = with_this_id().filter(|one| one.contents_checked).map(Sidecar::unix_time).min();
    let is_later_and_unchecked =
        |one: &Sidecar| !one.contents_checked && first_checked.is_some_and(|first| one.unix_time() > first);
    let is_shared = with_this_id().any(|one| one.is_of_another_cluster(newest) || is_later_and_unchecked(one));
    let mut own: Vec<&Entry> = Vec::new();
    for entry in surplus(entries, newest, keep) {
        let names_its_cluster = entry.sidecar.as_ref().is_some_and(|sidecar| sidecar.contents_checked);
        let is_of_this_cluster = |old: Contents| old.kubernetes_uid == newest.kubernetes_uid;
        if names_its_cluster || read_locally(storage, entry).await.map_or(!is_shared, is_of_this_cluster) {
            own.push(entry);
        }
    }
    own
}

async fn read_locally(storage: &Storage, entry: &Entry) -> Option<Contents> {
    let Storage::Folder(folder) = storage else { return None };
    Contents::read(storage.fetch(&entry.name, entry.size, folder).await.ok()?).ok()
}

/// `entries` are newest first. `newest` stays, and counts as the first of `keep`.
fn surplus<'a>(entries: &'a [Entry], newest: &Sidecar, keep: Keep) -> Vec<&'a Entry> {
    let mut surplus: Vec<&Entry> = Vec::new();
    let (mut kept, mut days) = (Keep { count: 1, daily: 0 }, BTreeSet::from([newest.unix_time() / DAY]));
    for entry in entries.iter().filter(|entry| is_replaced_by(entry, newest) && !newest.is_routine_name(&entry.name)) {
        let is_last_of_its_day = is_good(entry) && entry.sidecar.iter().any(|it| days.insert(it.unix_time() / DAY));
        if kept.count < keep.count {
            kept.count += usize::from(is_good(entry));
        } else if is_last_of_its_day && kept.daily < keep.daily {
            kept.daily += 1;
        } else {
            surplus.push(entry);
        }
    }
    surplus
}

fn is_replaced_by(entry: &Entry, new: &Sidecar) -> bool {
    entry.sidecar.as_ref().is_some_and(|old| {
        // Never prune a snapshot that a person has named.
        let is_routine = old.is_routine_name(&entry.name);
        let is_same_kubernetes = old.kubernetes_uid == new.kubernetes_uid || !old.contents_checked || old.empty;
        // Keep a snapshot with a later revision: it may hold data that the new one has lost.
        is_routine && old.cluster_id == new.cluster_id && is_same_kubernetes && old.revision <= new.revision
    })
}

/// Whether a snapshot counts towards `--keep`. A truncated or doubtful one must not displace a good one.
fn is_good(entry: &Entry) -> bool {
    entry.is_whole()
        && entry.sidecar.as_ref().is_some_and(|sidecar| !sidecar.is_doubtful() && !sidecar.has_failed_proof())
}

#[cfg(test)]
mod tests {
    use muster_common::names::ClusterId;

    use super::*;

    fn entry(cluster: u64, revision: i64) -> Entry {
        let sidecar = Sidecar { contents_checked: true, ..Sidecar::new(ClusterId(cluster), revision, String::new()) };
        Entry { name: sidecar.file_name(), size: 0, modified: 0, sidecar: Some(sidecar) }
    }

    #[test]
    fn only_this_clusters_older_routine_snapshots_are_surplus_and_doubtful_ones_do_not_count() {
        let (mut behind, mut twin) = (entry(1, 8), entry(1, 5));
        behind.sidecar.as_mut().unwrap().may_be_behind = true;
        twin.sidecar.as_mut().unwrap().kubernetes_uid = Some("another".to_owned());
        let (cut, named) = (Entry { size: 1, ..entry(1, 7) }, Entry { name: "mine.db".to_owned(), ..entry(1, 2) });
        let foreign = Entry { sidecar: None, ..entry(1, 1) };
        let all = [entry(1, 9), behind, cut, entry(1, 6), entry(1, 50), entry(2, 4), entry(1, 3), named, foreign, twin];
        let saved = all[0].sidecar.as_ref().unwrap();
        let keeping = |count| surplus(&all, saved, Keep { count, daily: 0 });
        assert_eq!(keeping(2), [&all[6]]);
        assert_eq!(keeping(1), [&all[1], &all[2], &all[3], &all[6]]);
        assert!(keeping(3).is_empty());
    }

    #[test]
    fn beyond_the_count_the_last_of_each_earlier_day_stays() {
        let mut all: Vec<Entry> = Vec::new();
        for hour in (0..24 * 10).step_by(6) {
            let saved = entry(1, hour).sidecar.unwrap().taken_at(hour as u64 * 3600);
            all.insert(0, Entry { name: saved.file_name(), sidecar: Some(saved.clone()), ..entry(1, 0) });
            let gone: Vec<Entry> = surplus(&all, &saved, Keep { count: 5, daily: 2 }).into_iter().cloned().collect();
            all.retain(|entry| !gone.contains(entry));
        }
        let hours: Vec<i64> = all.iter().map(|entry| entry.sidecar.as_ref().unwrap().revision).collect();
        assert_eq!(hours, [234, 228, 222, 216, 210, 186, 162]);
    }
}
