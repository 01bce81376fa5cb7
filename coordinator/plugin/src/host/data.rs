//! etcd's data folder. Whatever is set aside stays inside it, since it is often a disk of its own.

use std::{
    fs::{self, File, TryLockError},
    path::PathBuf,
};

use anyhow::{Context, bail};
use bytesize::ByteSize;
use muster_backup::room::{Disk, FOR_ETCD};

use crate::{
    disk,
    failure::{Exit, Failure, Result},
};

pub struct Data {
    pub folder: PathBuf,
    /// Names this run.
    pub stamp: String,
}

impl Data {
    pub fn member(&self) -> PathBuf {
        self.folder.join("member")
    }

    pub fn database(&self) -> PathBuf {
        self.member().join("snap/db")
    }

    /// Where this run keeps what it replaces.
    pub fn kept(&self) -> PathBuf {
        self.folder.join(format!("muster-{}", self.stamp))
    }

    /// Holds only copies, so it is the one thing here that is ever deleted.
    pub fn scratch(&self) -> PathBuf {
        self.folder.join("muster-scratch")
    }

    pub fn clear_scratch(&self) -> anyhow::Result<()> {
        let scratch = self.scratch();
        if scratch.exists() { fs::remove_dir_all(&scratch) } else { Ok(()) }
            .with_context(|| format!("cannot clear {}", scratch.display()))
    }

    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let (free, needed) = (Disk::of(&self.folder)?.free, bytes.saturating_add(FOR_ETCD));
        if free >= needed {
            return Ok(());
        }
        let (folder, free, needed) = (self.folder.display(), ByteSize(free), ByteSize(needed));
        Err(Failure::new(Exit::Refused, format!("{folder} has {free} free, and {needed} is needed; make room there")))
    }

    /// etcd locks its database for as long as it runs, wherever and under whatever name that is.
    pub fn check_is_idle(&self) -> anyhow::Result<()> {
        if File::open(self.database()).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock))) {
            bail!("something still has {} open; stop that etcd", self.database().display());
        }
        Ok(())
    }

    pub fn set_aside(&self) -> anyhow::Result<()> {
        disk::make_folder(&self.kept())?;
        if !self.member().exists() {
            return Ok(());
        }
        self.check_is_idle()?;
        // An etcd that was started between two runs has made another.
        let name =
            |count: u32| self.kept().join(if count == 1 { "member".to_owned() } else { format!("member-{count}") });
        let free = (1..u32::MAX).map(name).find(|path| !path.exists()).context("no name is free")?;
        disk::rename(&self.member(), &free)
    }
}
