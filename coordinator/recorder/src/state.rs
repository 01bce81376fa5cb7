//! What the recorder's threads tell one another.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use muster_backup::{Entry, Moment, Sidecar, Storage, log::Header};
use muster_common::{
    address::Endpoint,
    clock::unix_millis,
    names::{MemberId, Timeline},
    retry::Retry,
    text::causes,
    time::Time,
};
use muster_etcd::{Client, Position};
use tokio::sync::watch;

use crate::settings::Settings;

pub struct Shared {
    pub settings: Settings,
    /// The folder.
    pub storage: Storage,
    pub state: watch::Sender<State>,
}

#[derive(Default)]
pub struct State {
    /// In Unix milliseconds.
    pub started_at: u64,
    /// Present while a watch is open.
    pub source: Option<Source>,
    /// The last frame that is on the disk.
    pub head: Option<Header>,
    /// The newest base from which the log leads to `head`. Without one, nothing recent can be restored.
    pub base: Option<Sidecar>,
    pub database_bytes: u64,
    /// The members whose data has diverged, by the coordinator's word.
    pub diverged: BTreeSet<MemberId>,
    /// The member that this recorder has itself found to have diverged, and when.
    pub outvoted: Option<(MemberId, Time)>,
    /// The newest base that this recorder has in the bucket, and how far the log there goes.
    pub copied_base: Option<Entry>,
    pub copied: Option<Moment>,
    /// Why each job last failed, until it works again.
    pub problems: BTreeMap<Job, String>,
}

/// The member that the log is being recorded from, over one unbroken watch.
#[derive(Clone)]
pub struct Source {
    /// Counts the watches. A member can be wiped or restored only between two of them.
    pub watch: u64,
    pub timeline: Timeline,
    pub endpoint: Endpoint,
    pub client: Client,
    pub position: Position,
}

/// Worded to follow "cannot". The worst come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Job {
    #[strum(to_string = "record etcd's changes")]
    Follow,
    #[strum(to_string = "save a base")]
    SaveBase,
    #[strum(to_string = "prune the folder")]
    Prune,
    #[strum(to_string = "find out which recorder uploads")]
    TakeTurn,
    #[strum(to_string = "copy a base to the bucket")]
    CopyBase,
    #[strum(to_string = "copy the log to the bucket")]
    CopyLog,
    #[strum(to_string = "keep a copy of the PKI and the encryption configuration")]
    KeepKeys,
    #[strum(to_string = "prune the bucket")]
    PruneBucket,
}

/// The failures of one job, as the log and status show them.
pub struct Attempts<'a> {
    shared: &'a Shared,
    job: Job,
    retry: Retry,
}

impl State {
    pub fn new() -> Self {
        Self { started_at: unix_millis(), ..Self::default() }
    }

    pub fn distrusts(&self, member: MemberId) -> bool {
        self.diverged.contains(&member) || self.outvoted.is_some_and(|(outvoted, _)| outvoted == member)
    }

    pub fn is_still(&self, source: &Source) -> bool {
        self.source.as_ref().is_some_and(|now| now.watch == source.watch)
    }
}

impl Shared {
    /// Waits until `find` finds something in the state.
    pub async fn wait_for<T>(&self, mut find: impl FnMut(&State) -> Option<T>) -> T {
        let mut state = self.state.subscribe();
        loop {
            if let Some(found) = find(&state.borrow_and_update()) {
                return found;
            }
            // It cannot fail, since the sender is part of `self`.
            let _ = state.changed().await;
        }
    }

    /// Pauses between tries double from `first` to `longest`.
    pub fn attempts(&self, job: Job, first: Duration, longest: Duration) -> Attempts<'_> {
        Attempts { shared: self, job, retry: Retry::new(job.to_string(), first, longest) }
    }
}

impl Attempts<'_> {
    pub fn note<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        let problem = result.as_ref().err().map(|error| causes(error.as_ref()));
        match &problem {
            Some(problem) => _ = self.retry.failed(problem),
            None => self.retry.succeeded(),
        }
        self.shared.state.send_modify(|state| match problem {
            Some(problem) => _ = state.problems.insert(self.job, problem),
            None => _ = state.problems.remove(&self.job),
        });
        result.ok()
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.retry.pause()).await;
    }
}
