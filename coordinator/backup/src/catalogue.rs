//! Lists the snapshots in a folder or a bucket, and picks the one to use when none is named.

use std::{cmp::Reverse, collections::BTreeMap};

use futures::{StreamExt, TryStreamExt, stream};
use muster_common::{clock::unix_now, names::ClusterId, text::excerpt};

use crate::{
    checksum,
    error::{Error, Result},
    listing::Listed,
    sidecar::Sidecar,
    storage::{Storage, is_named_as_a_snapshot},
};

const READS_AT_ONCE: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub size: u64,
    /// When the file was last written, in Unix seconds.
    pub modified: u64,
    /// `None` for a snapshot that another tool saved.
    pub sidecar: Option<Sidecar>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pick {
    Newest,
    /// The newest, but only if no other snapshot could be the one meant. Used for a restore.
    Unmistakable,
}

impl Entry {
    pub fn is_whole(&self) -> bool {
        self.sidecar.as_ref().is_none_or(|sidecar| sidecar.size_bytes == self.size)
    }

    /// Describes the snapshot from its sidecar. `None` if it has no sidecar.
    pub fn describe(&self) -> Option<String> {
        let Sidecar { time, revision, cluster_id, etcd_version, may_be_behind, .. } = self.sidecar.as_ref()?;
        let doubt = if *may_be_behind { " Its member may have been behind." } else { "" };
        let (time, version) = (excerpt(time, 40), excerpt(etcd_version, 40));
        Some(format!(
            "It was taken at {time}, of cluster {cluster_id} at revision {revision}, on etcd {version}.{doubt}"
        ))
    }
}

/// Lists the snapshots, newest first. With `only`, lists just that file, even if it is not named like a snapshot.
pub async fn list(storage: &Storage, only: Option<&str>) -> anyhow::Result<Vec<Entry>> {
    let files: BTreeMap<String, Listed> =
        storage.files().await?.into_iter().map(|file| (file.name.clone(), file)).collect();
    let beside = |name: &str| files.get(&Sidecar::name_beside(name));
    let is_snapshot = |Listed { name, size, .. }: &Listed| {
        // A snapshot from etcdctl can have any name, so go by size too. Dot files are saves still under way.
        let has_hash = checksum::has_room_for_hash(*size) && !name.starts_with('.') && !name.ends_with(".json");
        beside(name).is_some() || is_named_as_a_snapshot(name) || has_hash
    };
    let is_wanted = |file: &&Listed| only.map_or(is_snapshot(file), |only| file.name == only);
    let read = async |Listed { name, size, modified }: Listed| {
        let sidecar = match beside(&name) {
            Some(beside) => storage.sidecar(beside).await?,
            None => None,
        };
        anyhow::Ok(Entry { name, size, modified, sidecar })
    };
    let reads = stream::iter(files.values().filter(is_wanted).cloned()).map(read);
    Ok(newest_first(reads.buffered(READS_AT_ONCE).try_collect().await?, unix_now()))
}

/// One cluster's snapshots go by revision, because a clock can be wrong and a revision cannot. Only the order of the
/// clusters is by time, and a recovered cluster is later than those that it replaces. Those with no sidecar come last.
fn newest_first(mut entries: Vec<Entry>, now: u64) -> Vec<Entry> {
    let cluster = |one: &Sidecar| (one.cluster_id, one.kubernetes_uid.clone());
    let mut last_saved: BTreeMap<(ClusterId, Option<String>), u64> = BTreeMap::new();
    let sound = entries.iter().flat_map(|entry| &entry.sidecar).filter(|sidecar| !sidecar.is_doubtful());
    for sidecar in sound.filter(|sidecar| sidecar.unix_time() <= now) {
        let time = last_saved.entry(cluster(sidecar)).or_default();
        *time = sidecar.unix_time().max(*time);
    }
    let rank = |one: &Sidecar| {
        let is_in_line = |id: &ClusterId| one.replaces.contains(id);
        let of_replaced = last_saved.iter().filter(|((id, _), _)| is_in_line(id)).map(|(_, &time)| time).max();
        let saved = last_saved.get(&cluster(one)).copied().max(of_replaced);
        (saved, one.replaces.len(), cluster(one), one.revision, one.unix_time())
    };
    entries.sort_by_key(|entry| Reverse(entry.sidecar.as_ref().map(rank)));
    entries
}

pub async fn pick(storage: &Storage, name: Option<&str>, pick: Pick) -> Result<Entry> {
    pick_among(storage, list(storage, name).await?, name, pick)
}

