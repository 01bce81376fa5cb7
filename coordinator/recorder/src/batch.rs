//! Turns a watch's events into the records of the next frame, and notices when they do not follow on from the log.

use aws_lc_rs::digest::{Context, SHA256};
use muster_backup::{
    KeyValue,
    log::{Change, Header, Lease, Record},
};
use muster_etcd::Event;

/// A clock that is corrected by less than this is waited out. Times in a timeline never go back.
const MOST_CLOCK_STEP_MS: u64 = 5000;

/// Why a timeline cannot go on. Each is worded to follow "because".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Gap {
    #[error("etcd has compacted changes that had not been recorded")]
    Compacted,
    #[error("revision {0} never came")]
    Missing(i64),
    #[error("revision {0} is no longer what was recorded, as after a restore")]
    Rewritten(i64),
    #[error("this machine's clock has been set back")]
    ClockWentBack,
}

/// etcd's revision, and when it gave that.
#[derive(Clone, Copy, Debug)]
pub struct Check {
    pub revision: i64,
    pub time: u64,
}

pub struct Batch {
    pub records: Vec<u8>,
    /// The last revision that is complete, and the hash of its changes.
    pub revision: i64,
    pub digest: u64,
    /// The time of the last check that the log has caught up with.
    pub time: u64,
    /// A check that it has yet to catch up with.
    pub awaited: Option<Check>,
    unfinished: Option<Transaction>,
    last_stamp: u64,
}

struct Transaction {
    revision: i64,
    changes: u64,
    hasher: Context,
}

impl Batch {
    /// The watch must start at `head.revision` itself. etcd then sends that again, and it is compared with the log.
    /// Starting there also avoids etcd's fault of losing a deletion at the very revision that it has compacted to.
    pub fn after(head: &Header) -> Self {
        let Header { revision, digest, time, .. } = *head;
        Self { records: Vec::new(), revision, digest, time, awaited: None, unfinished: None, last_stamp: time }
    }

    pub fn take(&mut self, event: Event, key_value: &KeyValue, now: u64) -> Result<(), Gap> {
        let revision = key_value.mod_revision;
        if self.unfinished.as_ref().is_some_and(|unfinished| unfinished.revision != revision) {
            self.end_transaction()?;
        }
        // Every revision changes some key, so a watch on all keys skips none.
        if ![self.revision, self.revision.saturating_add(1)].contains(&revision) {
            return Err(Gap::Missing(self.revision.saturating_add(1)));
        }
        let new = || Transaction { revision, changes: 0, hasher: Context::new(&SHA256) };
        let transaction = self.unfinished.get_or_insert_with(new);
        transaction.hasher.update(&event.key_value);
        transaction.changes += 1;
        if revision > self.revision {
            // A change that an earlier check had counted was made by then, however long it has taken to arrive.
            let made_by = self.awaited.filter(|check| revision <= check.revision).map_or(now, |check| check.time);
            self.last_stamp = self.last_stamp.max(made_by);
            let (Event { is_deletion, key_value }, index) = (event, transaction.changes - 1);
            let change = Change { revision, index, time: self.last_stamp, is_deletion, key_value };
            Record { change: Some(change), lease: None }.append_to(&mut self.records);
        }
        Ok(())
    }

    /// Call after each message that is not a fragment.
    pub fn end_transaction(&mut self) -> Result<(), Gap> {
        let Some(Transaction { revision, hasher, .. }) = self.unfinished.take() else { return Ok(()) };
        let digest = hasher.finish().as_ref().first_chunk().copied().map_or(0, u64::from_le_bytes);
        if revision == self.revision && ![0, digest].contains(&self.digest) {
            return Err(Gap::Rewritten(revision));
        }
        (self.revision, self.digest) = (revision, digest);
        self.catch_up();
        Ok(())
    }

    pub fn is_between_transactions(&self) -> bool {
        self.unfinished.is_none()
    }

    pub fn take_lease(&mut self, lease: Lease) {
        Record { change: None, lease: Some(lease) }.append_to(&mut self.records);
    }

    /// While one check is awaited, later ones are ignored. A log that is behind could otherwise never catch one.
    pub fn take_check(&mut self, check: Check) -> Result<(), Gap> {
        if check.time.saturating_add(MOST_CLOCK_STEP_MS) < self.time {
            return Err(Gap::ClockWentBack);
        }
        self.awaited.get_or_insert(check);
        self.catch_up();
        Ok(())
    }

    fn catch_up(&mut self) {
        if let Some(check) = self.awaited.take_if(|check| check.revision <= self.revision) {
            self.time = self.time.max(check.time);
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn put(batch: &mut Batch, revision: i64, value: &str, now: u64) -> Result<(), Gap> {
        let key_value = KeyValue { mod_revision: revision, value: value.into(), ..KeyValue::default() };
        batch.take(Event { is_deletion: false, key_value: key_value.encode_to_vec() }, &key_value, now)
    }

    fn stamps(batch: &Batch) -> Vec<(i64, u64, u64)> {
        let changes = Record::all_in(&batch.records).filter_map(|record| record.unwrap().change);
        changes.map(|change| (change.revision, change.index, change.time)).collect()
    }

    #[test]
    fn a_transaction_counts_only_once_it_is_whole_and_late_changes_get_the_time_of_their_check() {
        let mut batch = Batch::after(&Header { revision: 5, time: 100, ..Header::default() });
        batch.take_check(Check { revision: 6, time: 200 }).unwrap();
        for (revision, now) in [(5, 300), (6, 301), (6, 302)] {
            put(&mut batch, revision, "a", now).unwrap();
        }
        assert_eq!((batch.revision, batch.time), (5, 100));
        put(&mut batch, 7, "a", 303).unwrap();
        assert_eq!((batch.revision, batch.time), (6, 200));
        assert_eq!(stamps(&batch), [(6, 0, 200), (6, 1, 200), (7, 0, 303)]);
    }

    #[test]
    fn a_missing_revision_another_history_and_a_clock_set_back_are_gaps() {
        let mut first = Batch::after(&Header { revision: 5, ..Header::default() });
        put(&mut first, 6, "a", 0).and_then(|()| first.end_transaction()).unwrap();
        let resumed = || Batch::after(&Header { revision: 6, digest: first.digest, time: 9000, ..Header::default() });
        let replay = |revision, value| {
            let mut batch = resumed();
            put(&mut batch, revision, value, 0).and_then(|()| batch.end_transaction())
        };
        assert_eq!([replay(6, "a"), replay(7, "b")], [Ok(()), Ok(())]);
        assert_eq!([replay(6, "b"), replay(8, "a")], [Err(Gap::Rewritten(6)), Err(Gap::Missing(7))]);
        let check_at = |time| resumed().take_check(Check { revision: 6, time });
        assert_eq!([check_at(8000), check_at(1000)], [Ok(()), Err(Gap::ClockWentBack)]);
    }
}
