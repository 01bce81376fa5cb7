//! One file of the log. Its name says which frames it has, so a log can be listed without being read.

use std::{
    cmp::Reverse,
    fs::File,
    io::{BufReader, Seek},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, bail};
use muster_common::names::{ClusterId, Timeline};

use super::frame::{Frame, Frames, Header, MAGIC};
use crate::{
    encryption::Recipients,
    error::{Error, Result},
    listing::Listed,
    moment::Moment,
    sidecar::Sidecar,
    storage::Storage,
};

const MOST_LISTINGS: usize = 20;

/// A run of frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub cluster: ClusterId,
    pub timeline: Timeline,
    /// It has the changes after this revision.
    pub after: i64,
    pub revision: i64,
    pub first_frame: u64,
    pub last_frame: u64,
    /// The last frame's time.
    pub time: u64,
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub name: String,
    /// Of an open file, only as far as its last sound frame.
    pub size: u64,
    pub extent: Extent,
    /// Present if the recorder has not closed the file. It is held, because closing renames it.
    pub(super) open: Option<Arc<File>>,
    /// Why an open file could not be read to its end.
    pub damage: Option<String>,
}

impl Extent {
    pub fn of(cluster: ClusterId, frame: &Header) -> Self {
        let Header { timeline, number, after, revision, time, .. } = *frame;
        Self { cluster, timeline, after, revision, first_frame: number, last_frame: number, time }
    }

    pub fn up_to(self, frame: &Header) -> Self {
        Self { revision: frame.revision, last_frame: frame.number, time: frame.time, ..self }
    }

    /// Whether these frames belong to a base's recording, and reach the base or go beyond it.
    pub fn follows(&self, base: &Sidecar) -> bool {
        let Moment { revision, time } = base.moment();
        let is_own = base.cluster_id == self.cluster && base.timeline == Some(self.timeline);
        // The sidecar's time is rounded up to a whole second.
        is_own && (self.revision, self.time.saturating_add(1000)) >= (revision, time)
    }

    pub fn name(&self) -> String {
        let Self { cluster, timeline, after, revision, first_frame, last_frame, time } = self;
        format!("etcd-{cluster}-{timeline}-{after}-{revision}-{first_frame}-{last_frame}-{time}.log")
    }

    pub(super) fn name_while_open(&self) -> String {
        format!("etcd-{}-{}-{}-open-{}.log", self.cluster, self.timeline, self.after, self.first_frame)
    }

    /// Also returns whether the file is open. The extent of an open file then ends where it begins.
    fn parse(name: &str) -> Option<(Self, bool)> {
        let parts: Vec<&str> = name.strip_prefix("etcd-")?.strip_suffix(".log")?.split('-').collect();
        let ([cluster, timeline, after, revision, first, last, time], is_open) = match parts[..] {
            [cluster, timeline, after, "open", first] => ([cluster, timeline, after, after, first, first, "0"], true),
            _ => (parts.try_into().ok()?, false),
        };
        let extent = Self {
            cluster: cluster.parse().ok()?,
            timeline: timeline.parse().ok()?,
            after: after.parse().ok()?,
            revision: revision.parse().ok()?,
            first_frame: first.parse().ok()?,
            last_frame: last.parse().ok()?,
            time: time.parse().ok()?,
        };
        Some((extent, is_open)).filter(|_| extent.first_frame <= extent.last_frame && extent.last_frame < u64::MAX)
    }
}

impl Segment {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// A log file with this one's frames from `first_frame` on, for a bucket. `folder` is the log's own.
    pub fn copy(&self, folder: &Path, first_frame: u64, recipients: &Recipients) -> Result<(Extent, Vec<u8>)> {
        let file = match &self.open {
            Some(file) => file.try_clone().and_then(|mut file| file.rewind().map(|()| file)),
            None => File::open(folder.join(&self.name)),
        };
        let mut frames = Frames::new(BufReader::new(file.map_err(Error::unreadable)?), self.is_open());
        let (mut extent, mut bytes): (Option<Extent>, Vec<u8>) = (None, MAGIC.to_vec());
        while extent.is_none_or(|extent| extent.last_frame < self.extent.last_frame) {
            let mut frame: Frame = frames.read()?.ok_or_else(|| Error::damaged("it is cut short"))?;
            if frame.header.number >= first_frame {
                extent = Some(extent.unwrap_or(Extent::of(self.extent.cluster, &frame.header)).up_to(&frame.header));
                // The digest could confirm a guess at a value, and only the recorder needs it.
                frame.header.digest = 0;
                frame.encrypted_to(recipients)?.append_to(&mut bytes);
            }
        }
        Ok((extent.unwrap_or(self.extent), bytes))
    }

    /// Finds where an open file ends. Returns `None` if it has no sound frame yet.
    fn read_open(name: String, mut extent: Extent, file: File) -> Result<Option<Self>> {
        let (mut frames, mut is_empty) = (Frames::new(BufReader::new(&file), true), true);
        let damage = loop {
            match frames.read() {
                Ok(Some(frame)) => (extent, is_empty) = (extent.up_to(&frame.header), false),
                Ok(None) if is_empty => return Ok(None),
                Ok(None) => break None,
                Err(Error::Damaged(why)) => break Some(why),
                Err(error) => return Err(error),
            }
        };
        Ok(Some(Self { name, size: frames.offset, extent, damage, open: Some(Arc::new(file)) }))
    }
}

/// The files in a log's own storage, in the order of their frames. Of two that begin alike, the longer comes first.
pub async fn list(log: &Storage) -> anyhow::Result<Vec<Segment>> {
    let names =
        |files: &[Listed]| files.iter().map(|file| file.name.clone()).collect::<std::collections::BTreeSet<_>>();
    for _ in 0..MOST_LISTINGS {
        let files = log.files_if_any().await?;
        let segments: anyhow::Result<Vec<Segment>> = files.iter().filter_map(|file| segment(log, file)).collect();
        // A file that the recorder renames during a listing can be missed, and with it the latest changes.
        if matches!(log, Storage::Folder(_)) && names(&files) != names(&log.files_if_any().await?) {
            continue;
        }
        let mut segments = segments?;
        segments
            .sort_by_key(|Segment { extent, .. }| (extent.timeline, extent.first_frame, Reverse(extent.last_frame)));
        return Ok(segments);
    }
    bail!("the files in {} keep changing; try again", log.locate(""))
}

fn segment(log: &Storage, Listed { name, size, .. }: &Listed) -> Option<anyhow::Result<Segment>> {
    match (Extent::parse(name)?, log) {
        ((extent, false), _) => Some(Ok(Segment { name: name.clone(), size: *size, extent, open: None, damage: None })),
        ((extent, true), Storage::Folder(folder)) => {
            let read = || anyhow::Ok(Segment::read_open(name.clone(), extent, File::open(folder.join(name))?)?);
            read().with_context(|| format!("cannot read {}", log.locate(name))).transpose()
        }
        ((_, true), Storage::Bucket(_)) => None,
    }
}
