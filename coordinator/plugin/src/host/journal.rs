//! What a run leaves for the next, in case it is killed. The rest is read off the host each time.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Context;
use muster_common::{files, names::MemberId};
use serde::{Deserialize, Serialize};

use crate::{
    disk,
    failure::{Exit, Failure, Result},
};

/// A stored format: a field may be added only if it is optional.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub stamp: String,
    /// The other hosts' client URLs. This host's member, which listed them, may have been stopped since.
    pub others: BTreeSet<String>,
    /// What that member last said of itself.
    pub revision: Option<i64>,
    pub is_empty: bool,
    /// `recover` has made the data that is to take its place.
    pub is_restored: bool,
    /// `rejoin` has had this learner added, and its data folder is the learner's.
    pub learner: Option<MemberId>,
}

pub struct Journal {
    folder: PathBuf,
    _lock: File,
    pub work: Work,
    pub was_interrupted: bool,
}

impl Journal {
    /// It writes nothing, as a dry run must not. So the lock is on the folder above, which is always there.
    pub fn open(folder: &Path) -> Result<Self> {
        let above = folder.parent().unwrap_or(folder);
        let lock = File::open(above).with_context(|| format!("cannot open {}", above.display()))?;
        lock.try_lock()
            .map_err(|_| Failure::new(Exit::Refused, "another recover or rejoin is running on this host"))?;
        let path = folder.join("journal.json");
        let read = || anyhow::Ok(serde_json::from_str::<Work>(&files::read(&path)?)?);
        let earlier = path.exists().then(read).transpose();
        let earlier =
            earlier.with_context(|| format!("cannot read {}; move it away to start afresh", path.display()))?;
        let fresh = || Work {
            stamp: humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], ""),
            others: BTreeSet::new(),
            revision: None,
            is_empty: false,
            is_restored: false,
            learner: None,
        };
        Ok(Self {
            folder: folder.to_owned(),
            _lock: lock,
            was_interrupted: earlier.is_some(),
            work: earlier.unwrap_or_else(fresh),
        })
    }

    pub fn save(&self) -> anyhow::Result<()> {
        disk::make_folder(&self.folder)?;
        disk::write(&self.folder.join("journal.json"), &serde_json::to_string_pretty(&self.work)?)
    }

    pub fn close(&self) -> anyhow::Result<()> {
        let path = self.folder.join("journal.json");
        if path.exists() { fs::remove_file(&path) } else { Ok(()) }
            .with_context(|| format!("cannot delete {}", path.display()))
    }
}
