//! Saves a base when one is due. The order keeps the older ones safe: spool, read back, prove, name, and then prune.

use std::{fs::File, time::Duration};

use anyhow::{Context, bail, ensure};
use muster_backup::{
    At, Backup, Checked, Error, Proof, Sidecar, object, proof,
    prune::{self, prune_log},
};
use muster_common::clock::{unix_millis, unix_now};
use muster_etcd::{Currency, Overview, Position, Snapshot};
use tempfile::NamedTempFile;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    keys, room,
    state::{Attempts, Job, Shared, Source},
    trust,
};

/// A base is taken no faster than this, and flushed in small steps, so that etcd's own flushes never queue behind it.
/// It is no slower, because etcd cannot reuse pages while a snapshot is open.
const BYTES_A_SECOND: u64 = 64 << 20;
const FLUSH_EVERY: u64 = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOG_CATCHES_UP_IN: Duration = Duration::from_mins(1);

/// Never returns.
pub async fn keep_saving(shared: &Shared) {
    let mut attempts = shared.attempts(Job::SaveBase, Duration::from_secs(1), Duration::from_mins(5));
    let mut pruning = shared.attempts(Job::Prune, Duration::ZERO, Duration::ZERO);
    let saving = async {
        loop {
            let source = shared.wait_for(|state| state.source.clone()).await;
            let saved = save_if_due(shared, &source, &mut pruning).await;
            // The log's own failure explains this one, and the next watch is the time to try again.
            if saved.is_err() && !shared.state.borrow().is_still(&source) {
                sleep(Duration::from_secs(1)).await;
            } else if attempts.note(saved).is_none() {
                attempts.pause().await;
            }
        }
    };
    let recipients = shared.settings.folder_recipients();
    tokio::join!(saving, keys::keep_storing(shared, &shared.storage, &recipients, |state| state.base.clone()));
}

/// Saves a base, or else waits for a while.
async fn save_if_due(shared: &Shared, source: &Source, pruning: &mut Attempts<'_>) -> anyhow::Result<()> {
    let overview = source.client.overview().await?;
    shared.state.send_modify(|state| {
        state.database_bytes = overview.database_bytes;
        state.base.take_if(|base| !shared.settings.folder.join(base.file_name()).exists());
    });
    let last = shared.state.borrow().base.clone();
    let wait = last.as_ref().map_or(Duration::ZERO, |last| time_until_due(shared, last, &overview));
    if !wait.is_zero() {
        let _ = timeout(wait.min(LOOK_EVERY), shared.wait_for(|state| state.base.is_none().then_some(()))).await;
        return Ok(());
    }
    ensure!(!overview.is_corrupt, "etcd has raised CORRUPT, so a new base could push the good ones out");
    room::make_for_base(shared, source.position.cluster).await?;
    // End the stream as soon as the watch ends. The member may have stopped answering because a defragmentation waits
    // for this very stream. And only an unbroken watch shows that the base and the log are of one history.
    let (spool, mut base) = tokio::select! {
        taken = take(shared, source, overview) => taken?,
        () = shared.wait_for(|state| (!state.is_still(source)).then_some(())) => bail!("the member stopped answering"),
    };
    // Compare only now. A member with a damaged page would crash on being hashed, and reading it back has ruled that out.
    trust::compare(shared, &source.endpoint, source.position.member).await?;
    if let Some(last) = last.filter(|last| !last.encrypted && !base.encrypted) {
        base.proof = prove(shared, &last, (&spool, &base)).await;
    }
    // Its time was rounded up, and a snapshot from the future is not trusted.
    sleep(Duration::from_millis(base.moment().time.saturating_sub(unix_millis()).min(1000))).await;
    shared.storage.publish(&base.file_name(), spool, &base, std::sync::Arc::new(|_| {})).await?;
    tracing::info!(place = shared.storage.locate(&base.file_name()), proof = ?base.proof, "saved a base");
    shared.state.send_modify(|state| {
        if state.head.is_some_and(|head| head.timeline == source.timeline) {
            state.base = Some(base.clone());
        }
    });
    pruning.note(prune_for(&shared.storage, &base, shared).await);
    Ok(())
}

