//! Keeps the log: one watch after another, each carrying on where the files end, or beginning a new timeline.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use muster_backup::{
    Backup, KeyValue, LOG_FOLDER, Sidecar,
    log::{self, Extent, Segment, Writer},
};
use muster_common::{address::Endpoint, clock::unix_millis, names::Timeline};
use muster_etcd::{Client, Events, Position};
use prost::Message;
use tokio::{
    sync::Mutex,
    task::spawn_blocking,
    time::{Instant, MissedTickBehavior, interval, sleep},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    batch::{Batch, Check, Gap},
    leases::Leases,
    room,
    state::{Attempts, Job, Shared, Source},
    trust,
};

/// The most that a loss of power can cost. Each flush competes with etcd's own, so it is not shorter.
const FLUSH_EVERY: Duration = Duration::from_millis(400);
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// With no changes, a frame is still written this often. It proves that there were none.
const QUIET_FRAME_EVERY_MS: u64 = 900;
const LARGEST_FRAME: usize = 1 << 20;
/// A watch that is behind and sends nothing for this long is opened again.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

pub async fn until(shared: &Shared, stop: &CancellationToken) {
    let mut attempts = shared.attempts(Job::Follow, Duration::from_millis(50), Duration::from_millis(500));
    let mut ended: Option<Timeline> = None;
    for number in 0.. {
        let Some(opened) = stop.run_until_cancelled(Watch::open(shared, number, ended)).await else { return };
        let result = match opened {
            Ok(watch) => {
                let timeline = watch.source.timeline;
                watch.record(stop, &mut attempts).await.or_else(|error| {
                    let gap: Gap = error.downcast()?;
                    tracing::warn!("the log cannot go on, because {gap}");
                    ended = Some(timeline);
                    Ok(())
                })
            }
            Err(error) => Err(error),
        };
        if result.is_err() {
            attempts.note(result);
        }
        stop.run_until_cancelled(attempts.pause()).await;
    }
}

struct Watch<'a> {
    shared: &'a Shared,
    source: Source,
    writer: Arc<Mutex<Writer>>,
    batch: Batch,
    /// The time in the last frame.
    written_time: u64,
}

impl<'a> Watch<'a> {
    /// `ended` is a timeline in which a gap has been found.
    async fn open(shared: &'a Shared, number: u64, ended: Option<Timeline>) -> anyhow::Result<Self> {
        let (settings, folder) = (&shared.settings, shared.settings.folder.join(LOG_FOLDER));
        let (endpoint, client, position) = connect(shared, last_file(shared).await?.map(|last| last.extent)).await?;
        let checked_at = unix_millis();
        let database_bytes = client.overview().await?.database_bytes;
        shared.state.send_modify(|state| state.database_bytes = database_bytes);
        room::make_for_log(shared, position.cluster).await?;

        let can_go_on = |Segment { extent, .. }: &Segment| {
            continues(position, extent) && Some(extent.timeline) != ended && settings.may_continue(extent.timeline)
        };
        let resumed = match last_file(shared).await?.filter(can_go_on) {
            Some(last) => Writer::resume(&folder, settings.folder_recipients(), &last)?,
            None => None,
        };
        let writer = match resumed {
            Some(writer) => writer,
            None => {
                let (timeline, Position { cluster, revision, .. }) = (settings.new_timeline(), position);
                tracing::info!(%timeline, %cluster, revision, "beginning a timeline");
                Writer::begin(&folder, settings.folder_recipients(), (cluster, timeline), (revision, checked_at))?
            }
        };
        let (head, base) = (writer.head, base_of(shared, writer.head.timeline).await?);
        let source = Source { watch: number, timeline: head.timeline, endpoint, client, position };
        shared.state.send_modify(|state| (state.head, state.base) = (Some(head), base));
        let mut batch = Batch::after(&head);
        batch.awaited = Some(Check { revision: position.revision, time: checked_at });
        Ok(Self { shared, source, writer: Arc::new(Mutex::new(writer)), batch, written_time: head.time })
    }

    /// Whatever ends the watch, all that it has received is written first.
    async fn record(mut self, stop: &CancellationToken, attempts: &mut Attempts<'_>) -> anyhow::Result<()> {
        self.shared.state.send_modify(|state| state.source = Some(self.source.clone()));
        let ended = self.receive(stop, attempts).await;
        self.shared.state.send_modify(|state| state.source = None);
        // After a gap, the latest check may have been of another history, and must not vouch for this one.
        if ended.as_ref().is_err_and(|error| error.is::<Gap>()) {
            self.batch.time = self.written_time;
        }
        let closed = async { self.flush(0).await.and(self.writer.lock().await.close()) }.await;
        ended.and(closed)
    }

