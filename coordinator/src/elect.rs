//! Leader election by a Kubernetes Lease. Expiry is judged on this replica's monotonic clock alone.
//!
//! The Lease only chooses who tries. What stops an old leader's writes is the token in the [`leader_key`].

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    runtime::watcher::{Config, Event},
};
use muster_common::{clock, retry::Retry, time::Time};
use muster_kube::{
    Error,
    lease::{NAME, Replica},
};
use muster_plan::Mode;
use tokio::{
    sync::watch,
    time::{sleep, sleep_until, timeout, timeout_at},
};

use crate::{
    kubernetes::{Kubernetes, Update},
    observe::{Leadership, Observer, Source},
};

mod leader_key;
pub mod lease;
mod rivalry;
#[cfg(test)]
mod tests;
pub mod token;

const RENEW_EVERY: Duration = Duration::from_secs(2);
const RENEW_DEADLINE: Duration = Duration::from_secs(4);
/// A standby that has seen no renewal for this long checks that its own watch is not to blame.
const OVERDUE: Duration = Duration::from_secs(3);
/// A replica that cannot reach etcd leads for at most `MOST_BLIND`, and waits `HEAD_START` before taking the Lease.
const MOST_BLIND: Duration = Duration::from_secs(15);
const HEAD_START: Duration = Duration::from_secs(2);

/// Who leads, as far as this replica knows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LeaseHolder {
    #[default]
    Nobody,
    Me,
    Other(Replica),
}

pub struct Elector {
    lease: lease::Handle,
    observer: Observer,
    mode: Mode,
    holder: watch::Sender<LeaseHolder>,
    retry: Retry,
    leader_key: leader_key::LeaderKey,
}

impl Elector {
    pub fn new(lease: lease::Handle, observer: Observer, mode: Mode, holder: watch::Sender<LeaseHolder>) -> Self {
        let retry = Retry::new("use the Lease", Duration::from_millis(100), Duration::from_secs(1));
        Self {
            leader_key: leader_key::LeaderKey::new(observer.clone(), lease.issuer()),
            lease,
            observer,
            mode,
            holder,
            retry,
        }
    }

    /// Never returns.
    pub async fn run(&mut self) {
        let (publish, mut events) = watch::channel(None);
        let (kubernetes, namespace) = (self.lease.kubernetes.clone(), self.lease.namespace.clone());
        let (rivalry, writes) =
            (rivalry::Rivalry::new(self.observer.clone(), namespace.clone()), self.mode != Mode::Observe);
        let rivalry = async {
            if writes {
                rivalry.run().await;
            }
        };
        tokio::join!(follow(&kubernetes, &namespace, &publish), rivalry, async {
            loop {
                let renewed = self.stand_by(&mut events).await;
                tracing::info!("leading");
                let why = self.lead(renewed, &mut events).await;
                tracing::warn!(why, "no longer leading");
                self.step_down();
            }
        });
    }

    /// Lets a standby take over at once. The caller has stopped work.
    pub async fn resign(&mut self) {
        self.step_down();
        if let Err(error) = self.lease.release().await {
            tracing::warn!(%error, "cannot release the Lease; it will expire");
        }
    }

    /// Returns once this replica holds the Lease, with the time at which it sent the winning write.
    async fn stand_by(&mut self, events: &mut watch::Receiver<Option<Lease>>) -> Time {
        let mut checked_at: Time = Time::ZERO;
        let mut must_read = true;
        loop {
            if must_read {
                if let Err(error) = self.lease.read().await {
                    self.show(self.lease.other_holder());
                    self.recover(&error).await;
                    continue;
                }
                (must_read, checked_at) = (false, clock::time());
            }
            self.show(self.lease.other_holder());
            if self.lease.other_holder().is_none() {
                if self.mode == Mode::Enforce {
                    let mut facts = self.observer.facts.subscribe();
                    let _ = timeout(HEAD_START, facts.wait_for(|facts| facts.etcd.writer().is_some())).await;
                }
                match self.renew().await {
                    Ok(asked) => return asked,
                    Err(error) if error.code() == Some(409) => {}
                    Err(error) => self.recover(&error).await,
                }
                must_read = true;
                continue;
            }
            self.retry.succeeded();
            let overdue = self.lease.seen_at().max(checked_at) + OVERDUE;
            tokio::select! {
                Ok(()) = events.changed() => {
                    self.lease.saw(events.borrow_and_update().clone());
                }
                () = sleep_until(clock::instant(self.lease.expires_at())) => {}
                () = sleep_until(clock::instant(overdue)) => {
                    checked_at = clock::time();
                    if !matches!(self.lease.read().await, Ok(false)) {
                        self.lease.kubernetes.rebuild("the Lease's watch is silent").await;
                    }
                }
            }
        }
    }

