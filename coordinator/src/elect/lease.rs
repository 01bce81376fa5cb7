//! The Lease object: reading it, and changing it by compare-and-swap.

use std::time::Duration;

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::{Api, ResourceExt, api::PostParams};
use muster_common::{clock, time::Time};
use muster_kube::{
    Error, call,
    lease::{DURATION, NAME, Replica, begin_enforce_period_if_due, note_had_three_voters},
};
use muster_plan::Mode;

use crate::{kubernetes::Kubernetes, observe::Observer};

/// The deadline for a Lease call. It is short enough to leave time for a second try on a new connection.
const DEADLINE: Duration = Duration::from_millis(1500);

pub struct Handle {
    pub(super) kubernetes: Kubernetes,
    pub(super) namespace: String,
    observer: Observer,
    me: Replica,
    last: Option<Lease>,
    seen_at: Time,
    /// The last write that would make this replica the holder, for as long as it is not known whether it has landed.
    unanswered: Option<Lease>,
}

impl Handle {
    pub fn new(kubernetes: Kubernetes, observer: Observer, namespace: String, me: Replica) -> Self {
        Self { kubernetes, observer, namespace, me, last: None, seen_at: Time::ZERO, unanswered: None }
    }

    pub(super) fn issuer(&self) -> super::token::Issuer {
        super::token::Issuer { url: self.me.url.clone(), namespace: self.namespace.clone() }
    }

    /// Remembers the Lease as just seen. Returns whether it differs from the last one seen.
    pub(super) fn saw(&mut self, lease: Option<Lease>) -> bool {
        let is_news = lease != self.last;
        if is_news {
            self.observer.saw_lease(lease.as_ref());
            (self.last, self.seen_at, self.unanswered) = (lease, clock::time(), None);
        }
        is_news
    }

    pub(super) fn seen_at(&self) -> Time {
        self.seen_at
    }

    pub(super) fn expires_at(&self) -> Time {
        let stated = self.last.as_ref().and_then(|lease| lease.spec.as_ref()?.lease_duration_seconds?.try_into().ok());
        self.seen_at + stated.map_or(DURATION, Duration::from_secs)
    }

    /// The Lease's holder, if that is another replica and the Lease has not expired.
    pub(super) fn other_holder(&self) -> Option<Replica> {
        Replica::holding(self.last.as_ref()?).filter(|holder| !holder.is(&self.me) && clock::time() < self.expires_at())
    }

    /// Fetches the Lease. Returns whether it has changed since it was last seen.
    pub(super) async fn read(&mut self) -> Result<bool, Error> {
        let lease = call("get_lease", DEADLINE, self.api().get_opt(NAME)).await?;
        Ok(self.saw(lease))
    }

    /// Takes or renews the Lease, provided that it has not changed since it was last seen.
    pub(super) async fn hold(&mut self) -> Result<(), Error> {
        let mut lease = self.last.clone().unwrap_or_default();
        let (is_renewal, now) = (self.is_ours(), MicroTime(Timestamp::now()));
        lease.metadata.name = Some(NAME.to_owned());
        if self.me.mode == Some(Mode::Enforce) {
            begin_enforce_period_if_due(&mut lease, now.0);
        }
        // Write this only on a renewal, so that a new leader first reads what its predecessor noted.
        let had_three = self.observer.facts.borrow().records().map(|records| records.cluster.had_three_voters);
        if let Some(had_three) = had_three.filter(|_| is_renewal) {
            note_had_three_voters(&mut lease, had_three);
        }
        lease.annotations_mut().extend(self.me.annotations());
        let spec = lease.spec.get_or_insert_default();
        if !is_renewal {
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.holder_identity = Some(self.me.identity.clone());
        spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();
        spec.renew_time = Some(now);
        self.unanswered = Some(lease.clone());
        self.write(lease).await
    }

    pub(super) async fn release(&mut self) -> Result<(), Error> {
        // Try twice: a cancelled renewal or takeover may have landed, which makes the first try conflict.
        for _ in 0..2 {
            let held = self.last.clone().filter(|_| self.is_ours());
            let Some(mut lease) = held.or(self.unanswered.take()) else { break };
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.write(lease).await {
                Err(error) if error.is_race() => drop(self.read().await?),
                result => return result,
            }
        }
        Ok(())
    }

    fn is_ours(&self) -> bool {
        self.last.as_ref().and_then(Replica::holding).is_some_and(|holder| holder.is(&self.me))
    }

    async fn write(&mut self, lease: Lease) -> Result<(), Error> {
        let (api, options) = (self.api(), PostParams::default());
        let written = match self.last {
            Some(_) => call("update_lease", DEADLINE, api.replace(NAME, &options, &lease)).await?,
            None => call("create_lease", DEADLINE, api.create(&options, &lease)).await?,
        };
        self.saw(Some(written));
        Ok(())
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.kubernetes.client(), &self.namespace)
    }
}
