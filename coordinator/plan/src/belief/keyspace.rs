//! This replica's copy of muster's keys: the newest read, with its own later writes laid over it.

use muster_common::{
    lineage::{self, Lineage},
    names::Program,
    time::Time,
};
use strum::IntoEnumIterator;

use super::reading::{Entry, Keys};
use crate::model::{
    Store,
    store::{CLUSTER_KEY, List, PREFIX, RECORDS_PREFIX, Revision, SPLIT_BRAIN_KEY, Unreadable, Writes},
};

#[derive(Clone, Debug, Default)]
pub(super) struct Keyspace {
    keys: Keys,
    /// When `keys` reached its revision.
    known_at: Time,
    /// The revision of the last read, before this replica's later writes were laid over it.
    read_revision: Revision,
    /// `keys`, decoded.
    store: Option<Store>,
}

impl Keyspace {
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    pub fn is_newer_than(&self, read: &Keys) -> bool {
        self.keys.revision > read.revision
    }

    /// Whether a linearizable read, begun at `started`, lacks writes that were known to be in etcd by then.
    pub fn was_undone_in(&self, read: &Keys, started: Time) -> bool {
        if self.is_newer_than(read) {
            // A read that began before we knew the newer revision is only slow, and shows no restore.
            return started >= self.known_at;
        }
        // `--bump-revision` hides a restore from etcd's overall revision, but not from the revision of a key.
        let (read, known) = (read.revision_of(CLUSTER_KEY), self.keys.revision_of(CLUSTER_KEY));
        let record_exists = read > 0;
        record_exists && read < known
    }

    pub fn take_read(&mut self, keys: Keys, program: &Program, now: Time) {
        self.read_revision = keys.revision;
        self.set(keys, program, now);
        self.store.iter_mut().for_each(|store| _ = store.unreadable.remove(PREFIX));
    }

    /// Notes that the keys could not be read. The last copy stays for status, and the next good read clears the error.
    pub fn take_refusal(&mut self, problem: Unreadable) {
        self.store.get_or_insert_default().unreadable.insert(PREFIX.to_owned(), problem);
    }

    pub fn take_write(&mut self, writes: Writes, revision: Revision, program: &Program, now: Time) {
        // Writes of different keys can be acknowledged in either order, so skip a write only if a read has covered it.
        if revision <= self.read_revision {
            return;
        }
        let mut entries = self.keys.entries.clone();
        for (key, value) in writes {
            match value {
                Some(value) => entries.insert(key, Entry { value: value.into_bytes(), revision }),
                None => entries.remove(&key),
            };
        }
        self.set(Keys { revision: revision.max(self.keys.revision), entries }, program, now);
    }

    fn set(&mut self, keys: Keys, program: &Program, now: Time) {
        if self.store.is_none() || keys.entries != self.keys.entries {
            let mut store = decode(&keys, program);
            store.ages = self.store.take().unwrap_or_default().ages.updated(&store.records, now);
            self.store = Some(store);
        }
        if keys.revision != self.keys.revision {
            self.known_at = now;
        }
        self.keys = keys;
    }
}

fn decode(keys: &Keys, program: &Program) -> Store {
    let lineage = keys.entries.get(lineage::KEY).and_then(|entry| Lineage::parse(&entry.value));
    let split_brain =
        keys.entries.get(SPLIT_BRAIN_KEY).and_then(|entry| str::from_utf8(&entry.value).ok()?.parse().ok());
    let mut store = Store { lineage, split_brain, ..Store::default() };
    for (key, entry) in keys.entries.iter().filter(|(key, _)| key.starts_with(RECORDS_PREFIX)) {
        store.read_record(key, &entry.value, entry.revision);
    }
    for list in List::iter() {
        let entry = keys.entries.get(&list.key(program));
        store
            .lists
            .extend(entry.map(|entry| (list, (String::from_utf8_lossy(&entry.value).into_owned(), entry.revision))));
    }
    store
}
