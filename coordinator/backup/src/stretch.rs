//! A backup as one history: the stretches that were recorded without a gap, and the writes in each.

use std::{path::Path, sync::Arc};

use muster_common::{clock::unix_millis, names::ClusterId};
use prost::Message;

use crate::{
    backup::Backup,
    catalogue::{self, Entry, Pick},
    error::{Error, Result},
    log::Log,
    moment::{At, Moment},
    open::{self, Checked},
    row::{KeyValue, Row},
    rows,
    span::Span,
    storage::Storage,
};

/// The part of a history that is wanted. The stretches may begin earlier, since each begins with a base.
#[derive(Clone, Copy, Default)]
pub struct Period {
    pub since: Option<At>,
    pub until: Option<At>,
}

/// One base, and its log up to where the next stretch takes over.
pub struct Stretch {
    pub base: Entry,
    /// `None` for a snapshot that another tool saved. Its revision is not known until it is opened.
    span: Option<Span>,
    pub first: Moment,
    pub last: Moment,
    /// Whether a base that this log leads from or to has failed its proof.
    pub has_failed_proof: bool,
    /// Why the log cannot be read beyond `last`, if there should be more.
    pub damage: Option<String>,
}

/// How far a base is checked before it is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// Enough for showing names and times.
    Structure,
    /// Needed before any of its bytes go back into etcd.
    Hashes,
}

/// An opened stretch.
pub struct Writes {
    base: Checked,
    log: Option<Log>,
    pub first: Moment,
    pub last: Moment,
}

/// One put or deletion.
pub struct Write<'a> {
    pub key: &'a [u8],
    pub revision: i64,
    /// In Unix milliseconds. `None` in a base, as etcd keeps no times.
    pub time: Option<u64>,
    pub is_deletion: bool,
    row: Row<'a>,
}

/// Decoding only this field passes over the value without a copy.
#[derive(Message)]
struct Key {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
}

impl Stretch {
    /// Newest first, and never none. `name` is a file in `storage`, and then that base and its log are all there is.
    pub async fn list((storage, name): (&Storage, Option<&str>), period: Period) -> Result<Vec<Self>> {
        let backup = Backup::read(storage).await?;
        let mut spans = backup.spans();
        spans.retain(|span| name.map_or(span.base.is_whole(), |name| span.base.name == name));
        if spans.is_empty() {
            let base = catalogue::pick(storage, name, Pick::Newest).await?;
            let saved = Moment { revision: 0, time: base.modified.saturating_mul(1000) };
            return Ok(vec![Self {
                base,
                span: None,
                first: saved,
                last: saved,
                has_failed_proof: false,
                damage: None,
            }]);
        }
        let mut next = match period.until {
            Some(at) => backup.span_with(at, name).map(|it| spans.iter().find(|span| span.base == it.base))?,
            None => newest(storage, &spans)?,
        };
        let mut stretches: Vec<Self> = Vec::new();
        while let Some(reaching) = next {
            let span = start_of(reaching, &spans, period);
            let mut stretch = Self::of(span, &backup);
            stretch.has_failed_proof &= name.is_none();
            // Two hosts' recordings overlap in a bucket, and each write must count once.
            if let Some(later) = stretches.last().filter(|later| stretch.reaches(later)) {
                (stretch.last, stretch.damage) = (later.first, None);
            }
            stretches.push(stretch);
            let is_earlier = |other: &&Span| other.first.time < span.first.time && is_same_history(other, span);
            let earlier = spans.iter().filter(is_earlier).max_by_key(|other| other.last.time);
            next = earlier.filter(|_| !begins_in_time(span, period));
        }
        Ok(stretches)
    }

    fn of(span: &Span, backup: &Backup) -> Self {
        let mut bases = backup.entries.iter().flat_map(|entry| &entry.sidecar);
        Self {
            base: span.base.clone(),
            span: Some(span.clone()),
            first: span.first,
            last: span.last,
            has_failed_proof: bases
                .any(|base| base.has_failed_proof() && (span.leads_to(base) || *base == span.sidecar)),
            damage: backup.check_end(span).err().map(|error| error.to_string()),
        }
    }

    pub fn has_log(&self) -> bool {
        self.span.as_ref().is_some_and(|span| !span.segments.is_empty())
    }

    /// Whether no write between this stretch and a later one is missing.
    pub fn reaches(&self, later: &Self) -> bool {
        let has_its_base = (self.first.revision..=self.last.revision).contains(&later.first.revision);
        // A sidecar's time is rounded up to a whole second.
        self.cluster() == later.cluster() && has_its_base && self.last.time.saturating_add(1000) >= later.first.time
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.base.sidecar.as_ref().map(|sidecar| sidecar.cluster_id)
    }