    /// Renews the Lease until the leadership ends, and returns why it ended.
    async fn lead(&mut self, mut renewed: Time, events: &mut watch::Receiver<Option<Lease>>) -> &'static str {
        let began = renewed;
        let mut heard_at = renewed;
        self.holder.send_replace(LeaseHolder::Me);
        self.leader_key.lead(Some(clock::time()));
        self.observer.note(|facts| facts.etcd.await_agents(clock::time()));
        loop {
            let until = renewed + RENEW_DEADLINE;
            self.observer.facts.send_if_modified(|facts| {
                let is_new = facts.leadership().is_none();
                facts
                    .leadership
                    .get_or_insert_with(|| Leadership { token: self.lease.issuer().token(), until })
                    .until = until;
                is_new
            });
            let next = async {
                let due = sleep_until(clock::instant(renewed + RENEW_EVERY));
                if self.mode == Mode::Observe {
                    due.await;
                } else {
                    self.leader_key.place().await;
                    tokio::select! { () = due => {}, () = self.leader_key.needed() => {} }
                }
                if events.borrow_and_update().has_changed() {
                    heard_at = clock::time();
                } else if clock::time() > heard_at + OVERDUE {
                    heard_at = clock::time();
                    self.lease.kubernetes.rebuild("the Lease's watch is silent").await;
                }
                self.keep().await
            };
            renewed = match timeout_at(clock::instant(until), next).await {
                Ok(Some(asked)) if asked < until => asked,
                Ok(None) => return "another replica has the Lease",
                _ => {
                    self.lease.kubernetes.rebuild("a renewal was missed").await;
                    return "the Lease was not renewed in time";
                }
            };
            let blind_for = self.observer.facts.borrow().age(Source::Etcd).min(renewed - began);
            if self.mode == Mode::Enforce && blind_for > MOST_BLIND {
                self.resign().await;
                return "this replica cannot reach etcd's quorum";
            }
        }
    }

    /// Renews the Lease, unless it has passed to another replica.
    async fn keep(&mut self) -> Option<Time> {
        loop {
            match self.renew().await {
                Ok(asked) => return Some(asked),
                // A renewal that seemed to fail may have landed.
                Err(error) if error.is_race() && self.lease.read().await.is_ok_and(|changed| changed) => {
                    if self.lease.other_holder().is_some() {
                        return None;
                    }
                }
                Err(error) => self.recover(&error).await,
            }
        }
    }

    async fn renew(&mut self) -> Result<Time, Error> {
        self.leader_key.prepare();
        let asked = clock::time();
        self.lease.hold().await?;
        self.retry.succeeded();
        Ok(asked)
    }

    async fn recover(&mut self, error: &Error) {
        if error.blames_connection() {
            self.lease.kubernetes.rebuild("a Lease call failed").await;
        }
        sleep(self.retry.failed(error).pause()).await;
    }

    fn step_down(&mut self) {
        self.leader_key.lead(None);
        self.observer.facts.send_modify(|facts| facts.leadership = None);
        self.show(None);
    }

    fn show(&self, holder: Option<Replica>) {
        let holder = holder.map_or(LeaseHolder::Nobody, LeaseHolder::Other);
        self.holder.send_if_modified(|shown| {
            if let (LeaseHolder::Other(leader), true) = (&holder, *shown != holder) {
                tracing::info!(leader = leader.identity, "standing by");
            }
            std::mem::replace(shown, holder.clone()) != holder
        });
    }
}

async fn follow(kubernetes: &Kubernetes, namespace: &str, publish: &watch::Sender<Option<Lease>>) {
    let config = Config::default().fields(&format!("metadata.name={}", NAME));
    let take = |update: Update<Lease>| {
        if let Update::Event(Event::Apply(lease) | Event::InitApply(lease)) = update {
            publish.send_replace(Some(lease));
        }
    };
    kubernetes.follow("the Lease", |client| Api::namespaced(client, namespace), config, take).await;
}
