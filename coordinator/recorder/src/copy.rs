//! Copies the folder's bases and log to the bucket. It reads only finished work from the disk, and never from etcd.
//!
//! The file that is still being written goes up in pieces, every few seconds. Once it is closed it goes up whole, and its
//! pieces are deleted, so that the bucket holds hundreds of objects and not tens of thousands.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use muster_backup::{
    Backup, Entry, Error, LOG_FOLDER, Moment, Sidecar, Storage, Stored,
    log::{self, Extent, Segment},
};
use muster_common::{clock::unix_millis, names::Timeline};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    bases, keys,
    state::{Attempts, Job, Shared, State},
    turn::{self, Turn, Whose},
};

const COPY_EVERY: Duration = Duration::from_secs(4);
/// A recorder whose own log is further behind than this lets another take over.
const MOST_BEHIND_MS: u64 = 10_000;
/// Pieces beyond this are left for the pruning that follows a base.
const MOST_TO_DELETE: usize = 10_000;

/// One stretch of time in which this recorder is the one that uploads.
struct Uploader<'a> {
    shared: &'a Shared,
    bucket: &'a Storage,
    may_read: bool,
    /// The timelines that have a base in the bucket. A log is of no use there without one.
    timelines: RefCell<BTreeMap<Timeline, Sent>>,
    /// Pieces whose whole file has been uploaded.
    to_delete: RefCell<VecDeque<Extent>>,
}

struct Sent {
    /// The log is copied from this base on.
    base: Sidecar,
    /// What the bucket has of it, by first frame.
    files: BTreeMap<u64, Extent>,
}

pub async fn until(shared: &Shared, stop: &CancellationToken) {
    let Some(bucket) = &shared.settings.bucket else { return };
    let (mut turn, mut attempts) = (Turn::new(bucket), shared.attempts(Job::TakeTurn, Duration::ZERO, Duration::ZERO));
    while let Some(whose) =
        stop.run_until_cancelled(wait_for_change(shared, &mut turn, &mut attempts, Whose::Anothers)).await
    {
        tracing::info!("uploading to the bucket");
        let (timelines, to_delete) = Default::default();
        let uploader = Uploader { shared, bucket, may_read: whose == Whose::Ours, timelines, to_delete };
        tokio::select! {
            () = uploader.run() => {}
            () = stop.cancelled() => drop(uploader.copy_log().await),
            _ = wait_for_change(shared, &mut turn, &mut attempts, whose) => tracing::info!("its turn to upload has ended"),
        }
        let _ = bucket.abort_upload().await;
        shared.state.send_modify(|state| {
            state.copied_base = None;
            state.problems.retain(|job, _| *job <= Job::TakeTurn);
        });
    }
}

/// Waits until the turn is no longer `now`, and keeps it renewed meanwhile if it is this recorder's.
async fn wait_for_change(shared: &Shared, turn: &mut Turn, attempts: &mut Attempts<'_>, now: Whose) -> Whose {
    loop {
        let (base, is_fit) = shared
            .wait_for(|state| {
                let is_current = state.head?.time + MOST_BEHIND_MS >= unix_millis();
                Some((
                    state.base.clone()?,
                    is_current && [Job::CopyBase, Job::CopyLog].iter().all(|job| !state.problems.contains_key(job)),
                ))
            })
            .await;
        match attempts.note(turn.look(&base, is_fit).await) {
            Some(whose) if whose != now => return whose,
            _ => sleep(turn::LOOK_EVERY).await,
        }
    }
}

