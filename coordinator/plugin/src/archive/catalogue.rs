//! What a shelf holds: listing it, picking from it and pruning it.

use std::{cmp::Reverse, collections::BTreeMap};

use futures::{StreamExt, TryStreamExt, stream};
use muster_common::{limits::FILE_BYTES, text::excerpt};

use super::{shelf::Shelf, sidecar::Sidecar};
use crate::failure::{Exit, Failure, Result};

const READS_AT_ONCE: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub size: u64,
    /// Absent for one that another tool saved.
    pub sidecar: Option<Sidecar>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pick {
    Newest,
    /// It is to be restored, so there must be no doubt that it is the one that is meant.
    Unmistakable,
}

impl Entry {
    pub fn is_whole(&self) -> bool {
        self.sidecar.as_ref().is_none_or(|sidecar| sidecar.size_bytes == self.size)
    }

    pub fn describe(&self) -> String {
        let Some(Sidecar { time, revision, cluster_id, etcd_version, may_be_behind, .. }) = &self.sidecar else {
            return "Nothing beside it says when it was taken, or of which cluster.".to_owned();
        };
        let doubt = if *may_be_behind { " Its member may have been behind." } else { "" };
        let (time, version) = (excerpt(time, 40), excerpt(etcd_version, 40));
        format!("It was taken at {time}, of cluster {cluster_id} at revision {revision}, on etcd {version}.{doubt}")
    }
}

/// Newest first. With `only`, that file whatever it is called.
pub async fn list(shelf: &Shelf, only: Option<&str>) -> anyhow::Result<Vec<Entry>> {
    let files: BTreeMap<String, u64> = shelf.files().await?.into_iter().collect();
    let beside = |name: &str| {
        Some(name.to_owned() + Sidecar::SUFFIX).filter(|it| files.get(it).is_some_and(|&size| size <= FILE_BYTES))
    };
    let is_wanted = |name: &str| match only {
        Some(only) => name == only,
        None => beside(name).is_some() || name.ends_with(".db") || name.ends_with(".db.age"),
    };
    let read = async |(name, &size): (&String, &u64)| {
        let sidecar = match beside(name) {
            Some(beside) => Sidecar::parse(&shelf.text(&beside).await?),
            None => None,
        };
        anyhow::Ok(Entry { name: name.clone(), size, sidecar })
    };
    let reads = stream::iter(files.iter().filter(|(name, _)| is_wanted(name))).map(read);
    let mut entries: Vec<Entry> = reads.buffered(READS_AT_ONCE).try_collect().await?;
    entries.sort_by_key(|entry| Reverse(entry.sidecar.as_ref().map(|sidecar| (sidecar.unix_time(), sidecar.revision))));
    Ok(entries)
}

pub async fn pick(shelf: &Shelf, name: Option<&str>, pick: Pick) -> Result<Entry> {
    let entries = list(shelf, name).await?;
    let none = || {
        let what = if name.is_some() { "no such file as" } else { "no snapshot with a .json beside it in" };
        Failure::new(Exit::Usage, format!("there is {what} {}", shelf.locate(name.unwrap_or_default())))
    };
    let newest = entries.first().filter(|entry| name.is_some() || entry.sidecar.is_some()).ok_or_else(none)?;
    match rival(newest, &entries).filter(|_| pick == Pick::Unmistakable) {
        Some((other, why)) => Err(Failure::new(
            Exit::Usage,
            format!(
                "name the snapshot that you mean. The newest is {}, but {} {why}. `kubectl muster snapshot list` shows them all",
                shelf.locate(&newest.name),
                shelf.locate(&other.name)
            ),
        )),
        None => Ok(newest.clone()),
    }
}

fn rival<'a>(newest: &Entry, all: &'a [Entry]) -> Option<(&'a Entry, &'static str)> {
    let newest = newest.sidecar.as_ref()?;
    all.iter().find_map(|entry| match entry.sidecar.as_ref()? {
        other if other.cluster_id != newest.cluster_id => Some((entry, "is of another cluster")),
        // The newest may be from a member that was cut off, or wiped.
        other if other.revision > newest.revision => Some((entry, "has a later revision")),
        _ => None,
    })
}

/// Deletes what `saved` has made surplus, and returns where it was.
pub async fn prune(shelf: &Shelf, saved: &Sidecar, keep: usize) -> anyhow::Result<Vec<String>> {
    let mut pruned: Vec<String> = Vec::new();
    for entry in surplus(&list(shelf, None).await?, saved, keep) {
        // In this order, nothing is left that has a snapshot's name and no sidecar.
        shelf.remove(&entry.name).await?;
        shelf.remove(&(entry.name.clone() + Sidecar::SUFFIX)).await?;
        pruned.push(shelf.locate(&entry.name));
    }
    Ok(pruned)
}

fn surplus<'a>(entries: &'a [Entry], saved: &Sidecar, keep: usize) -> Vec<&'a Entry> {
    let is_replaced = |entry: &&Entry| {
        entry.sidecar.as_ref().is_some_and(|old| {
            // One that a person has named is theirs. One with a later revision may have what the new one has lost.
            let is_routine = old.file_name() == entry.name;
            old != saved && is_routine && old.cluster_id == saved.cluster_id && old.revision <= saved.revision
        })
    };
    // A doubtful one must not take the place of a good one.
    let is_good = |entry: &Entry| entry.is_whole() && entry.sidecar.as_ref().is_some_and(|old| !old.may_be_behind);
    let mut surplus: Vec<&Entry> = Vec::new();
    // The one that has just been saved is the first.
    let mut kept: usize = 1;
    for entry in entries.iter().filter(is_replaced) {
        if kept >= keep {
            surplus.push(entry);
        } else if is_good(entry) {
            kept += 1;
        }
    }
    surplus
}

#[cfg(test)]
mod tests {
    use muster_common::names::ClusterId;

    use super::*;

    fn entry(cluster: u64, revision: i64) -> Entry {
        let sidecar = Sidecar::new(ClusterId(cluster), revision, String::new());
        Entry { name: sidecar.file_name(), size: 0, sidecar: Some(sidecar) }
    }

    #[test]
    fn only_this_clusters_older_routine_snapshots_are_surplus_and_doubtful_ones_do_not_count() {
        let mut behind = entry(1, 8);
        behind.sidecar.as_mut().unwrap().may_be_behind = true;
        let (cut, named) = (Entry { size: 1, ..entry(1, 7) }, Entry { name: "mine.db".to_owned(), ..entry(1, 2) });
        let foreign = Entry { sidecar: None, ..entry(1, 1) };
        let all = [entry(1, 9), behind, cut, entry(1, 6), entry(1, 50), entry(2, 4), entry(1, 3), named, foreign];
        let saved = all[0].sidecar.as_ref().unwrap();
        assert_eq!(surplus(&all, saved, 2), [&all[6]]);
        assert_eq!(surplus(&all, saved, 1), [&all[1], &all[2], &all[3], &all[6]]);
        assert!(surplus(&all, saved, 3).is_empty());
    }
}