pub(crate) fn pick_among(storage: &Storage, entries: Vec<Entry>, name: Option<&str>, pick: Pick) -> Result<Entry> {
    let entries = newest_first(entries, unix_now());
    let none = || {
        let what = if name.is_some() { "no such file as" } else { "no snapshot with a .json beside it in" };
        Error::Usage(format!("there is {what} {}", storage.locate(name.unwrap_or_default())))
    };
    let newest = entries.first().filter(|entry| name.is_some() || entry.sidecar.is_some()).ok_or_else(none)?;
    match rival(newest, &entries, unix_now()).filter(|_| pick == Pick::Unmistakable) {
        Some((other, why)) => Err(Error::Usage(format!(
            "name the snapshot that you mean, or in a recording give --at. The newest is {}, but {} {why}. `kubectl muster \
             snapshot list` shows them all",
            storage.locate(&newest.name),
            storage.locate(&other.name)
        ))),
        None => Ok(newest.clone()),
    }
}

/// Another snapshot that could be the one that is meant, and why.
fn rival<'a>(newest: &Entry, all: &'a [Entry], now: u64) -> Option<(&'a Entry, &'static str)> {
    let chosen = newest.sidecar.as_ref()?;
    // Ignore a time in the future: it comes from a clock that was ahead, and proves nothing.
    let is_more_recent = |other: &Sidecar| (chosen.unix_time() + 1..=now).contains(&other.unix_time());
    all.iter().find_map(|entry| match &entry.sidecar {
        None if entry.modified >= chosen.unix_time().min(newest.modified) => {
            Some((entry, "has no .json beside it, and may be newer"))
        }
        // A replaced cluster's snapshot is a rival only if it is newer, which shows that cluster was used again.
        Some(other) if chosen.replaces.contains(&other.cluster_id) && !is_more_recent(other) => None,
        Some(other) if other.is_of_another_cluster(chosen) => Some((entry, "is of another cluster")),
        // A restore by hand lowers the revision, so the newest snapshot need not have the highest.
        Some(other) if other.revision > chosen.revision => Some((entry, "has a later revision")),
        Some(other) if is_more_recent(other) && !other.is_doubtful() => {
            Some((entry, "was saved later, with a lower revision"))
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    const NOW: u64 = 1000;

    fn entry(cluster: u64, revision: i64, time: u64) -> Entry {
        let text = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time)).to_string();
        let sidecar = Sidecar { time: text, ..Sidecar::new(ClusterId(cluster), revision, String::new()) };
        Entry { name: sidecar.file_name(), size: 0, modified: time, sidecar: Some(sidecar) }
    }

    #[test]
    fn a_clock_that_was_ahead_does_not_make_a_snapshot_the_newest() {
        let sorted = vec![entry(1, 9, 500), entry(1, 5, 9000), entry(1, 2, 100), entry(2, 70, 9000), entry(2, 60, 400)];
        assert_eq!(newest_first(sorted.iter().rev().cloned().collect(), NOW), sorted);
        assert_eq!(rival(&sorted[0], &sorted[..3], NOW), None);
    }

    #[test]
    fn a_cluster_built_again_with_the_same_id_comes_first_and_an_empty_one_does_not() {
        let of = |uid: Option<&str>, revision, time| {
            let mut entry = entry(1, revision, time);
            let sidecar = entry.sidecar.as_mut().unwrap();
            (sidecar.kubernetes_uid, sidecar.empty) = (uid.map(str::to_owned), uid.is_none());
            entry
        };
        let sorted = vec![of(Some("new"), 5, 500), of(Some("old"), 90, 400), of(None, 1, 600)];
        assert_eq!(newest_first(sorted.iter().rev().cloned().collect(), NOW), sorted);
    }

    #[test]
    fn a_recovered_clusters_snapshot_is_the_newest_whatever_the_clock_said() {
        let recovered = |time| {
            let mut entry = entry(1, 900, time);
            entry.sidecar.as_mut().unwrap().replaces.insert(ClusterId(2));
            entry
        };
        for (time, is_in_doubt) in [(600, false), (100, true)] {
            let sorted = vec![recovered(time), entry(2, 9, 500)];
            assert_eq!(newest_first(sorted.iter().rev().cloned().collect(), NOW), sorted);
            assert_eq!(rival(&sorted[0], &sorted, NOW).is_some(), is_in_doubt);
        }
    }

    #[test]
    fn a_restore_is_in_doubt_beside_another_cluster_a_later_save_or_a_newer_file_of_another_tool() {
        let newest = entry(1, 9, 500);
        let is_rival = |other: Entry| rival(&newest, &[other], NOW).is_some();
        let bare = |time| Entry { sidecar: None, ..entry(1, 1, time) };
        assert!(is_rival(entry(2, 1, 100)) && is_rival(entry(1, 3, 600)) && is_rival(bare(600)));
        assert!(!is_rival(entry(1, 3, 100)) && !is_rival(bare(100)));
    }
}
