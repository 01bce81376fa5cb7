//! What was deleted, with each object folded into the Namespace, the definition or the owner that took it along.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
};

use muster_backup::{Result, Write};
use serde::{Deserialize, Serialize};

use crate::{
    key::Key,
    stored::{self, Metadata},
    types,
};

/// Controllers delete these all day, of their own accord.
const ROUTINE_IF_CONTROLLED: [&str; 6] =
    [types::API_SERVICES, types::PODS, types::JOBS, "replicasets", "controllerrevisions", "endpointslices"];
/// These come and go with other objects, and name no owner.
const ALWAYS_ROUTINE: [&str; 4] = [types::ENDPOINTS, "ipaddresses", "certificatesigningrequests", "volumeattachments"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deletion {
    pub key: String,
    /// When the deletion began.
    pub revision: i64,
    pub time: u64,
    pub fate: Fate,
    /// How many other objects went with it, less those that a controller makes again.
    pub took_along: u64,
    /// The key of the object that took this one along.
    pub went_with: Option<String>,
}

/// What has become of a deleted object, by the end of the backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    Terminating,
    Gone,
    Undeleted,
    /// Another object has had its name since.
    Replaced,
}

/// There can be millions of keys, so they and the UIDs are held as hashes. A B-tree, unlike a hash table, never needs
/// twice its memory in order to grow.
#[derive(Default)]
pub(crate) struct Deletions {
    hasher: RandomState,
    /// In the order in which they began.
    all: Vec<Entry>,
    living: BTreeMap<u64, Ties>,
    /// The place in `all` of each key's last deletion, until the key is written again.
    last: BTreeMap<u64, usize>,
    /// The same for keys that this stretch's log deleted without ever writing. The base has their ties.
    unknown: BTreeMap<u64, usize>,
}

/// Zero stands for none.
#[derive(Clone, Copy, Default)]
struct Ties {
    uid: u64,
    /// The lowest bit says whether this owner is its controller.
    owner: u64,
}

pub(crate) struct Entry {
    key: Box<str>,
    pub revision: i64,
    pub time: u64,
    pub fate: Fate,
    ties: Ties,
    /// The UID that the key had next, and how many deletions had begun by then.
    next: Option<(u64, u32)>,
    /// The place of the deletion that took this object along, or else its own.
    root: u32,
    took_along: u32,
}

impl Deletions {
    /// Call for each write in a log, in order.
    pub fn take(&mut self, key: Key, write: &Write) -> Result<()> {
        let hash = self.hasher.hash_one(write.key);
        let last = self.last.get(&hash).copied();
        let under_way = last.filter(|&at| self.all[at].fate == Fate::Terminating);
        if write.is_deletion {
            let at = under_way.unwrap_or_else(|| {
                let ties = self.living.remove(&hash);
                self.unknown.extend(ties.is_none().then_some((hash, self.all.len())));
                self.begin((hash, key), write, ties.unwrap_or_default())
            });
            self.all[at].fate = Fate::Gone;
            return Ok(());
        }
        let (metadata, ties) = self.read(key, write)?;
        if !metadata.is_terminating() {
            if let Some(at) = last {
                self.all[at].next = Some((ties.uid, self.all.len() as u32));
                self.last.remove(&hash);
            }
            self.living.insert(hash, ties);
        } else if under_way.is_none() {
            self.living.remove(&hash);
            self.begin((hash, key), write, ties);
        }
        Ok(())
    }

    pub fn needs_base(&self) -> bool {
        !self.unknown.is_empty()
    }

    /// Call for each row of a base, after its log.
    pub fn take_from_base(&mut self, key: Key, write: &Write) -> Result<()> {
        if let Some(&at) = self.unknown.get(&self.hasher.hash_one(write.key)).filter(|_| !write.is_deletion) {
            self.all[at].ties = self.read(key, write)?.1;
        }
        Ok(())
    }

