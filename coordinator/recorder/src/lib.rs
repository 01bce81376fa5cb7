//! The recorder: a continuous backup of etcd, in a folder and perhaps a bucket. Internal: not a stable API.
//!
//! ```text
//! etcd ──► follow ──► the log ──┐
//!   └────► bases ───► a base ───┴──► copy ──► the bucket
//! ```
//!
//! Each of the three has a thread of its own, so that a base or a bucket never holds the log up. They share only
//! [`State`] and the files. Nothing here writes to etcd.
#![doc(hidden)]

use std::{collections::BTreeSet, fs::File, sync::Arc, thread, time::Duration};

use anyhow::Context;
use muster_backup::Storage;
use muster_common::names::MemberId;
use tokio::{
    runtime,
    sync::{oneshot, watch},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

mod bases;
mod batch;
mod copy;
mod follow;
mod keys;
mod leases;
mod report;
mod room;
mod schedule;
mod settings;
mod state;
mod trust;
mod turn;

pub use report::{Copy, Report};
pub use schedule::Schedule;
pub use settings::Settings;
use state::{Shared, State};

/// Work on bases and the bucket gives way to etcd, which is often on the same machine.
const NICENESS: i32 = 10;
/// How long a stop waits for the last upload. A kubelet allows 30 seconds.
const STOPS_IN: Duration = Duration::from_secs(10);

pub struct Recorder {
    shared: Arc<Shared>,
    _lock: File,
}

impl Recorder {
    pub fn open(settings: Settings) -> anyhow::Result<Self> {
        let (storage, shown) = (Storage::Folder(settings.folder.clone()), settings.folder.display());
        storage.prepare(true)?;
        storage.log().prepare(true)?;
        let path = settings.folder.join(muster_backup::LOG_FOLDER).join(".lock");
        let lock = File::create(path).with_context(|| format!("cannot write in {shown}"))?;
        // Two recorders would append to one file.
        let locked = lock.try_lock();
        locked.with_context(|| format!("another recorder may be using {shown}; give each a folder of its own"))?;
        Ok(Self {
            shared: Arc::new(Shared { settings, storage, state: watch::Sender::new(State::new()) }),
            _lock: lock,
        })
    }

    /// Returns only after `stop`. It tries again after every failure, and shows those in [`Self::report`].
    pub async fn run(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        // The others stop once the log is closed, so that its last changes reach the bucket too.
        let closed = CancellationToken::new();
        let bases = self.in_background(&closed, async |shared, closed| {
            closed.run_until_cancelled(bases::keep_saving(shared)).await;
        })?;
        let copy = self.in_background(&closed, copy::until)?;
        follow::until(&self.shared, stop).await;
        closed.cancel();
        let _ = timeout(STOPS_IN, async { tokio::join!(bases, copy) }).await;
        Ok(())
    }

    pub fn report(&self) -> Report {
        Report::of(&self.shared)
    }

    /// Takes the coordinator's word on which members have diverged. Nothing more is recorded from those.
    pub fn distrust(&self, members: BTreeSet<MemberId>) {
        self.shared.state.send_if_modified(|state| std::mem::replace(&mut state.diverged, members) != state.diverged);
    }

    fn in_background(
        &self,
        stop: &CancellationToken,
        work: impl AsyncFnOnce(&Shared, &CancellationToken) + Send + 'static,
    ) -> anyhow::Result<oneshot::Receiver<()>> {
        let (shared, stop, (done, has_ended)) = (self.shared.clone(), stop.clone(), oneshot::channel());
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        thread::Builder::new().spawn(move || {
            // On Linux this applies to the calling thread, and to those that it starts. Elsewhere it does no harm.
            let _ = rustix::process::nice(NICENESS);
            runtime.block_on(work(&shared, &stop));
            let _ = done.send(());
        })?;
        Ok(has_ended)
    }
}
