//! Reading one member's data off the disk, whether or not its etcd runs.

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use anyhow::Context;
use muster_backup::{Contents, Error, wal::Log};
use muster_common::{files, lineage::Lineage, names::MemberId};

use crate::plan::{Damage, Data};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberFolder {
    /// The folder named `member` in etcd's data folder.
    pub folder: PathBuf,
    /// Its write-ahead log, which `--wal-dir` can put anywhere.
    pub log: PathBuf,
}

/// A cheap summary of a member's files, used to tell whether they must be read again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    folder: Option<u64>,
    is_in_use: bool,
    written: Option<(i64, i64)>,
}

impl MemberFolder {
    pub fn at(folder: PathBuf) -> Self {
        Self { log: folder.join("wal"), folder }
    }

    pub fn database(&self) -> PathBuf {
        self.folder.join("snap/db")
    }

    /// `recover` writes the lineage here before the swap, so that the data can be identified before etcd starts.
    pub fn lineage_file(&self) -> PathBuf {
        self.folder.join("muster-lineage.json")
    }

    /// Whether an etcd has this database open. etcd holds a lock on it, whatever container or name it runs under.
    pub fn is_in_use(&self) -> bool {
        File::open(self.database()).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// A running member's fingerprint ignores writes, because its revision then comes from asking etcd itself.
    pub fn fingerprint(&self) -> Fingerprint {
        let (folder, is_in_use) = (self.folder.metadata().or(self.log.metadata()).ok(), self.is_in_use());
        Fingerprint {
            folder: folder.map(|folder| folder.ino()),
            is_in_use,
            written: self.written().filter(|_| !is_in_use),
        }
    }

    /// Returns `None` if there is no member here. Reads the keys only if `is_thorough`: at 8 GiB they take minutes.
    pub fn read(&self, is_thorough: bool) -> anyhow::Result<Option<Data>> {
        if !self.folder.exists() && !self.log.exists() {
            return Ok(None);
        }
        let (before, is_in_use) = (self.written(), self.is_in_use());
        let log = match Log::read(&self.log) {
            // An etcd that runs can delete an old file of its log at any moment.
            Err(_) if is_in_use => Log::default(),
            log => log?,
        };
        let (contents, in_database) = self.read_database(is_thorough)?;
        let damage =
            |is_in_log: bool, why: String| Damage { is_in_log, why, database: self.database().display().to_string() };
        // Ignore damage if etcd wrote to the file during the read. The file is read again once etcd stops.
        let in_database = in_database.filter(|_| self.written() == before).map(|why| damage(false, why));
        let is_log_lost = log.owner.is_none().then(|| format!("there is none in {}", self.log.display()));
        let in_log = log.damage.clone().or(is_log_lost).filter(|_| !is_in_use).map(|why| damage(true, why));

        let added = || log.members.range(contents.applied_index.saturating_add(1)..).map(|(_, member)| member);
        let member_ids: BTreeSet<MemberId> =
            contents.member_ids.iter().copied().chain(added().map(|(id, _)| *id)).collect();
        let peer_urls = contents.peer_urls.iter().chain(added().flat_map(|(_, urls)| urls));
        let beside = files::read(&self.lineage_file()).ok().and_then(|text| Lineage::parse(text.as_bytes()));
        let is_known_unused = is_thorough && in_database.is_none() && self.written() == before && !contents.is_used;
        Ok(Some(Data {
            cluster: log.owner.map(|(cluster, _)| cluster),
            member: log.owner.map(|(_, member)| member),
            peer_urls: peer_urls.flat_map(|url| url.parse()).collect(),
            revision: contents.revision,
            committed_index: log.committed_index,
            is_log_ahead: log.is_ahead_of(contents.applied_index),
            is_empty: before.is_none() || (is_known_unused && member_ids.len() <= 1 && beside.is_none()),
            damage: in_database.or(in_log),
            lineage: beside.or(contents.lineage),
            member_ids,
        }))
    }

    /// Returns as much of the database as can be read, and why the rest cannot be.
    fn read_database(&self, is_thorough: bool) -> anyhow::Result<(Contents, Option<String>)> {
        let path = self.database();
        if !path.exists() {
            return Ok((Contents::default(), None));
        }
        let cannot_read = || format!("cannot read {}", path.display());
        let file = File::open(&path).with_context(cannot_read)?;
        match if is_thorough { Contents::read(&file) } else { Contents::read_members(&file) } {
            Ok(contents) => Ok((contents, None)),
            Err(Error::Damaged(why)) => Ok((Contents::read_members(&file).unwrap_or_default(), Some(why))),
            // Report a read error as damage, not failure: a bad disk is a reason to restore or to rejoin.
            Err(other) => Ok((Contents::default(), Some(muster_common::text::causes(&other)))),
        }
    }

    fn written(&self) -> Option<(i64, i64)> {
        self.database().metadata().ok().map(|file| (file.mtime(), file.mtime_nsec()))
    }
}
