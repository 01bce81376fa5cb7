//! The versions of objects: when each was written, and by which field manager.

use std::collections::{BTreeMap, BTreeSet};

use muster_backup::{Result, Write};
use serde::{Deserialize, Serialize};

use crate::{
    key::Key,
    stored::{self, Metadata},
};

/// The API keeps a manager's time in whole seconds. Within this long, a second write can leave that time as it was.
const SAME_SECOND_MS: u64 = 1500;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub key: String,
    pub revision: i64,
    /// In Unix milliseconds. `None` if it was written before the recording began.
    pub time: Option<u64>,
    pub change: Change,
    /// Empty if the object does not show who wrote it. No deletion does.
    pub manager: String,
    /// Empty if the value cannot be read.
    pub uid: String,
    pub is_encrypted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Created,
    Updated,
    Terminating,
    Deleted,
    Undeleted,
}

/// The latest versions in each folder. Which folder is meant may be known only once the whole backup has been read.
pub(crate) struct Versions {
    most: usize,
    by_folder: BTreeMap<String, Latest>,
}

#[derive(Default)]
struct Latest {
    /// By the stretch's number, the revision and the key.
    versions: BTreeMap<(usize, i64, String), (Version, Metadata)>,
    dropped: u64,
}

impl Versions {
    pub fn new(most: usize) -> Self {
        Self { most, by_folder: BTreeMap::new() }
    }

    pub fn take(&mut self, stretch: usize, key: Key, write: &Write) -> Result<()> {
        let stored = write.decode()?;
        let metadata = stored::metadata(&stored.value).unwrap_or_default();
        let change = match stored.version {
            _ if write.is_deletion => Change::Deleted,
            _ if metadata.is_terminating() => Change::Terminating,
            1 => Change::Created,
            _ => Change::Updated,
        };
        let (revision, is_encrypted) = (write.revision, !stored::encryption(&stored.value).is_empty());
        let (manager, uid) = (String::new(), metadata.uid.clone());
        let version = Version { key: key.in_etcd(), revision, time: write.time, change, manager, uid, is_encrypted };
        let latest = self.by_folder.entry(key.folder.to_owned()).or_default();
        latest.versions.insert((stretch, revision, version.key.clone()), (version, metadata));
        if latest.versions.len() > self.most {
            latest.versions.pop_first();
            latest.dropped += 1;
        }
        Ok(())
    }

    /// The latest versions, oldest first, and how many earlier ones are left out.
    pub fn finish(mut self, folder: Option<&str>) -> (Vec<Version>, u64) {
        self.by_folder.retain(|own, _| folder.is_none_or(|folder| folder == own));
        let dropped: u64 = self.by_folder.values().map(|latest| latest.dropped).sum();
        let all = BTreeMap::from_iter(self.by_folder.into_values().flat_map(|latest| latest.versions));
        let (mut versions, mut listed): (Vec<Version>, BTreeSet<(i64, String)>) = Default::default();
        let mut before: BTreeMap<String, (Option<u64>, Metadata)> = BTreeMap::new();
        for ((_, revision, key), (mut version, metadata)) in all {
            // A later base has the versions that the log before it had too.
            if !listed.insert((revision, key.clone())) && version.time.is_none() {
                continue;
            }
            if version.change != Change::Deleted {
                describe(&mut version, &metadata, before.get(&key));
                before.insert(key, (version.time, metadata));
            }
            versions.push(version);
        }
        let surplus = versions.len().saturating_sub(self.most);
        (versions.split_off(surplus), dropped + surplus as u64)
    }
}

/// Works out who wrote a version, from how its field managers differ from those of the version before.
fn describe(version: &mut Version, now: &Metadata, before: Option<&(Option<u64>, Metadata)>) {
    let managers = now.managed_fields.iter();
    let Some((time_before, before)) = before.filter(|(_, before)| before.uid == now.uid && !now.uid.is_empty()) else {
        // Deleting an object changes no managed field, so its last manager must not be blamed.
        version.manager = stored::latest_managers(managers.filter(|_| !now.is_terminating()));
        return;
    };
    if version.change == Change::Created {
        version.change = Change::Undeleted;
        return;
    }
    version.manager = stored::latest_managers(managers.clone().filter(|it| !before.managed_fields.contains(it)));
    let follows_at_once =
        version.time.zip(*time_before).is_some_and(|(now, then)| now < then.saturating_add(SAME_SECOND_MS));
    if version.manager.is_empty() && follows_at_once && !now.is_terminating() {
        version.manager = stored::latest_managers(managers);
    }
}
