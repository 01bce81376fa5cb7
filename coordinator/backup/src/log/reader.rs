//! Reads the log that follows a base. It checks that no frame and no change is missing, and never bridges a gap.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use muster_common::names::Timeline;

use super::{
    frame::{Frames, Header},
    record::{Change, Lease, Record},
    segment::Segment,
    unpack::{self, Unpacked},
};
use crate::{
    encryption::Identities,
    error::{Error, Result},
    moment::{At, Moment},
    room,
    storage::Storage,
};

/// The recorder checks twice a second that it is up to date. After a longer pause it cannot say when a change was made.
const LONGEST_PAUSE_MS: u64 = 2500;
/// A lease's TTL has to be asked for, so it may be recorded a few frames after the change that uses it.
const FRAMES_UNTIL_LEASES: u64 = 8;
/// How much of a file is read before it is unpacked. That is usually all of it, as the recorder closes a file at 2 MiB.
const READ_AHEAD_BYTES: u64 = 4 << 20;
const MOST_HELPERS: usize = 4;

pub struct Log {
    base: Moment,
    files: Vec<LogFile>,
    identities: Option<Identities>,
    /// How many threads unpack frames for the one that reads.
    helpers: usize,
}

struct LogFile {
    segment: Segment,
    place: String,
    bytes: Bytes,
}

enum Bytes {
    At(PathBuf),
    /// From this offset in a file that is held open.
    Within(Arc<File>, u64),
}

