//! The token in etcd that every write of a leader's is conditional on.
//!
//! It is placed by compare-and-swap on a revision read before the Lease was written. A replica that was paused
//! in between therefore cannot displace its successor.

use muster_common::{names::Namespace, retry::Retry, time::Time};
use muster_etcd::Condition;
use muster_plan::store::{LEADER_KEY, Revision, Writes};

use super::token;
use crate::observe::{Facts, Observer};

pub struct LeaderKey {
    observer: Observer,
    issuer: token::Issuer,
    /// When this replica last took the Lease. `None` while it is a standby.
    leading_since: Option<Time>,
    /// The leader key's revision as read before the last Lease write. Cleared once the token has been placed.
    basis: Option<Revision>,
    retry: Retry,
}

impl LeaderKey {
    pub fn new(observer: Observer, issuer: token::Issuer) -> Self {
        Self { observer, issuer, leading_since: None, basis: None, retry: Retry::unpaced("write the leader key") }
    }

    /// Call with the time at which the Lease was won, and with `None` once it is lost.
    pub fn lead(&mut self, since: Option<Time>) {
        self.leading_since = since;
        since.iter().for_each(|&since| self.observer.prober.probe(since));
    }

    /// Call before each write of the Lease.
    pub fn prepare(&mut self) {
        self.basis = self.basis_in(&self.observer.facts.borrow());
    }

    /// Places the token. Call after a successful Lease write. Does nothing if the token was already in place.
    pub async fn place(&mut self) {
        let Some((revision, client)) = self.basis.zip(self.observer.writer()) else { return };
        // Use a new token each time, so that a late write from an earlier leadership fails its condition.
        let token = self.issuer.token();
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

    /// Returns when the token is not in place, and a new try could succeed.
    pub async fn needed(&self) {
        let mut facts = self.observer.facts.subscribe();
        let _ = facts.wait_for(|facts| self.basis_in(facts).is_some_and(|revision| Some(revision) != self.basis)).await;
    }

    fn basis_in(&self, facts: &Facts) -> Option<Revision> {
        // Check that this is the API's own etcd. Every other write needs the token, so this guards them all.
        let is_the_apis_own = facts.etcd.writer_is_checked_since(self.leading_since?);
        let has_gone =
            |owner: &Namespace| facts.rival.as_ref().is_some_and(|rival| rival.namespace == *owner && !rival.leads);
        let is_free = token::other_owner(facts, &self.issuer.namespace).is_none_or(|owner| has_gone(&owner));
        (is_the_apis_own && is_free && !facts.holds_token()).then(|| facts.etcd.keys().revision_of(LEADER_KEY))
    }
}
