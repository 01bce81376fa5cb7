//! etcd's folders on the host, and the renames that swap its data.
//!
//! Until a run ends, what it makes and what it sets aside stay on the disk that they belong on, so that each move is
//! one rename.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::ensure;
use bytesize::ByteSize;
use muster_backup::room::{Disk, FOR_ETCD};

use super::{
    disk,
    error::{Error, Result},
    member::MemberFolder,
};

#[derive(Clone)]
pub struct Folders {
    pub data: PathBuf,
    /// The write-ahead log's folder, if `--wal-dir` sets one.
    pub log: Option<PathBuf>,
    /// Where old data ends up. `kubeadm upgrade` would copy it on every run if it stayed in etcd's folder.
    pub archive: PathBuf,
}

impl Folders {
    pub fn own(&self) -> MemberFolder {
        self.member_in(&self.data, "")
    }

    pub fn set_aside_by(&self, stamp: &str) -> MemberFolder {
        self.member_in(&self.kept(stamp), &kept_name(stamp))
    }

    /// The member that a database file belongs to, if its log can be found.
    pub fn member_around(&self, database: &Path) -> Option<MemberFolder> {
        let run_folder = database.ancestors().nth(3).and_then(Path::file_name);
        let stamp = run_folder.and_then(|name| name.to_str()?.strip_prefix("muster-")).unwrap_or_default();
        let plain = MemberFolder::at(database.ancestors().nth(2)?.to_owned());
        let is_it = |member: &MemberFolder| is_same_file(&member.database(), database) && member.log.is_dir();
        [plain, self.own(), self.set_aside_by(stamp)].into_iter().find(is_it)
    }

    pub fn is_own_database(&self, path: &Path) -> bool {
        is_same_file(&self.own().database(), path)
    }

    /// Where the restored data is kept until the swap.
    pub fn staged(&self) -> MemberFolder {
        self.member_in(&self.scratch().join("restored"), "muster-scratch")
    }

    /// Where a run keeps what it replaces, until it ends.
    pub fn kept(&self, stamp: &str) -> PathBuf {
        self.data.join(kept_name(stamp))
    }

    /// Where the replaced data is moved when the run ends.
    pub fn archived(&self, stamp: &str) -> PathBuf {
        self.archive.join(kept_name(stamp))
    }

    /// The scratch folder. It holds only copies, so it is the only folder here whose data is ever discarded.
    pub fn scratch(&self) -> PathBuf {
        self.data.join("muster-scratch")
    }

    pub fn clear_scratch(&self) -> anyhow::Result<()> {
        disk::remove_folder(&self.staged().log)?;
        disk::remove_folder(&self.scratch())
    }

    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let log = self.log.iter().map(|log| (log, 0));
        for (folder, bytes) in log.chain([(&self.data, bytes)]) {
            let (free, needed) = (Disk::of(folder)?.free, bytes.saturating_add(FOR_ETCD));
            if free < needed {
                let (folder, free, needed) = (folder.display(), ByteSize(free), ByteSize(needed));
                return Err(Error::Refused(format!(
                    "{folder} has {free} free, and {needed} is needed; make room there"
                )));
            }
        }
        Ok(())
    }

    pub fn check_is_idle(&self) -> anyhow::Result<()> {
        ensure!(
            !self.own().is_in_use(),
            "something still has {} open; stop that etcd",
            self.own().database().display()
        );
        Ok(())
    }

    /// Moves the member's data aside. If etcd made new data between two tries, that is kept under a numbered name.
    pub fn set_aside(&self, stamp: &str) -> anyhow::Result<()> {
        self.check_is_idle()?;
        let (own, aside) = (self.own(), self.set_aside_by(stamp));
        for (from, to) in [(own.folder, aside.folder), (own.log, aside.log)] {
            if from.exists() {
                disk::make_folder(&self.kept(stamp))?;
                disk::rename(&from, &disk::free_name(&to))?;
            }
        }
        Ok(())
    }

    /// Moves the restored data in. As in `undo_swap`, the member folder moves last, so it shows that the move is done.
    pub fn put_in_place(&self) -> anyhow::Result<()> {
        let (staged, own) = (self.staged(), self.own());
        if self.log.is_some() {
            disk::rename(&staged.log, &own.log)?;
        }
        disk::rename(&staged.folder, &own.folder)
    }

    pub fn undo_swap(&self, stamp: &str) -> anyhow::Result<()> {
        self.check_is_idle()?;
        let (aside, own) = (self.set_aside_by(stamp), self.own());
        let log = self.log.is_some().then_some((aside.log, own.log));
        for (from, to) in log.into_iter().chain([(aside.folder, own.folder)]).filter(|(from, _)| from.exists()) {
            if to.exists() {
                disk::rename(&to, &disk::free_name(&from))?;
            }
            disk::rename(&from, &to)?;
        }
        // This removes the folder only if it is empty.
        let _ = fs::remove_dir(self.kept(stamp));
        Ok(())
    }

    /// Moves all set-aside data from etcd's folder to the archive. Returns the folders that did not fit there.
    pub fn archive_old_data(&self) -> anyhow::Result<Vec<PathBuf>> {
        let names = fs::read_dir(&self.data).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let stamps = names.filter_map(|name| Some(name.to_str()?.strip_prefix("muster-")?.to_owned()));
        let mut left: Vec<PathBuf> = Vec::new();
        for stamp in stamps.filter(|stamp| is_stamp(stamp)).collect::<Vec<String>>() {
            let (kept, aside) = (self.kept(&stamp), self.set_aside_by(&stamp));
            let whole = MemberFolder::at(aside.folder);
            // With its log inside, the folder is an ordinary copy of etcd's data, which `--snapshot` takes.
            if self.log.is_some() && aside.log.exists() && !whole.log.exists() {
                disk::make_folder(&whole.folder)?;
                disk::move_folder(&aside.log, &whole.log)?;
            }
            let room = Disk::of(&self.archive)?;
            if disk::is_on_same_disk(&kept, &self.archive)
                || room.free >= room.needed_to_save(disk::size_of(&kept), true)
            {
                disk::make_folder(&self.archive)?;
                disk::move_folder(&kept, &self.archived(&stamp))?;
            } else {
                left.push(kept);
            }
        }
        Ok(left)
    }

    /// The member in `folder`. A `--wal-dir` log is named beside that directory, as etcd replaces the directory itself.
    fn member_in(&self, folder: &Path, beside_log: &str) -> MemberFolder {
        let member = MemberFolder::at(folder.join("member"));
        MemberFolder { log: self.log.as_ref().map_or(member.log, |log| log.with_added_extension(beside_log)), ..member }
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

fn kept_name(stamp: &str) -> String {
    format!("muster-{stamp}")
}

/// Whether `text` is a run's stamp, such as 20260102T030405.678Z.
fn is_stamp(text: &str) -> bool {
    text.get(8..9) == Some("T")
        && text.ends_with('Z')
        && text.bytes().all(|c| c.is_ascii_digit() || b"T.Z".contains(&c))
}
