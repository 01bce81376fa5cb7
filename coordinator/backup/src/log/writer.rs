//! Appends frames to the log in a folder.

use std::{
    fs::{self, File},
    io::{BufReader, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_common::names::{ClusterId, Timeline};

use super::{
    frame::{Frame, Frames, Header, MAGIC},
    segment::{Extent, Segment},
};
use crate::{encryption::Recipients, folder};

/// A file is closed at this size, or after this many frames, which is some minutes. Files are pruned and copied whole.
const LARGEST_FILE: u64 = 2 << 20;
const MOST_FRAMES: u64 = 1000;

pub struct Writer {
    folder: PathBuf,
    recipients: Arc<Recipients>,
    pub cluster: ClusterId,
    /// The last frame that is on the disk.
    pub head: Header,
    open: Option<(File, Extent)>,
    /// A write has failed. Its records are lost and its frame may be torn, so nothing may follow it.
    is_broken: bool,
}

impl Writer {
    /// Begins a timeline, which will have the changes after `revision`.
    pub fn begin(
        folder: &Path,
        recipients: Arc<Recipients>,
        (cluster, timeline): (ClusterId, Timeline),
        (revision, time): (i64, u64),
    ) -> anyhow::Result<Self> {
        folder::make(folder)?;
        let head = Header { timeline, number: 0, after: revision, revision, time, digest: 0 };
        let mut writer = Self { folder: folder.to_owned(), recipients, cluster, head, open: None, is_broken: false };
        writer.write(head, &[]).map(|()| writer)
    }

    /// Carries on after a timeline's last file. Returns `None` if that file is damaged.
    pub fn resume(folder: &Path, recipients: Arc<Recipients>, last: &Segment) -> anyhow::Result<Option<Self>> {
        let file = File::options().read(true).append(true).open(folder.join(&last.name))?;
        let (mut frames, mut head) = (Frames::new(BufReader::new(&file), last.is_open()), None::<Header>);
        while let Ok(Some(frame)) = frames.read() {
            head = Some(frame.header);
        }
        let is_whole = |head: &Header| last.damage.is_none() && last.extent.up_to(head) == last.extent;
        let Some(head) = head.filter(is_whole) else { return Ok(None) };
        let mut writer = Self {
            folder: folder.to_owned(),
            recipients,
            cluster: last.extent.cluster,
            head,
            open: None,
            is_broken: false,
        };
        if last.is_open() {
            // Cut the torn end off. In a closed file it would count as damage.
            file.set_len(last.size)?;
            file.sync_all()?;
            writer.open = Some((file, last.extent));
            writer.close()?;
        }
        Ok(Some(writer))
    }

    /// Returns once the frame is on the disk. After an error, only [`Self::resume`] can carry on.
    pub fn append(&mut self, records: &[u8], (revision, digest): (i64, u64), time: u64) -> anyhow::Result<()> {
        let (number, after) = (self.head.number + 1, self.head.revision);
        self.write(Header { number, after, revision, time, digest, ..self.head }, records)
    }

    /// Call only between two revisions. Pruning goes by whole revisions, and could take the beginning of a split one.
    pub fn close_if_full(&mut self) -> anyhow::Result<()> {
        let Some((file, extent)) = &self.open else { return Ok(()) };
        let is_full = file.metadata()?.len() >= LARGEST_FILE || extent.last_frame - extent.first_frame >= MOST_FRAMES;
        if is_full { self.close() } else { Ok(()) }
    }

    pub fn close(&mut self) -> anyhow::Result<()> {
        let Some((_, extent)) = self.open.take().filter(|_| !self.is_broken) else { return Ok(()) };
        fs::rename(self.folder.join(extent.name_while_open()), self.folder.join(extent.name()))?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }

    fn write(&mut self, header: Header, records: &[u8]) -> anyhow::Result<()> {
        anyhow::ensure!(!std::mem::replace(&mut self.is_broken, true), "an earlier write has failed");
        let mut bytes: Vec<u8> = Vec::new();
        let (file, extent) = match &mut self.open {
            Some(open) => open,
            none => {
                let extent = Extent::of(self.cluster, &header);
                // A file that already has this name has no sound frame, or the writer would have resumed after it.
                let path = self.folder.join(extent.name_while_open());
                let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
                File::open(&self.folder)?.sync_all()?;
                bytes.extend(MAGIC);
                none.insert((file, extent))
            }
        };
        Frame::new(header, records, &self.recipients)?.append_to(&mut bytes);
        file.write_all(&bytes)?;
        file.sync_data()?;
        anyhow::ensure!(file.metadata()?.nlink() > 0, "the log has been deleted");
        (*extent, self.head, self.is_broken) = (extent.up_to(&header), header, false);
        Ok(())
    }
}