    pub async fn open(
        &self,
        storage: &Storage,
        identity: Option<&Path>,
        scratch: &Path,
        trust: Trust,
    ) -> Result<Writes> {
        let base = match &self.span {
            Some(span) if trust == Trust::Structure => {
                open::unhashed((storage, &self.base), &span.sidecar, identity, scratch).await?
            }
            _ => open::check((storage, &self.base), identity, scratch, Arc::new(|_| {})).await?,
        };
        let Some(span) = &self.span else {
            let saved = Moment { revision: base.contents.revision, ..self.first };
            return Ok(Writes { base, log: None, first: saved, last: saved });
        };
        let files = (&storage.log(), span.segments_until(At::Revision(self.last.revision)));
        let log = Log::fetch(files, span.first, identity, scratch).await?.on_several_cores();
        Ok(Writes { base, log: Some(log), first: self.first, last: self.last })
    }
}

/// The span that was recorded last, of the cluster that was saved last.
fn newest<'a>(storage: &Storage, spans: &'a [Span]) -> Result<Option<&'a Span>> {
    let furthest = catalogue::pick_among(storage, spans.iter().map(Span::as_snapshot).collect(), None, Pick::Newest)?;
    let furthest = spans.iter().find(|span| span.base.name == furthest.name);
    // A restore by hand lowers the revision, so the span that goes furthest need not be the last.
    let is_later = |span: &&Span| {
        furthest.is_some_and(|it| is_same_history(span, it) && (it.last.time..unix_millis()).contains(&span.first.time))
    };
    Ok(spans.iter().filter(is_later).max_by_key(|span| span.last.time).or(furthest))
}

/// Of the bases that lead to the end of a span: the latest that is early enough, or else the earliest.
fn start_of<'a>(reaching: &'a Span, spans: &'a [Span], period: Period) -> &'a Span {
    let bases = || spans.iter().filter(|span| span.leads_to(&reaching.sidecar) && span.last == reaching.last);
    let own_timeline = || spans.iter().filter(|span| reaching.leads_to(&span.sidecar) && span.last == reaching.last);
    let in_time = bases().chain(own_timeline()).filter(|span| begins_in_time(span, period));
    let start = in_time.max_by_key(|span| span.first.time).or(bases().min_by_key(|span| span.first.time));
    start.unwrap_or(reaching)
}

fn begins_in_time(span: &Span, period: Period) -> bool {
    period.since.is_some_and(|since| since.includes(span.first.revision, span.first.time))
}

/// A recovery gives etcd a new cluster ID, and the objects in it are still the same cluster's.
fn is_same_history(earlier: &Span, later: &Span) -> bool {
    let (earlier, later) = (&earlier.sidecar, &later.sidecar);
    let is_same_kubernetes = earlier.kubernetes_uid.is_some() && earlier.kubernetes_uid == later.kubernetes_uid;
    !earlier.is_doubtful() && (is_same_kubernetes || !earlier.is_of_another_cluster(later))
}

impl Writes {
    /// The base's rows: each key's last version, and any earlier ones that etcd had not compacted.
    pub fn in_base(&mut self, mut visit: impl FnMut(&Write) -> Result<()>) -> Result<()> {
        rows::each(&mut self.base, None, |row| Write::show(row, None, &mut visit)).map(drop)
    }

    pub fn in_log(&self, mut visit: impl FnMut(&Write) -> Result<()>) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        log.changes(self.last.revision, |change| Write::show(change.row(), Some(change.time), &mut visit)).map(drop)
    }

    /// All of them, in order.
    pub fn each(&mut self, mut visit: impl FnMut(&Write) -> Result<()>) -> Result<()> {
        self.in_base(&mut visit)?;
        self.in_log(visit)
    }

    /// The revision that `at` means, which must lie in this stretch.
    pub fn revision_at(&self, at: At) -> Result<i64> {
        match (at, &self.log) {
            (At::Revision(revision), _) => Ok(revision),
            (At::Time(_), Some(log)) => Ok(log.find(at)?.revision),
            (At::Time(_), None) => Ok(self.last.revision),
        }
    }
}

impl Write<'_> {
    fn show(row: Row, time: Option<u64>, visit: &mut impl FnMut(&Write) -> Result<()>) -> Result<()> {
        let Row { revision, is_deletion, value, .. } = row;
        let Key { key } = Key::decode(value).map_err(|_| Error::damaged(format!("revision {revision} has no key")))?;
        // A restore raises the revision with a row that has no key.
        if key.is_empty() { Ok(()) } else { visit(&Write { key: &key, revision, time, is_deletion, row }) }
    }

    pub fn decode(&self) -> Result<KeyValue> {
        self.row.decode()
    }

    /// What it takes in etcd's database: the key, the value, and a few bytes more.
    pub fn bytes(&self) -> u64 {
        self.row.value.len() as u64
    }
}
