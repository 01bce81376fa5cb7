//! A reader for etcd's write-ahead log. It trusts nothing in the files, and holds one record at a time.
//!
//! etcd acknowledges a write once it is in this log, and puts it in the database file later. So the database file of a
//! member that lost power lacks writes that clients were told had succeeded.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use muster_common::names::{ClusterId, MemberId};
use prost::Message;

use crate::{
    error::{Error, Result},
    member::Member,
};

mod record;

use record::{ConfChange, Entry, Frame, HardState, Metadata, Record, Snapshot};

const MOST_MEMBERS: usize = 64;

/// What a log says, as far as it could be read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Log {
    /// The cluster and the member that the log belongs to.
    pub owner: Option<(ClusterId, MemberId)>,
    /// The last entry that the member knew to be committed.
    pub committed_index: u64,
    /// Members' IDs and peer URLs, keyed by the index of the entry that added or changed the member.
    pub members: BTreeMap<u64, (MemberId, Vec<String>)>,
    /// Why the rest could not be read. A last record that was torn by a power loss does not count as damage.
    pub damage: Option<String>,
    last_index: u64,
    /// The index of the last request. A new leader's empty entry and membership changes don't count.
    last_request: u64,
    own_removal: Option<u64>,
    state: HardState,
    /// Where the last whole record ends in the last file, and the running checksum there.
    end: u64,
    checksum: u32,
}

impl Log {
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let (mut log, files) = (Self::default(), files(folder)?);
        for (number, path) in files.iter().enumerate() {
            let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            match log.take_file(BufReader::with_capacity(1 << 16, file), number + 1 == files.len()) {
                Ok(()) => {}
                Err(Error::Damaged(why)) => {
                    log.damage = Some(format!("in {}, {why}", path.display()));
                    break;
                }
                Err(other) => return Err(other).with_context(|| format!("cannot read {}", path.display())),
            }
        }
        Ok(log)
    }

    /// Takes in the next file of the log.
    pub fn take_file(&mut self, mut file: impl Read, is_last: bool) -> Result<()> {
        self.end = 0;
        while let Some(frame) = Frame::read(&mut file, self.end)? {
            match frame.record().filter(|record| self.has_right_checksum(record)) {
                Some(record) => self.take(&record).ok_or_else(|| self.damaged("cannot be decoded"))?,
                None if is_last && frame.is_torn() => break,
                None => return Err(self.damaged("does not match its checksum")),
            }
            self.end = frame.end();
        }
        Ok(())
    }

    /// The last entry that a recovery keeps.
    ///
    /// That goes past the committed ones. A member writes down that an entry is committed only with the next entry, and
    /// a follower hears of it later still, so the last acknowledged writes look uncommitted here. Raft too would commit
    /// them if this member became the leader. The member's own removal is left out, since it would stop etcd.
    pub fn last_kept_index(&self) -> u64 {
        let before_removal = self.own_removal.map_or(u64::MAX, |index| index.saturating_sub(1));
        self.last_index.min(before_removal).max(self.committed_index)
    }

    /// Whether the log has requests that are missing from a database that has applied up to `applied_index`.
    pub fn is_ahead_of(&self, applied_index: u64) -> bool {
        self.last_request.min(self.last_kept_index()) > applied_index
    }

    /// Marks every entry up to [`Self::last_kept_index`] as committed. `folder` must be a copy of the one that was read.
    pub fn commit_all_in(&self, folder: &Path) -> anyhow::Result<()> {
        let path = files(folder)?.pop().context("the log has no file")?;
        let state = HardState { commit: self.last_kept_index(), ..self.state }.encode_to_vec();
        let record =
            Record { kind: record::STATE, checksum: crc32c::crc32c_append(self.checksum, &state), data: state };
        let append = || -> io::Result<()> {
            let mut file = File::options().write(true).open(&path)?;
            file.set_len(self.end)?;
            file.seek(SeekFrom::End(0))?;
            file.write_all(&record.framed())
        };
        append().with_context(|| format!("cannot write {}", path.display()))
    }

    /// One running checksum spans all the files. Each file starts by stating it, and the oldest's is taken on trust.
    fn has_right_checksum(&self, record: &Record) -> bool {
        match record.kind {
            record::CHECKSUM => self.checksum == 0 || self.checksum == record.checksum,
            _ => crc32c::crc32c_append(self.checksum, &record.data) == record.checksum,
        }
    }

    fn take(&mut self, record: &Record) -> Option<()> {
        self.checksum = record.checksum;
        let data = record.data.as_slice();
        match record.kind {
            record::METADATA => {
                let Metadata { member, cluster } = Metadata::decode(data).ok()?;
                self.owner = Some((ClusterId(cluster), MemberId(member)));
            }
            record::ENTRY => self.take_entry(&Entry::decode(data).ok()?)?,
            record::STATE => {
                self.state = HardState::decode(data).ok()?;
                self.committed_index = self.state.commit;
            }
            // A snapshot from the leader brings requests that no entry here has.
            record::SNAPSHOT => {
                let index = Snapshot::decode(data).ok()?.index;
                if index > self.last_index {
                    (self.last_index, self.last_request) = (index, index);
                }
            }
            record::CHECKSUM => {}
            _ => return None,
        }
        Some(())
    }

    fn take_entry(&mut self, entry: &Entry) -> Option<()> {
        // A new leader can overwrite entries that were never committed, and all those after them go too.
        self.last_request = self.last_request.min(entry.index.saturating_sub(1));
        self.own_removal.take_if(|index| *index >= entry.index);
        self.members.split_off(&entry.index);
        self.last_index = entry.index;
        if entry.kind == record::REQUEST && !entry.data.is_empty() {
            self.last_request = entry.index;
        } else if entry.kind == record::CONF_CHANGE {
            let change = ConfChange::decode(entry.data.as_slice()).ok()?;
            if change.kind == record::REMOVAL && self.owner.is_some_and(|(_, own)| own.0 == change.member) {
                self.own_removal.get_or_insert(entry.index);
            } else if let Some(member) = Member::parse(&change.context) {
                let peer_urls = member.peer_urls().take(MOST_MEMBERS).collect();
                self.members.insert(entry.index, (MemberId(change.member), peer_urls));
            }
            if self.members.len() > MOST_MEMBERS {
                self.members.pop_first();
            }
        }
        Some(())
    }

    fn damaged(&self, how: &str) -> Error {
        Error::damaged(format!("the record at byte {} {how}", self.end))
    }
}

/// The log's files, oldest first. Their names sort correctly, as each begins with a fixed-width sequence number.
pub fn files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let listed = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let is_log = |path: &PathBuf| path.extension().is_some_and(|end| end == "wal") && path.is_file();
    let mut files: Vec<PathBuf> = listed.flatten().map(|entry| entry.path()).filter(is_log).collect();
    files.sort();
    Ok(files)
}
