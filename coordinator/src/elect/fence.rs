//! The token in etcd that every write of a leader's is conditional on.
//!
//! It is placed by compare-and-swap on a revision read before the Lease was written. A replica that was paused
//! in between therefore cannot displace its successor.

use muster_common::retry::Retry;
use muster_etcd::Condition;
use muster_plan::store::{LEADER_KEY, Revision, Writes};

use crate::observe::{Facts, Observer};

pub struct Fence {
    observer: Observer,
    /// The leader key's revision from before the last write of the Lease, until it has been used with success.
    basis: Option<Revision>,
    retry: Retry,
}

pub fn token() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl Fence {
    pub fn new(observer: Observer) -> Self {
        Self { observer, basis: None, retry: Retry::unpaced("write the leader key") }
    }

    /// Call before each write of the Lease.
    pub fn prepare(&mut self) {
        self.basis = basis(&self.observer.facts.borrow());
    }

    /// Call after that write has succeeded. Does nothing if the fence was already in place.
    pub async fn place(&mut self) {
        let Some((revision, client)) = self.basis.zip(self.observer.writer()) else { return };
        // A new token each time, so that no write from an earlier leadership can pass for one of this.
        let token = token();
        self.observer
            .note(|facts| facts.leadership.iter_mut().for_each(|leadership| leadership.token.clone_from(&token)));
        let writes = Writes::from([(LEADER_KEY.to_owned(), Some(token))]);
        match client.write(vec![Condition::Unchanged { key: LEADER_KEY.to_owned(), revision }], &writes).await {
            Ok(Some(written)) => {
                self.observer.facts.send_modify(|facts| facts.wrote(writes, written));
                self.basis = None;
                self.retry.succeeded();
            }
            Ok(None) => self.observer.probe_now(),
            Err(error) => _ = self.retry.failed(error),
        }
    }

    /// Returns when the fence is not in place, and a new try could succeed.
    pub async fn needed(&self) {
        let mut facts = self.observer.facts.subscribe();
        let _ = facts.wait_for(|facts| basis(facts).is_some_and(|revision| Some(revision) != self.basis)).await;
    }
}

fn basis(facts: &Facts) -> Option<Revision> {
    let is_due = !facts.is_fenced() && facts.etcd.writer().is_some();
    is_due.then(|| facts.etcd.keys().revision_of(LEADER_KEY))
}
