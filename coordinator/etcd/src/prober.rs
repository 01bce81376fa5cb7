//! When each endpoint is probed. Each has a task of its own, so a hung member delays no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use muster_common::{address::Endpoint, clock, retry::Retry, time::Time, tls};
use muster_plan::{
    belief::{Belief, News, Reading},
    store::List,
};
use parking_lot::Mutex;
use tokio::{
    net::lookup_host,
    sync::watch,
    time::{sleep, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{client::Client, probe};

const PERIOD: Duration = Duration::from_secs(1);
const RESOLVE_EVERY: Duration = Duration::from_secs(10);
const RESOLVE_DEADLINE: Duration = Duration::from_secs(2);
/// How long a refresh waits for a member that was healthy, and for one that was not.
const PATIENCE_WITH_HEALTHY: Duration = Duration::from_millis(1300);
const PATIENCE_WITH_OTHERS: Duration = Duration::from_millis(100);

/// Keeps a [`Belief`] up to date. `S` is the belief itself, or a larger state that it is part of.
pub struct Prober<S> {
    state: watch::Sender<S>,
    /// Every member is due a probe that begins at this time or later.
    due: watch::Sender<Time>,
    /// The connections that gave the last readings.
    clients: Arc<Mutex<BTreeMap<Endpoint, Client>>>,
}

impl<S> Clone for Prober<S> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), due: self.due.clone(), clients: self.clients.clone() }
    }
}

impl<S: AsRef<Belief> + AsMut<Belief> + Send + Sync + 'static> Prober<S> {
    pub fn new(state: watch::Sender<S>) -> Self {
        Self { state, due: watch::Sender::default(), clients: Arc::default() }
    }

    /// Never returns.
    pub async fn run(self, credentials: Option<tls::Source>) {
        tokio::join!(self.supervise(credentials), self.resolve_peers());
    }

    pub fn client(&self, endpoint: &Endpoint) -> Option<Client> {
        self.clients.lock().get(endpoint).cloned()
    }

    /// Asks for a probe of each member whose last one began before `since`.
    pub fn probe(&self, since: Time) {
        let since = since.min(clock::time());
        self.due.send_if_modified(|due| std::mem::replace(due, since.max(*due)) < since);
    }

    /// Probes now, and returns when the answers are in or overdue.
    pub async fn refresh(&self) {
        let asked = clock::time();
        self.probe(asked);
        let is_in =
            |reading: &Reading| reading.started >= asked || (reading.finished >= asked && !reading.is_healthy());
        self.wait_for_all(asked + PATIENCE_WITH_HEALTHY, |reading| is_in(reading) || !reading.is_healthy()).await;
        self.wait_for_all(asked + PATIENCE_WITH_OTHERS, is_in).await;
    }

    /// Returns once every endpoint has a reading that will do, or at the given time.
    pub async fn wait_for_all(&self, until: Time, will_do: impl Fn(&Reading) -> bool) {
        let mut state = self.state.subscribe();
        let all = |state: &S| state.as_ref().readings().values().all(|last| last.as_ref().is_some_and(&will_do));
        let _ = timeout_at(clock::instant(until), state.wait_for(all)).await;
    }

    fn belief<T>(&self, read: impl FnOnce(&Belief) -> T) -> T {
        read(self.state.borrow().as_ref())
    }

    async fn supervise(&self, credentials: Option<tls::Source>) {
        let mut state = self.state.subscribe();
        let mut tasks: BTreeMap<Endpoint, AbortOnDropHandle<()>> = BTreeMap::new();
        while state.wait_for(|state| !tasks.keys().eq(state.as_ref().readings().keys())).await.is_ok() {
            let wanted: BTreeSet<Endpoint> = self.belief(|belief| belief.readings().keys().cloned().collect());
            tasks.retain(|endpoint, _| wanted.contains(endpoint));
            self.clients.lock().retain(|endpoint, _| wanted.contains(endpoint));
            for endpoint in wanted {
                let task = self.clone().keep_probing(endpoint.clone(), credentials.clone());
                tasks.entry(endpoint).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(task)));
            }
        }
    }

    async fn keep_probing(self, endpoint: Endpoint, mut credentials: Option<tls::Source>) {
        let list_key = self.belief(|belief| List::ApiAddresses.key(belief.program()));
        let mut retry = Retry::unpaced(format!("reach etcd at {endpoint}"));
        let mut due = self.due.subscribe();
        let mut has_failed = false;
        while let Ok(client) = Client::new(&endpoint, credentials.clone()).await {
            loop {
                let reading = probe::read(&client, &list_key).await;
                match &reading.answer {
                    Ok(_) => retry.succeeded(),
                    // One failure may be a member being removed.
                    Err(error) if has_failed && self.belief(|belief| belief.misses(&endpoint)) => {
                        _ = retry.failed(error)
                    }
                    Err(_) => {}
                }
                let started = reading.started;
                has_failed = reading.answer.is_err();
                self.clients.lock().insert(endpoint.clone(), client.clone());
                self.take(&endpoint, reading);
                // Whole periods keep the members' probes in step, which saves wake-ups.
                let next = Duration::from_secs((started + PERIOD).as_secs());
                let _ = timeout_at(clock::instant(next), due.wait_for(|&since| since > started)).await;
                // A connection to a machine that lost power stays open, so silence calls for a new one.
                if has_failed || credentials.as_mut().is_some_and(|source| source.borrow_and_update().has_changed()) {
                    break;
                }
            }
        }
    }

    fn take(&self, endpoint: &Endpoint, reading: Reading) {
        let mut news: Option<News> = None;
        self.state.send_modify(|state| news = state.as_mut().take(endpoint, reading));
        match news {
            None => {}
            Some(News::InDoubt) => self.probe(clock::time()),
            Some(News::WentBack) => tracing::warn!("etcd has gone back in time, as after a restore"),
            Some(News::NewCluster { old, new }) => {
                tracing::warn!(%old, %new, "following another etcd cluster: it has quorum, and the old one has none");
            }
        }
    }

    async fn resolve_peers(&self) {
        let mut state = self.state.subscribe();
        let mut retry = Retry::unpaced("resolve a peer URL");
        loop {
            let names = self.belief(Belief::peer_names);
            let mut found: BTreeMap<String, BTreeSet<IpAddr>> = BTreeMap::new();
            for name in &names {
                match timeout(RESOLVE_DEADLINE, lookup_host((name.as_str(), 0))).await {
                    Ok(Ok(all)) => drop(found.insert(name.clone(), all.map(|at| at.ip().to_canonical()).collect())),
                    Ok(Err(error)) => _ = retry.failed(format!("{name}: {error}")),
                    Err(_) => _ = retry.failed(format!("{name}: no answer in {RESOLVE_DEADLINE:?}")),
                }
            }
            self.state.send_if_modified(|state| state.as_mut().resolve(found));
            tokio::select! {
                () = sleep(RESOLVE_EVERY) => {}
                _ = state.wait_for(|state| state.as_ref().peer_names() != names) => {}
            }
        }
    }
}