    async fn receive(&mut self, stop: &CancellationToken, attempts: &mut Attempts<'_>) -> anyhow::Result<()> {
        let (Source { client, endpoint, .. }, mut heard_at) = (self.source.clone(), Instant::now());
        let mut changes = client.changes(self.batch.revision).await.with_context(|| endpoint.to_string())?;
        let (mut leases, mut check) = (Leases::new(client), self.next_check());
        let mut flushes = interval(FLUSH_EVERY);
        flushes.set_missed_tick_behavior(MissedTickBehavior::Delay);
        flushes.reset();
        loop {
            tokio::select! {
                () = stop.cancelled() => return Ok(()),
                events = changes.next() => {
                    heard_at = Instant::now();
                    self.take(events.with_context(|| endpoint.to_string())?, &mut leases).await?;
                }
                lease = leases.next() => self.batch.take_lease(lease),
                answer = &mut check => {
                    if self.batch.awaited.is_none() {
                        heard_at = Instant::now();
                    }
                    trust::check(self.shared, self.source.position.member)?;
                    self.batch.take_check(answer?.with_context(|| endpoint.to_string())?)?;
                    ensure!(heard_at.elapsed() < LONGEST_SILENCE, "{endpoint} has changes that its watch does not send");
                    attempts.note(Ok(()));
                    check = self.next_check();
                }
                _ = flushes.tick() => self.flush(QUIET_FRAME_EVERY_MS).await?,
            }
        }
    }

    async fn take(&mut self, message: Events, leases: &mut Leases) -> anyhow::Result<()> {
        ensure!(message.compacted_at == 0, Gap::Compacted);
        let (now, has_events) = (unix_millis(), !message.events.is_empty());
        for event in message.events {
            let key_value = KeyValue::decode(event.key_value.as_slice()).context("etcd sent a malformed change")?;
            leases.saw(key_value.lease);
            self.batch.take(event, &key_value, now)?;
            if self.batch.records.len() >= LARGEST_FRAME {
                self.flush(0).await?;
            }
        }
        if has_events && !message.is_fragment {
            self.batch.end_transaction()?;
        }
        Ok(())
    }

    /// Asks etcd for its revision. That is a task of its own, so that its time is right even while a flush is slow.
    fn next_check(&self) -> AbortOnDropHandle<anyhow::Result<Check>> {
        let Source { client, position: first, .. } = self.source.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(CHECK_EVERY).await;
            let Position { cluster, revision, .. } = client.position().await?;
            ensure!(cluster == first.cluster, "another cluster answers there now");
            Ok(Check { revision, time: unix_millis() })
        }))
    }

    /// Writes a frame if there is news, or if the time has moved on by more than `quiet_ms`.
    async fn flush(&mut self, quiet_ms: u64) -> anyhow::Result<()> {
        let (mut writer, batch) = (self.writer.clone().lock_owned().await, &mut self.batch);
        let has_news = !batch.records.is_empty() || batch.revision != writer.head.revision;
        if !has_news && batch.time <= self.written_time + quiet_ms {
            return Ok(());
        }
        let (records, last, time) = (std::mem::take(&mut batch.records), (batch.revision, batch.digest), batch.time);
        let may_close = batch.is_between_transactions();
        let written = spawn_blocking(move || {
            writer.append(&records, last, time)?;
            if may_close { writer.close_if_full() } else { Ok(()) }.map(|()| writer.head)
        });
        let head =
            written.await?.with_context(|| format!("cannot write in {}", self.shared.settings.folder.display()))?;
        self.written_time = head.time;
        self.shared.state.send_modify(|state| state.head = Some(head));
        room::check_for_log(self.shared)
    }
}

/// The first member that has quorum and can carry the log on. Failing that, the first that has quorum.
async fn connect(shared: &Shared, last: Option<Extent>) -> anyhow::Result<(Endpoint, Client, Position)> {
    let mut found: anyhow::Result<(Endpoint, Client, Position)> = Err(anyhow!("--etcd-endpoints is empty"));
    for endpoint in &shared.settings.endpoints {
        let client = Client::new(endpoint, shared.settings.credentials.clone()).await?;
        let trusted = async {
            let position = client.position().await?;
            trust::check_again(shared, endpoint, position.member).await.map(|()| position)
        };
        match trusted.await {
            Ok(position) if last.is_none_or(|last| continues(position, &last)) => {
                return Ok((endpoint.clone(), client, position));
            }
            _ if found.is_ok() => {}
            answer => {
                found =
                    answer.map(|position| (endpoint.clone(), client, position)).with_context(|| endpoint.to_string());
            }
        }
    }
    found
}

fn continues(etcd: Position, log: &Extent) -> bool {
    etcd.cluster == log.cluster && etcd.revision >= log.revision
}

/// The last file of the timeline that was written to last.
async fn last_file(shared: &Shared) -> anyhow::Result<Option<Segment>> {
    let (own, now) = (shared.state.borrow().head.map(|head| head.timeline), unix_millis());
    let rank = |Segment { extent, .. }: &Segment| {
        // A timeline from a clock that was far ahead would otherwise come last for ever.
        let time = if extent.time <= now + 60_000 { extent.time } else { 0 };
        (Some(extent.timeline) == own, time, extent.last_frame)
    };
    let mut segments = log::list(&shared.storage.log()).await?;
    // They come in order, so this keeps the last of each timeline.
    segments.reverse();
    segments.dedup_by_key(|segment| segment.extent.timeline);
    Ok(segments.into_iter().max_by_key(rank))
}

/// The timeline's newest base, if the log leads on from it without a gap.
async fn base_of(shared: &Shared, timeline: Timeline) -> anyhow::Result<Option<Sidecar>> {
    let backup = Backup::read(&shared.storage).await?;
    let newest = backup.spans().into_iter().find(|span| span.sidecar.timeline == Some(timeline));
    let is_sound = |span: &muster_backup::Span| span.base.is_whole() && backup.check_end(span).is_ok();
    Ok(newest.filter(is_sound).map(|span| span.sidecar))
}
