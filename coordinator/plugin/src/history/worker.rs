//! What can be asked of a machine that has a backup or etcd's keys, and the one place that answers.

use std::{path::PathBuf, thread};

use anyhow::Context;
use muster_backup::{At, Place};
use muster_history::{
    History, Question, Selection, Source, Usage,
    undelete::{Found, Needs, Object},
};
use serde::{Deserialize, Serialize};
use tokio::{runtime, sync::oneshot};

use super::etcd::Etcd;
use crate::failure::Result;

/// Raise this whenever a request or an answer changes. A plugin and a recorder of different releases then refuse each
/// other, and neither misreads the other.
pub const PROTOCOL: u32 = 1;
/// The longest request or answer. It is the most that one undelete takes, in Base64, with room to spare.
pub const LONGEST_LINE: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Backup(OfBackup),
    Etcd(OfEtcd),
}

/// Each comment names the answer's type.
#[derive(Serialize, Deserialize)]
pub enum OfBackup {
    /// [`muster_history::Extent`]
    Extent,
    /// [`History`]
    History(Question),
    /// [`Usage`]
    Usage { since: Option<At>, namespace: Option<String> },
    /// [`Found`]
    Gather { selection: Selection, at: Option<At> },
}

#[derive(Serialize, Deserialize)]
pub enum OfEtcd {
    /// [`super::etcd::Survey`]
    Survey,
    /// [`muster_history::undelete::Live`]
    Look(Needs),
    /// Whether they were created. If one key exists, none is.
    Create(Vec<(String, Object)>),
    /// Nothing.
    CreateEvent { key: String, json: String },
}

#[derive(Clone)]
pub struct Backup {
    pub place: Place,
    pub identity: Option<PathBuf>,
    pub scratch: PathBuf,
}

pub struct Worker {
    pub backup: Backup,
    pub etcd: Etcd,
}

impl Worker {
    /// The answer is in JSON.
    pub async fn answer(&mut self, request: Request) -> Result<String> {
        match request {
            Request::Backup(request) => self.backup.clone().answer_on_own_thread(request).await,
            Request::Etcd(OfEtcd::Survey) => json(self.etcd.survey().await?),
            Request::Etcd(OfEtcd::Look(needs)) => json(self.etcd.look(&needs).await?),
            Request::Etcd(OfEtcd::Create(objects)) => json(self.etcd.create(objects).await?),
            Request::Etcd(OfEtcd::CreateEvent { key, json: event }) => json(self.etcd.create_event(key, event).await?),
        }
    }
}

impl Backup {
    /// Reading blocks. Nothing waits for this thread, so a timeout ends the command at once.
    async fn answer_on_own_thread(self, request: OfBackup) -> Result<String> {
        let (runtime, (done, answer)) =
            (runtime::Builder::new_current_thread().enable_all().build(), oneshot::channel());
        let work = |runtime: runtime::Runtime| move || drop(done.send(runtime.block_on(self.answer(request))));
        runtime.and_then(|runtime| thread::Builder::new().spawn(work(runtime))).context("cannot start a thread")?;
        answer.await.context("the reading was cut short")?
    }

    async fn answer(self, request: OfBackup) -> Result<String> {
        let source = Source::new(&self.place, self.identity.as_deref(), self.scratch)?;
        match request {
            OfBackup::Extent => json(source.extent().await?),
            OfBackup::History(question) => json(History::read(&source, &question).await?),
            OfBackup::Usage { since, namespace } => json(Usage::read(&source, since, namespace.as_deref()).await?),
            OfBackup::Gather { selection, at } => json(Found::gather(&source, &selection, at).await?),
        }
    }
}

pub fn json(value: impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&value).context("cannot encode a message")?)
}
