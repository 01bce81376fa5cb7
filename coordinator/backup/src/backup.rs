//! A folder or a bucket as a whole: its snapshots and its log, and the way from them to one moment.

use std::{fs::File, path::Path};

use anyhow::Context;
use tokio::task::spawn_blocking;

use crate::{
    catalogue::{self, Entry, Pick},
    error::{Error, Result},
    fold,
    log::{self, Log, Segment},
    moment::{At, Moment},
    open::Checked,
    room,
    sidecar::Sidecar,
    span::Span,
    storage::Storage,
};

pub struct Backup<'a> {
    pub storage: &'a Storage,
    /// Newest first.
    pub entries: Vec<Entry>,
    pub segments: Vec<Segment>,
}

/// The snapshot that is meant, and the changes to make to it.
pub struct Choice {
    pub base: Entry,
    /// `None` if the snapshot is wanted as it is.
    pub replay: Option<Replay>,
    /// The highest revision that any snapshot or log in the same place has.
    pub highest_revision: i64,
}

pub struct Replay {
    pub to: Moment,
    log: Log,
}

impl<'a> Backup<'a> {
    pub async fn read(storage: &'a Storage) -> anyhow::Result<Self> {
        let entries = catalogue::list(storage, None).await?;
        let is_recorded = entries.iter().flat_map(|entry| &entry.sidecar).any(|sidecar| sidecar.timeline.is_some());
        let segments = if is_recorded { log::list(&storage.log()).await? } else { Vec::new() };
        Ok(Self { storage, entries, segments })
    }

    /// One for each snapshot that has a sidecar, newest first.
    pub fn spans(&self) -> Vec<Span> {
        self.entries.iter().filter_map(|entry| Span::of(entry, &self.segments)).collect()
    }

    /// The longest spans that have a log, newest first. One that lies within an earlier base's is left out.
    pub fn recorded_spans(&self) -> Vec<Span> {
        let mut spans = self.spans();
        spans.retain(|span| span.base.is_whole() && !span.segments.is_empty());
        let is_longest = |at: &usize| !spans[at + 1..].iter().any(|earlier| earlier.leads_to(&spans[*at].sidecar));
        (0..spans.len()).filter(is_longest).map(|at| spans[at].clone()).collect()
    }

    /// False only if the snapshot has been deleted since this listing.
    pub async fn still_has(&self, entry: &Entry) -> bool {
        !matches!(catalogue::list(self.storage, Some(&entry.name)).await, Ok(found) if found.is_empty())
    }

    /// The log of a span, as far as `at`.
    pub async fn log(&self, span: &Span, at: At, identity: Option<&Path>, scratch: &Path) -> Result<Log> {
        Log::fetch((&self.storage.log(), span.segments_until(at)), span.first, identity, scratch).await
    }

    /// Fails if the span ends early because a file after it is missing or damaged.
    pub fn check_end(&self, span: &Span) -> Result<()> {
        let damaged = span.segments.last().and_then(|last| Some((last, last.damage.as_deref()?)));
        let cut_off = span.beyond_gap.as_ref().map(|next| (next, "the file that comes before it is missing"));
        damaged
            .or(cut_off)
            .map_or(Ok(()), |(file, why)| Err(span.last.is_last_before(&self.storage.log().locate(&file.name), why)))
    }

    /// Fails if the recorder has found that the base, or the log after it, is wrong. Nothing shows which of the two is.
    fn check_proof(&self, span: &Span, at: At) -> Result<()> {
        let later =
            self.entries.iter().flat_map(|entry| &entry.sidecar).filter(|it| it.moment().time > span.first.time);
        let next = later.filter(|later| span.leads_to(later)).min_by_key(|later| later.unix_time());
        if !next.into_iter().chain([&span.sidecar]).any(Sidecar::has_failed_proof) {
            return Ok(());
        }
        let at = if let At::Revision(revision) = at { revision.to_string() } else { at.to_string() };
        Err(Error::Refused(format!(
            "this part of the backup has failed its proof, so a key in it may be wrong. Use another host's copy. To use this \
             one all the same, name its base, {}, and give --at {at}",
            self.storage.locate(&span.base.name)
        )))
    }

    /// The span that goes furthest, or the newest snapshot if no log goes beyond that.
    fn latest(&self) -> Result<(Entry, Option<Span>)> {
        let span_of = |entry: &Entry| Span::of(entry, &self.segments);
        let at_their_ends =
            self.entries.iter().map(|entry| span_of(entry).map_or(entry.clone(), |it| it.as_snapshot()));
        let newest = catalogue::pick_among(self.storage, at_their_ends.collect(), None, Pick::Unmistakable)?;
        let entry = self.entries.iter().find(|entry| entry.name == newest.name).unwrap_or(&newest);
        let span = span_of(entry);
        // Never stop short of the last recorded change unless the person has said so.
        span.iter().try_for_each(|span| self.check_end(span))?;
        Ok((entry.clone(), span))
    }