impl Uploader<'_> {
    /// Never returns. A base can take minutes to upload, and the log goes on beside it.
    async fn run(&self) {
        let recipients = &self.shared.settings.recipients;
        let keys = keys::keep_storing(self.shared, self.bucket, recipients, |state| state.copied_base.clone()?.sidecar);
        tokio::join!(self.keep_copying_bases(), self.keep_copying_log(), self.keep_deleting(), keys);
    }

    async fn keep_copying_bases(&self) {
        let mut attempts = self.shared.attempts(Job::CopyBase, Duration::from_secs(1), Duration::from_mins(2));
        let mut pruning = self.shared.attempts(Job::PruneBucket, Duration::ZERO, Duration::ZERO);
        let mut last: Option<Sidecar> = None;
        loop {
            let base =
                self.shared.wait_for(|state| state.base.clone().filter(|base| Some(base) != last.as_ref())).await;
            let Some((copy, stored)) = attempts.note(self.copy_base(&base).await) else {
                attempts.pause().await;
                continue;
            };
            last = Some(base);
            if matches!(stored, Stored::Confirmed) && self.may_read {
                // After a takeover, what is about to be pruned has the latest changes until this recorder's are there.
                let (since, timeline) = (unix_millis(), copy.timeline);
                let is_outdated = |state: &State| state.head.map(|head| head.timeline) != timeline;
                let has_caught_up = |state: &State| state.copied.is_some_and(|copied| copied.time >= since);
                if !self
                    .shared
                    .wait_for(|state| (has_caught_up(state) || is_outdated(state)).then(|| has_caught_up(state)))
                    .await
                {
                    continue;
                }
                pruning.note(bases::prune_for(self.bucket, &copy, self.shared).await);
            }
        }
    }

    async fn copy_base(&self, base: &Sidecar) -> anyhow::Result<(Sidecar, Stored)> {
        let (settings, timeline) = (&self.shared.settings, base.timeline.unwrap_or_default());
        let there = if self.may_read { Some(Backup::read(self.bucket).await?) } else { None };
        let is_same = |copy: &Sidecar| (copy.timeline, copy.moment()) == (base.timeline, base.moment());
        let copies = there.iter().flat_map(|there| &there.entries).filter(|entry| entry.is_whole());
        let copy = match copies.filter_map(|entry| entry.sidecar.clone()).find(is_same) {
            Some(copy) => copy,
            None => self.bucket.copy_base(&settings.folder, base, &settings.recipients).await?,
        };
        let (name, size) = (copy.name_of_copy(), copy.size_bytes);
        let stored = self.bucket.confirm(&name, size).await?;
        tracing::info!(place = self.bucket.locate(&name), "the bucket has the base");

        let files = there.iter().flat_map(|there| &there.segments).map(|segment| segment.extent);
        // Of two files that begin alike the longer is listed first, and in reverse it is the one that stays.
        let files = files.rev().filter(|file| file.timeline == timeline).map(|file| (file.first_frame, file)).collect();
        self.timelines.borrow_mut().entry(timeline).or_insert(Sent { base: base.clone(), files });
        let entry = Entry { name, size, modified: 0, sidecar: Some(copy.clone()) };
        self.shared.state.send_modify(|state| state.copied_base = Some(entry));
        Ok((copy, stored))
    }

    async fn keep_copying_log(&self) {
        let mut attempts = self.shared.attempts(Job::CopyLog, Duration::ZERO, Duration::ZERO);
        self.shared.wait_for(|state| state.copied_base.as_ref().map(drop)).await;
        let mut ticks = interval(COPY_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            attempts.note(self.copy_log().await);
        }
    }

    /// Uploads in order, so that the bucket's log never has a gap that a later upload would fill.
    async fn copy_log(&self) -> anyhow::Result<()> {
        let (settings, to) = (&self.shared.settings, self.bucket.log());
        let segments = log::list(&self.shared.storage.log()).await?;
        self.forget_all_but(&segments);
        for segment in &segments {
            let Some(first_frame) = self.first_frame_due(segment) else { continue };
            match segment.copy(&settings.folder.join(LOG_FOLDER), first_frame, &settings.recipients) {
                Ok((extent, bytes)) => {
                    to.put(&extent.name(), bytes).await?;
                    self.note_sent(extent);
                }
                // A damaged file ends its span. Once there is a later base, the files after it are needed all the same.
                Err(Error::Damaged(_)) if !self.follows_newest_base(segment) => {}
                Err(error) => return Err(anyhow::Error::new(error).context(segment.name.clone())),
            }
        }
        Ok(())
    }

    fn follows_newest_base(&self, segment: &Segment) -> bool {
        let state = self.shared.state.borrow();
        state.copied_base.iter().flat_map(|base| &base.sidecar).any(|base| segment.extent.follows(base))
    }

    /// Where to begin uploading a file. `None` if the bucket has it, or does not need it.
    fn first_frame_due(&self, segment: &Segment) -> Option<u64> {
        let (timelines, own) = (self.timelines.borrow(), segment.extent);
        let sent = timelines.get(&own.timeline).filter(|sent| own.follows(&sent.base))?;
        let mut pieces = sent.files.range(own.first_frame..=own.last_frame).map(|(_, piece)| piece.last_frame);
        match segment.is_open() {
            true => Some(pieces.max().map_or(own.first_frame, |last| last + 1)).filter(|&next| next <= own.last_frame),
            false => {
                let is_whole = sent.files.contains_key(&own.first_frame) && pieces.next() >= Some(own.last_frame);
                (!is_whole).then_some(own.first_frame)
            }
        }
    }

    fn note_sent(&self, file: Extent) {
        if let Some(Sent { files, .. }) = self.timelines.borrow_mut().get_mut(&file.timeline) {
            let (pieces, mut to_delete) =
                (files.extract_if(file.first_frame..=file.last_frame, |_, _| true), self.to_delete.borrow_mut());
            to_delete.extend(pieces.map(|(_, piece)| piece).filter(|piece| piece.name() != file.name()));
            to_delete.truncate(MOST_TO_DELETE);
            files.insert(file.first_frame, file);
        }
        let moment = Moment { revision: file.revision, time: file.time };
        self.shared.state.send_modify(|state| {
            if state.head.is_some_and(|head| head.timeline == file.timeline) {
                state.copied = Some(moment);
            }
        });
    }

    /// Forgets the uploads of files that the folder no longer has.
    fn forget_all_but(&self, segments: &[Segment]) {
        self.timelines.borrow_mut().retain(|timeline, sent| {
            let oldest = segments.iter().find(|segment| segment.extent.timeline == *timeline);
            oldest.inspect(|oldest| sent.files = sent.files.split_off(&oldest.extent.first_frame)).is_some()
        });
    }

    /// A piece that cannot be deleted only overlaps. The pruning after the next base reports the cause.
    async fn keep_deleting(&self) {
        let log = self.bucket.log();
        loop {
            let next = self.to_delete.borrow_mut().pop_front();
            match next {
                Some(piece) if log.delete(&piece.name()).await.is_ok() => {}
                Some(_) => self.to_delete.borrow_mut().clear(),
                None => sleep(COPY_EVERY).await,
            }
        }
    }
}