/// Deletes what a new base makes surplus. A base that failed its proof may itself be what is wrong, so it costs nothing.
pub async fn prune_for(storage: &muster_backup::Storage, base: &Sidecar, shared: &Shared) -> anyhow::Result<()> {
    if base.is_doubtful() || base.has_failed_proof() {
        return Ok(());
    }
    let mut pruned: Vec<String> = Vec::new();
    let result = prune::after_save(storage, base, shared.settings.keep, &mut pruned).await;
    pruned.iter().for_each(|place| tracing::info!(place, "pruned a base"));
    result?;
    prune_log(storage, base, shared.settings.keep).await
}

fn time_until_due(shared: &Shared, last: &Sidecar, overview: &Overview) -> Duration {
    let Some(due) = shared.settings.schedule.next_after(last.unix_time().min(unix_now())) else { return Duration::MAX };
    // Members take turns, so that a majority of them is never busy with a base at once.
    let turn = Duration::from_secs(2 * overview.database_bytes / BYTES_A_SECOND).saturating_mul(overview.rank as u32);
    Duration::from_secs(due).saturating_add(turn).saturating_sub(Duration::from_millis(unix_millis()))
}

/// Returns once the snapshot has been read back, and the log has reached it.
async fn take(shared: &Shared, source: &Source, overview: Overview) -> anyhow::Result<(NamedTempFile, Sidecar)> {
    let (settings, Position { member, cluster, .. }) = (&shared.settings, source.position);
    let (to, recipients) = ((&source.endpoint, settings.credentials.clone()), settings.folder_recipients());
    let mut snapshot = Snapshot::open(to, source.position, Currency::Proven, object::KUBE_SYSTEM).await?;
    let expected = Sidecar {
        encrypted: recipients.encrypt(),
        client_urls: overview.client_urls,
        timeline: Some(source.timeline),
        // Rounded up, so that the base holds nothing that was written after its time.
        ..Sidecar::new(cluster, snapshot.revision, snapshot.version.clone()).taken_at(unix_millis().div_ceil(1000))
    };
    let spool = shared.storage.spool()?;
    let (file, began, size, mut received) = (spool.as_file().try_clone()?, Instant::now(), snapshot.size, 0_u64);
    let next = async || {
        let Some(piece) = snapshot.next().await? else { return Ok(None) };
        let before = received;
        received += piece.len() as u64;
        ensure!(received <= size, "the stream is longer than was said");
        if received / FLUSH_EVERY > before / FLUSH_EVERY {
            file.sync_data()?;
            sleep_until(began + Duration::from_millis(received * 1000 / BYTES_A_SECOND)).await;
        }
        Ok(Some(piece))
    };
    let (spool, base) = match muster_backup::receive(next, expected, recipients, spool).await {
        Err(Error::Damaged(why)) => bail!(
            "the database of member {member} is damaged: {why}. See \"A damaged member\" in muster's docs/runbooks.md"
        ),
        received => received?,
    };
    let has_reached_it = shared.wait_for(|state| state.head.filter(|head| head.revision >= base.revision));
    timeout(LOG_CATCHES_UP_IN, has_reached_it).await.context("the log does not catch up with it")?;
    Ok((spool, base))
}

/// `None` if the comparison could not be made.
async fn prove(shared: &Shared, last: &Sidecar, (spool, next): (&NamedTempFile, &Sidecar)) -> Option<Proof> {
    let (folder, at) = (shared.settings.folder.clone(), At::Revision(next.revision));
    let compare = async {
        let backup = Backup::read(&shared.storage).await?;
        let span =
            backup.spans().into_iter().find(|span| span.sidecar == *last).context("the earlier base has gone")?;
        let log = backup.log(&span, at, None, &folder).await?;
        let earlier = File::open(folder.join(&span.base.name)).context("cannot read the earlier base")?;
        let later = spool.as_file().try_clone().context("cannot read the new base")?;
        let (mut earlier, mut later) = (Checked::trusting(earlier, last), Checked::trusting(later, next));
        spawn_blocking(move || proof::check(&mut earlier, &log, &mut later, &folder))
            .await
            .context("it was cut short")?
    };
    match compare.await {
        Ok(()) => Some(Proof::Passed),
        Err(Error::Damaged(why) | Error::Refused(why)) => {
            tracing::error!(base = next.file_name(), why, "a base has failed its proof");
            Some(Proof::Failed)
        }
        Err(error) => {
            tracing::warn!(error = muster_common::text::causes(&error), "cannot prove the log");
            None
        }
    }
}