    /// The span with the latest base that has this moment. `only` names the base.
    pub(crate) fn span_with(&self, at: At, only: Option<&str>) -> Result<Span> {
        let mut spans = self.spans();
        spans.retain(|span| only.map_or(span.base.is_whole(), |only| span.base.name == only));
        let mut having: Vec<&Span> = spans.iter().filter(|span| span.has(at)).collect();
        // A wiped member's empty recording must not make the real one ambiguous.
        let is_sound = |span: &&Span| span.as_snapshot().sidecar.is_some_and(|sidecar| !sidecar.is_doubtful());
        if having.iter().any(is_sound) {
            having.retain(is_sound);
        }
        let Some(&span) = having.first() else { return Err(self.refuse(at, &spans)) };
        match having.iter().find(|other| !span.agrees_with(other)) {
            None => Ok(span.clone()),
            Some(other) => Err(Error::Usage(format!(
                "{at} was recorded twice, of two clusters or before and after a restore. Keep --at, and name the base that \
                 you mean: {} or {}",
                self.storage.locate(&span.base.name),
                self.storage.locate(&other.base.name),
            ))),
        }
    }

    fn refuse(&self, at: At, spans: &[Span]) -> Error {
        let is_before = |moment: &Moment| at.includes(moment.revision, moment.time);
        let rank = |moment: &Moment| match at {
            At::Revision(_) => (moment.revision.cast_unsigned(), moment.time),
            At::Time(_) => (moment.time, moment.revision.cast_unsigned()),
        };
        let before = spans.iter().map(|span| span.last).filter(is_before).max_by_key(rank);
        let after = spans.iter().map(|span| span.first).filter(|moment| !is_before(moment)).min_by_key(rank);
        let damage = spans.iter().filter(|span| Some(span.last) == before).find_map(|span| {
            // Only the newest base keeps its log for certain. An older one's may have been pruned.
            self.check_end(span).err().filter(|_| after.is_none() || !span.segments.is_empty())
        });
        match Vec::from_iter(before.into_iter().chain(after)) {
            nearest if nearest.is_empty() => Error::Usage(format!(
                "--at needs a recording, or a snapshot with its .json beside it, and there is none in {}",
                self.storage.locate("")
            )),
            nearest => {
                let why =
                    damage.map_or("`kubectl muster snapshot list` shows what was.".to_owned(), |it| format!("{it}."));
                at.was_not_recorded(&why, &nearest)
            }
        }
    }
}

impl Choice {
    /// `name` is a file in `storage`. With no `at` that file is taken as it is, and with one it is the base.
    pub async fn find(
        (storage, name): (&Storage, Option<&str>),
        at: Option<At>,
        identity: Option<&Path>,
        scratch: &Path,
    ) -> Result<Self> {
        let backup = Backup::read(storage).await;
        let in_snapshots =
            backup.iter().flat_map(|it| &it.entries).filter_map(|it| Some(it.sidecar.as_ref()?.revision));
        let in_log = backup.iter().flat_map(|it| &it.segments).map(|segment| segment.extent.revision);
        let highest_revision = in_snapshots.chain(in_log).max().unwrap_or(0);
        if name.is_some() && at.is_none() {
            let base = catalogue::pick(storage, name, Pick::Newest).await?;
            return Ok(Self { base, replay: None, highest_revision });
        }
        let backup = backup?;
        let (base, span) = match at {
            Some(at) => backup.span_with(at, name).map(|span| (span.base.clone(), Some(span)))?,
            None => backup.latest()?,
        };
        if let Some(span) = span.as_ref().filter(|_| name.is_none()) {
            backup.check_proof(span, at.unwrap_or(At::Revision(span.last.revision)))?;
        }
        let Some(span) = span.filter(|span| !span.segments.is_empty()) else {
            return Ok(Self { base, replay: None, highest_revision });
        };
        let at = at.unwrap_or(At::Revision(span.last.revision));
        let log = backup.log(&span, at, identity, scratch).await?;
        let replay = spawn_blocking(move || log.find(at).map(|to| Replay { to, log }));
        Ok(Self { base, replay: Some(replay.await.context("the reading was cut short")??), highest_revision })
    }

    /// `None` for a snapshot that has no sidecar.
    pub fn moment(&self) -> Option<Moment> {
        self.replay.as_ref().map(|replay| replay.to).or(self.base.sidecar.as_ref().map(|sidecar| sidecar.moment()))
    }
}

impl Replay {
    /// Writes the snapshot of this moment into `file`, or with none into an unnamed one. Both are in `scratch`.
    pub async fn onto(self, base: Checked, file: Option<File>, scratch: &Path) -> Result<Checked> {
        let (file, scratch) = (file.map_or_else(|| room::nameless_file(scratch, 0), Ok)?, scratch.to_owned());
        let work = move || fold::write(base, (&self.log, self.to.revision), file, &scratch);
        spawn_blocking(work).await.context("the export was cut short")?
    }
}
