//! When each endpoint is probed. Each has a task of its own, so a hung member delays no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use muster_common::{address::Endpoint, clock, names::MemberId, retry::Retry, time::Time, tls};
use muster_plan::{
    belief::{Answer, Belief, Failure, Handshake, News, Reading},
    store::List,
};
use parking_lot::Mutex;
use tokio::{
    net::lookup_host,
    sync::{Notify, watch},
    time::{sleep, sleep_until, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    client::{Client, Error},
    handshake::try_handshake,
    page, peer_traffic,
    probe::{self, Wanted},
};

const PERIOD: Duration = Duration::from_secs(1);
const LEAST_BETWEEN_PAGES: Duration = Duration::from_millis(250);
const RESOLVE_EVERY: Duration = Duration::from_secs(10);
const RESOLVE_DEADLINE: Duration = Duration::from_secs(2);
/// How long a refresh waits for a member that was in order, and for one that was not.
const PATIENCE_WITH_HEALTHY: Duration = Duration::from_millis(1300);
const PATIENCE_WITH_OTHERS: Duration = Duration::from_millis(100);

/// Keeps a [`Belief`] up to date. `S` is the belief itself, or a larger state that it is part of.
pub struct Prober<S> {
    pub(crate) state: watch::Sender<S>,
    /// Every member is due a probe that begins at this time or later.
    due: watch::Sender<Time>,
    /// The connections that gave the last readings.
    clients: Arc<Mutex<BTreeMap<Endpoint, Client>>>,
    /// Notified when a member answers over a new connection, and so may have another certificate.
    pub(crate) reconnected: Arc<Notify>,
    /// Held while hashes are asked for, so that no two members are at it at once.
    pub(crate) hashing: Arc<tokio::sync::Mutex<()>>,
}

/// What is known of an endpoint before a probe.
struct Wait<'a> {
    endpoint: &'a Endpoint,
    credentials: Option<&'a tls::Source>,
    lag: Duration,
    last: Option<&'a Failure>,
}

impl<S> Clone for Prober<S> {
    fn clone(&self) -> Self {
        Self {
            state: self.state.clone(),
            due: self.due.clone(),
            clients: self.clients.clone(),
            reconnected: self.reconnected.clone(),
            hashing: self.hashing.clone(),
        }
    }
}