    pub fn end_stretch(&mut self) {
        self.unknown.clear();
        self.living.clear();
    }

    fn read(&self, key: Key, write: &Write) -> Result<(Metadata, Ties)> {
        let value = write.decode()?.value;
        let metadata = stored::metadata(&value).unwrap_or_default();
        let ties = self.ties(&metadata);
        // kube-apiserver makes an APIService for each group of custom resources, and deletes it after the last of them.
        // It names no owner, but kube-apiserver is its controller all the same.
        let is_automatic = key.folder == types::API_SERVICES && stored::is_automanaged(&value);
        Ok((metadata, Ties { owner: ties.owner | u64::from(is_automatic), ..ties }))
    }

    fn ties(&self, metadata: &Metadata) -> Ties {
        let hash = |uid: &String| if uid.is_empty() { 0 } else { self.hasher.hash_one(uid) & !1 };
        let owner = metadata.owner_references.iter().max_by_key(|owner| owner.controller);
        Ties { uid: hash(&metadata.uid), owner: owner.map_or(0, |it| hash(&it.uid) | u64::from(it.controller)) }
    }

    fn begin(&mut self, (hash, key): (u64, Key), write: &Write, ties: Ties) -> usize {
        let own = self.all.len();
        let containers = key.containers().filter_map(|it| self.last.get(&self.hasher.hash_one(it.as_bytes())).copied());
        let root = containers.filter(|&at| self.all[at].fate == Fate::Terminating).min().unwrap_or(own) as u32;
        let (key, revision, time) = (key.in_etcd().into(), write.revision, write.time.unwrap_or(0));
        self.all.push(Entry { key, revision, time, fate: Fate::Terminating, ties, next: None, root, took_along: 0 });
        self.last.insert(hash, own);
        own
    }

    /// Folds each dependent into its owner. That waits until now, as an owner's UID may have come from a base.
    pub fn finish(self) -> Vec<Entry> {
        let (mut all, mut by_uid) = (self.all, HashMap::<u64, u32>::new());
        drop((self.living, self.last));
        for own in 0..all.len() {
            let Entry { ties, next, root, .. } = all[own];
            let was_absent = |owner: &u32| all[*owner as usize].next.is_none_or(|(_, since)| since > own as u32);
            let owner = by_uid.get(&(ties.owner & !1)).copied().filter(was_absent);
            let root = all[owner.filter(|_| root == own as u32).unwrap_or(root) as usize].root;
            all[own].root = root;
            if root != own as u32 && !all[own].is_remade() {
                all[root as usize].took_along += 1;
            }
            if let Some((uid, _)) = next {
                all[own].fate = if uid == ties.uid && uid != 0 { Fate::Undeleted } else { Fate::Replaced };
            }
            by_uid.extend((ties.uid != 0).then_some((ties.uid, own as u32)));
        }
        all
    }
}

impl Entry {
    pub fn key(&self) -> Key<'_> {
        Key::of(&self.key)
    }

    /// The deletion that took this object along, or else its own.
    pub fn root<'a>(&self, all: &'a [Self]) -> &'a Self {
        &all[self.root as usize]
    }

    pub fn has_controller(&self) -> bool {
        self.ties.owner & 1 == 1
    }

    pub fn is_routine(&self) -> bool {
        let folder = self.key().folder;
        ALWAYS_ROUTINE.contains(&folder) || (self.has_controller() && ROUTINE_IF_CONTROLLED.contains(&folder))
    }

    fn is_remade(&self) -> bool {
        let folder = self.key().folder;
        folder == types::ENDPOINTS || types::is_remade(folder, self.has_controller())
    }

    pub fn to_deletion(&self, all: &[Self]) -> Deletion {
        let (&Self { revision, time, fate, took_along, .. }, root) = (self, self.root(all));
        let went_with = (root.key != self.key).then(|| root.key.to_string());
        Deletion { key: self.key.to_string(), revision, time, fate, took_along: took_along.into(), went_with }
    }
}
