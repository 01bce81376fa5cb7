//! A defragmentation of any length, as muster meets it through the [`proxy`](crate::proxy): Status and Range block,
//! while TLS and MemberList answer. A real one that lasts seconds needs hundreds of megabytes.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

#[derive(Clone, Default)]
pub struct Defragmenting {
    /// The hosts whose members are in one.
    hosts: watch::Sender<BTreeSet<String>>,
    stretch: watch::Sender<Duration>,
    turns: Arc<Mutex<Vec<Turn>>>,
    /// While metrics pages are held back, the hosts that have been asked for one.
    held_pages: watch::Sender<Option<BTreeSet<String>>>,
}

/// A Defragment call that reached a host's proxy.
#[derive(Clone, Debug)]
pub struct Turn {
    pub host: String,
    pub began: Instant,
    /// The other hosts that were in one then.
    pub beside: Vec<String>,
}

impl Defragmenting {
    pub fn begin(&self, host: &str) {
        self.hosts.send_modify(|hosts| _ = hosts.insert(host.to_owned()));
    }

    pub fn end(&self, host: &str) {
        self.hosts.send_modify(|hosts| _ = hosts.remove(host));
    }

    /// From now on each Defragment call first blocks its member for this long. Those that are waiting go on.
    pub fn stretch(&self, by: Duration) {
        self.stretch.send_replace(by);
    }

    /// muster reads a member's metrics page just before it defragments that member.
    pub fn hold_pages(&self, is_on: bool) {
        self.held_pages.send_replace(is_on.then(BTreeSet::new));
    }

    pub fn holds_page_of(&self, host: &str) -> bool {
        self.held_pages.borrow().as_ref().is_some_and(|hosts| hosts.contains(host))
    }

    pub fn take_turns(&self) -> Vec<Turn> {
        std::mem::take(&mut self.turns.lock())
    }

    /// The hosts that have been called, such as `b c a`. It fails if two were ever in one together.
    pub fn order(&self) -> String {
        let turns = self.turns.lock();
        assert!(turns.iter().all(|turn| turn.beside.is_empty()), "two members were blocked at once: {turns:?}");
        turns.iter().map(|turn| turn.host.as_str()).collect::<Vec<_>>().join(" ")
    }

    /// Returns when a host's member would take this call.
    pub(crate) async fn admits(&self, host: &str, call: &str) {
        if call.starts_with("/etcdserverpb.KV/") || call.ends_with("/Status") {
            let _ = self.hosts.subscribe().wait_for(|hosts| !hosts.contains(host)).await;
        } else if call == "/metrics" {
            self.held_pages.send_modify(|held| held.iter_mut().for_each(|hosts| _ = hosts.insert(host.to_owned())));
            let _ = self.held_pages.subscribe().wait_for(Option::is_none).await;
        }
    }

    /// Makes a real call. Like etcd, it goes on when the caller hangs up.
    pub(crate) async fn run<T: Send + 'static>(&self, host: &str, call: impl Future<Output = T> + Send + 'static) -> T {
        let beside = self.hosts.borrow().iter().filter(|other| *other != host).cloned().collect();
        self.turns.lock().push(Turn { host: host.to_owned(), began: Instant::now(), beside });
        self.begin(host);
        let (this, host, mut stretch) = (self.clone(), host.to_owned(), self.stretch.subscribe());
        let by = *stretch.borrow();
        let work = tokio::spawn(async move {
            let _ = timeout(by, stretch.changed()).await;
            let answer = call.await;
            this.end(&host);
            answer
        });
        work.await.unwrap()
    }
}