impl<S: AsRef<Belief> + AsMut<Belief> + Send + Sync + 'static> Prober<S> {
    pub fn new(state: watch::Sender<S>) -> Self {
        Self {
            state,
            due: watch::Sender::default(),
            clients: Arc::default(),
            reconnected: Arc::default(),
            hashing: Arc::default(),
        }
    }

    /// Never returns. `lease` is the key that holds muster's Lease in the API's etcd.
    pub async fn run(self, credentials: Option<tls::Source>, lease: Option<String>) {
        let wanted = Wanted { list: self.belief(|belief| List::ApiAddresses.key(belief.program())), lease };
        tokio::join!(self.supervise(credentials, wanted), self.ask_the_leader(), self.resolve_peers());
    }

    pub fn client(&self, endpoint: &Endpoint) -> Option<Client> {
        self.clients.lock().get(endpoint).cloned()
    }

    pub fn client_of(&self, member: MemberId) -> Option<Client> {
        self.belief(|belief| self.client(belief.endpoint_of(member)?))
    }

    /// The client of a member that has quorum.
    pub fn writer(&self) -> Option<Client> {
        self.belief(|belief| self.client(belief.writer()?))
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
        self.wait_for_all(asked + PATIENCE_WITH_HEALTHY, |reading| is_in(reading) || !reading.is_in_order()).await;
        self.wait_for_all(asked + PATIENCE_WITH_OTHERS, is_in).await;
    }

    /// Returns once every endpoint has a reading that `will_do` accepts, or at `until`.
    pub async fn wait_for_all(&self, until: Time, will_do: impl Fn(&Reading) -> bool) {
        let mut state = self.state.subscribe();
        let all = |state: &S| state.as_ref().readings().all(|(_, last)| last.is_some_and(&will_do));
        let _ = timeout_at(clock::instant(until), state.wait_for(all)).await;
    }

    pub(crate) fn belief<T>(&self, read: impl FnOnce(&Belief) -> T) -> T {
        read(self.state.borrow().as_ref())
    }

    async fn supervise(&self, credentials: Option<tls::Source>, keys: Wanted) {
        let mut state = self.state.subscribe();
        let mut tasks: BTreeMap<Endpoint, AbortOnDropHandle<()>> = BTreeMap::new();
        while state
            .wait_for(|state| !tasks.keys().eq(state.as_ref().readings().map(|(endpoint, _)| endpoint)))
            .await
            .is_ok()
        {
            let wanted: BTreeSet<Endpoint> =
                self.belief(|belief| belief.readings().map(|(endpoint, _)| endpoint.clone()).collect());
            tasks.retain(|endpoint, _| wanted.contains(endpoint));
            self.clients.lock().retain(|endpoint, _| wanted.contains(endpoint));
            for endpoint in wanted {
                let task = self.clone().keep_probing(endpoint.clone(), credentials.clone(), keys.clone());
                tasks.entry(endpoint).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(task)));
            }
        }
    }

    async fn keep_probing(self, endpoint: Endpoint, mut credentials: Option<tls::Source>, wanted: Wanted) {
        let mut retry = Retry::unpaced(format!("reach etcd at {endpoint}"));
        let mut due = self.due.subscribe();
        let (mut lag, mut last_failure, mut is_routine): (Duration, Option<Failure>, bool) = Default::default();
        while let Ok(client) = Client::new(&endpoint, credentials.clone()).await {
            let (page_is_due, mut connections) = (Arc::new(Notify::new()), 0);
            let pages = self.clone().keep_reading_pages(endpoint.clone(), client.clone(), page_is_due.clone());
            let _pages = AbortOnDropHandle::new(tokio::spawn(pages));
            loop {
                let started = clock::time();
                let is_brief = is_routine && self.belief(|belief| belief.is_brief_enough(&endpoint, started));
                let has_answered = Notify::new();
                let probe = probe::probe(&client, &wanted, is_brief, &has_answered);
                let wait =
                    Wait { endpoint: &endpoint, credentials: credentials.as_ref(), lag, last: last_failure.as_ref() };
                let answer = self.watch_over(probe, &has_answered, wait).await;
                match &answer {
                    Ok(answer) => {
                        lag = answer.lag;
                        retry.succeeded();
                    }
                    // Log only from the second failure on. A single one may just be a member being removed.
                    Err(failure) if last_failure.is_some() && self.belief(|belief| belief.misses(&endpoint)) => {
                        retry.failed(&failure.words);
                    }
                    Err(_) => {}
                }
                last_failure = answer.as_ref().err().cloned();
                self.clients.lock().insert(endpoint.clone(), client.clone());
                // Date a failure from at most one period ago: however long the wait, it shows the present state.
                let from = if answer.is_ok() { started } else { started.max(clock::time().saturating_sub(PERIOD)) };
                if answer.is_ok() && std::mem::replace(&mut connections, client.connections()) != connections {
                    self.state.send_modify(|state| state.as_mut().reconnected(&endpoint, clock::time()));
                    self.reconnected.notify_one();
                }
                self.take(&endpoint, Reading { started: from, finished: clock::time(), answer });
                if last_failure.is_none() && self.belief(|belief| belief.wants_page(&endpoint, clock::time())) {
                    page_is_due.notify_one();
                }
                is_routine = until_due(&mut due, started).await;
                // Reconnect after a failure, because a connection to a machine that lost power stays open.
                if last_failure.is_some()
                    || credentials.as_mut().is_some_and(|source| source.borrow_and_update().has_changed())
                {
                    break;
                }
            }
        }
    }

    /// Waits for a probe. While it is overdue, tries a TLS handshake, and reports a failure to belief every second. The
    /// probe is left running: cancelling it would drop the connection, and a slow path might never make another.
    async fn watch_over(
        &self,
        probe: impl Future<Output = Result<Answer, Error>>,
        has_answered: &Notify,
        Wait { endpoint, credentials, lag, last }: Wait<'_>,
    ) -> Result<Answer, Failure> {
        let (patience, began) = (probe::patience(lag), clock::time());
        let (mut probe, mut attempt) = (pin!(probe), pin!(try_handshake(endpoint, credentials)));
        let (mut handshake, mut report_at): (Option<Handshake>, Time) = (None, began + patience);
        let mut result = timeout_at(clock::instant(began + patience / 2), &mut probe).await.ok();
        loop {
            result = match (result, handshake) {
                (Some(Ok(answer)), _) => return Ok(answer),
                (Some(Err(error)), Some(handshake)) => return Err(Failure { handshake, words: error.to_string() }),
                (result, _) => result,
            };
            tokio::select! {
                biased;
                ended = &mut probe, if result.is_none() => result = Some(ended),
                () = has_answered.notified(), if result.is_none() => result = Some((&mut probe).await),
                found = &mut attempt, if handshake.is_none() => handshake = Some(found),
                () = sleep_until(clock::instant(report_at)) => {
                    let handshake = handshake.or(last.map(|last| last.handshake)).unwrap_or(Handshake::Pending);
                    let failure = Failure { handshake, words: format!("no answer in {}s", patience.as_secs()) };
                    let finished = clock::time();
                    self.take(endpoint, Reading { started: finished.saturating_sub(PERIOD), finished, answer: Err(failure) });
                    report_at = finished + PERIOD;
                }
            }
        }
    }

    /// Never returns. It is a task of its own, so that a slow page delays no probe.
    async fn keep_reading_pages(self, endpoint: Endpoint, client: Client, is_due: Arc<Notify>) {
        loop {
            is_due.notified().await;
            let (asked_at, page) = (clock::time(), page::read(&client).await);
            self.state.send_modify(|state| state.as_mut().take_page(&endpoint, page, asked_at));
            sleep_until(clock::instant(asked_at + LEAST_BETWEEN_PAGES)).await;
        }
    }

    /// Samples the peer traffic that etcd's leader receives, for as long as some member does not answer.
    async fn ask_the_leader(&self) {
        let (mut state, mut due) = (self.state.subscribe(), self.due.subscribe());
        while state.wait_for(|state| state.as_ref().traffic_source().is_some()).await.is_ok() {
            let started = clock::time();
            let source =
                self.belief(|belief| belief.traffic_source().and_then(|(id, at)| Some((id, self.client(at)?))));
            if let Some((leader, client)) = source {
                let sample = peer_traffic::ask(&client, leader).await;
                self.state.send_modify(|state| state.as_mut().take_peer_traffic(sample));
            }
            // Rate-limit the fetches. The metrics page is large, and frequent status calls should not load etcd.
            sleep_until(clock::instant(started + LEAST_BETWEEN_PAGES)).await;
            let is_wanted = async {
                let _ = due.wait_for(|&since| since > started).await;
                let _ = state.wait_for(|state| state.as_ref().needs_fresh_traffic()).await;
            };
            let _ = timeout_at(clock::instant(started + PERIOD), is_wanted).await;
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
                tracing::warn!(%old, %new, "following another etcd cluster");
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

/// Waits for the next probe, and returns true if it is routine. Whole seconds align the probes, saving wake-ups.
async fn until_due(due: &mut watch::Receiver<Time>, last_began: Time) -> bool {
    let next = Duration::from_secs((last_began + PERIOD).as_secs());
    timeout_at(clock::instant(next), due.wait_for(|&since| since > last_began)).await.is_err()
}