/// What [`Log::read`] comes across.
pub enum Item<'a> {
    Change(&'a Change),
    Lease(Lease),
    /// The end of a frame.
    Frame(&'a Header),
}

impl Log {
    /// `segments` must follow one another, and the first must reach `base`. Those in a bucket are downloaded.
    pub async fn fetch(
        (log, segments): (&Storage, &[Segment]),
        base: Moment,
        identity: Option<&Path>,
        scratch: &Path,
    ) -> Result<Self> {
        let (mut files, mut downloads): (Vec<LogFile>, Option<Arc<File>>) = Default::default();
        for segment in segments {
            let place = log.locate(&segment.name);
            let bytes = match (log, &segment.open) {
                (_, Some(file)) => Bytes::Within(file.clone(), 0),
                (Storage::Folder(folder), None) => Bytes::At(folder.join(&segment.name)),
                (Storage::Bucket(bucket), None) => {
                    let file = match &downloads {
                        Some(file) => file,
                        None => {
                            let size = segments.iter().fold(0, |sum: u64, segment| sum.saturating_add(segment.size));
                            downloads.insert(Arc::new(room::nameless_file(scratch, size)?))
                        }
                    };
                    let offset = file.metadata().map_err(Error::unreadable)?.len();
                    let downloaded = bucket.download(&segment.name, segment.size, file).await;
                    downloaded.with_context(|| format!("cannot read {place}; if a recorder is running, try again"))?;
                    Bytes::Within(file.clone(), offset)
                }
            };
            files.push(LogFile { segment: segment.clone(), place, bytes });
        }
        let identities = identity.map(|path| Identities::read(Some(path))).transpose()?;
        Ok(Self { base, files, identities, helpers: 0 })
    }

    /// For when a person is waiting. The recorder's own reading keeps to one core, so as to leave etcd the rest.
    pub fn on_several_cores(self) -> Self {
        Self { helpers: std::thread::available_parallelism().map_or(0, |cores| cores.get().min(MOST_HELPERS)), ..self }
    }

    /// The revision that `at` means, and its time.
    pub fn find(&self, at: At) -> Result<Moment> {
        let (mut found, mut checked_at, mut next_at) = (self.base, self.base.time, None::<u64>);
        let mut first_check_after: Option<Moment> = None;
        if at == At::Revision(self.base.revision) {
            return Ok(found);
        }
        self.read(|item| {
            match (item, at) {
                (Item::Change(change), _) if at.includes(change.revision, change.time) => {
                    found = Moment { revision: change.revision, time: change.time.max(self.base.time) };
                }
                (Item::Change(change), _) => _ = next_at.get_or_insert(change.time),
                (Item::Frame(frame), At::Revision(revision)) if frame.revision >= revision => return stop(),
                (Item::Frame(frame), At::Time(time)) if frame.time >= time => {
                    first_check_after = Some(Moment { revision: frame.revision, time: frame.time });
                    return stop();
                }
                (Item::Frame(frame), _) => checked_at = checked_at.max(frame.time),
                (Item::Lease(_), _) => {}
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let (At::Time(time), Some(after)) = (at, first_check_after) else { return Ok(found) };
        let before = Moment { time: checked_at.max(found.time), ..found };
        // Changes that the recorder fetched after a pause may have been made at any time during that pause.
        let was_caught_up_later = next_at.is_some_and(|next_at| next_at <= after.time);
        if was_caught_up_later && after.time.saturating_sub(checked_at) > LONGEST_PAUSE_MS && before.time < time {
            let why = "The recorder was not running then, or was behind, so it has those changes but not their times.";
            return Err(at.was_not_recorded(why, &[before, after]));
        }
        Ok(found)
    }

    /// Shows `visit` each change after the base, up to and including `revision`. Returns the leases that it met.
    pub fn changes(&self, revision: i64, mut visit: impl FnMut(&Change) -> Result<()>) -> Result<Vec<Lease>> {
        let (mut leases, mut ends_in) = (Vec::<Lease>::new(), None::<u64>);
        if revision <= self.base.revision {
            return Ok(leases);
        }
        let read = self.read(|item| {
            match item {
                Item::Change(change) if change.revision <= revision => visit(change)?,
                Item::Lease(lease) => leases.push(lease),
                Item::Frame(frame) if frame.revision >= revision => {
                    if frame.number - *ends_in.get_or_insert(frame.number) >= FRAMES_UNTIL_LEASES {
                        return stop();
                    }
                }
                Item::Change(_) | Item::Frame(_) => {}
            }
            Ok(ControlFlow::Continue(()))
        });
        match ends_in {
            // Damage beyond the revision costs a lease's TTL at most.
            Some(_) => Ok(leases),
            None => read.and(Err(Error::Refused(format!("the log ends before revision {revision}")))),
        }
    }

    /// Reads every frame.
    pub fn check(&self) -> Result<()> {
        self.read(|_| Ok(ControlFlow::Continue(())))
    }

    /// Damage is refused with the file's name and the last good moment.
    fn read(&self, mut visit: impl FnMut(Item) -> Result<ControlFlow<()>>) -> Result<()> {
        let mut position = Position { frame: None, change: (self.base.revision, u64::MAX), good: self.base };
        for file in &self.files {
            match self.read_file(file, &mut position, &mut visit) {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) => break,
                Err(Error::Damaged(why)) => return Err(position.good.is_last_before(&file.place, &why)),
                Err(Error::Usage(why)) => return Err(Error::Usage(format!("{}: {why}", file.place))),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn read_file(
        &self,
        file: &LogFile,
        position: &mut Position,
        visit: &mut impl FnMut(Item) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let opened = file.open().with_context(|| format!("cannot read {}", file.place))?;
        let (mut frames, extent) = (Frames::new(BufReader::with_capacity(1 << 16, opened), false), file.segment.extent);
        loop {
            let (ahead, end) = frames.read_ahead(READ_AHEAD_BYTES);
            let flow = unpack::in_order(&ahead, self.identities.as_ref(), self.helpers, |unpacked| {
                for (header, records) in ahead.iter().map(|frame| &frame.header).zip(unpacked) {
                    if self.is_next(header, extent.timeline, position)?
                        && self.read_frame(header, records, position, visit)?.is_break()
                    {
                        return stop();
                    }
                }
                Ok(ControlFlow::Continue(()))
            });
            if flow?.is_break() {
                return stop();
            }
            // Damage counts only now, so that the sound frames before it have been read.
            if end? {
                break;
            }
        }
        match position.frame {
            Some(last) if extent.up_to(&last) == extent => Ok(ControlFlow::Continue(())),
            _ => Err(Error::damaged("it does not end where its name says")),
        }
    }

    /// False for a frame that has been read already, since files may overlap.
    fn is_next(&self, frame: &Header, timeline: Timeline, position: &Position) -> Result<bool> {
        if position.frame.is_some_and(|last| frame.timeline == last.timeline && frame.number <= last.number) {
            return Ok(false);
        }
        let is_first = frame.timeline == timeline && frame.after <= self.base.revision;
        match position.frame.map_or(is_first, |last| frame.follows(&last)) {
            true => Ok(true),
            false => Err(Error::damaged("its frames do not follow on from the earlier ones")),
        }
    }

    fn read_frame(
        &self,
        frame: &Header,
        records: Unpacked,
        position: &mut Position,
        visit: &mut impl FnMut(Item) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        position.frame = Some(*frame);
        if frame.revision < self.base.revision {
            return Ok(ControlFlow::Continue(()));
        }
        for record in Record::all_in(&records?) {
            let item = match &record? {
                Record { change: Some(change), .. } if position.take(change)? => visit(Item::Change(change)),
                Record { lease: Some(lease), .. } => visit(Item::Lease(*lease)),
                _ => continue,
            };
            if item?.is_break() {
                return stop();
            }
        }
        if position.change.0 < frame.revision {
            return Err(Error::damaged(format!("revision {} is missing from it", position.change.0 + 1)));
        }
        position.good = Moment { revision: frame.revision, time: frame.time.max(self.base.time) };
        visit(Item::Frame(frame))
    }
}

/// How far the log has been read.
struct Position {
    frame: Option<Header>,
    /// The last change's revision, and its index within that.
    change: (i64, u64),
    good: Moment,
}

impl Position {
    /// Returns whether the change is new. A recorder that was cut off within a transaction records it again in full.
    fn take(&mut self, change: &Change) -> Result<bool> {
        let ((revision, index), next) = (self.change, (change.revision, change.index));
        if next <= self.change {
            return Ok(false);
        }
        if next != (revision, index.saturating_add(1)) && next != (revision.saturating_add(1), 0) {
            return Err(Error::damaged(format!("a change after revision {revision} is missing from it")));
        }
        self.change = next;
        Ok(true)
    }
}

impl LogFile {
    fn open(&self) -> io::Result<impl Read> {
        let (mut file, offset) = match &self.bytes {
            Bytes::At(path) => (File::open(path)?, 0),
            Bytes::Within(file, offset) => (file.try_clone()?, *offset),
        };
        file.seek(SeekFrom::Start(offset))?;
        Ok(file.take(self.segment.size))
    }
}

fn stop() -> Result<ControlFlow<()>> {
    Ok(ControlFlow::Break(()))
}
