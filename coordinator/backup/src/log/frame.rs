//! The frame, which is what the recorder writes and flushes at one time. Its parser trusts nothing in the file.

use std::io::{BufRead, BufReader, Read, Write};

use anyhow::Context;
use flate2::{Compression, bufread::DeflateDecoder, write::DeflateEncoder};
use muster_common::names::Timeline;

use crate::{
    encryption::{Identities, Recipients},
    error::{Error, Result},
};

/// The first line of every log file. The number is the format's version.
pub const MAGIC: &[u8] = b"muster-log 1\n";
const CLEAR: &[u8; 4] = b"MLFc";
const ENCRYPTED: &[u8; 4] = b"MLFe";
const HEADER_BYTES: usize = 64;
/// The recorder ends a frame at 1 MiB. The rest is room for one very large value.
const LARGEST_BODY: u64 = 64 << 20;

/// It is never encrypted, so that the log can be listed, and carried on, without the key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub timeline: Timeline,
    /// The frames of a timeline are numbered from zero, with no gaps.
    pub number: u64,
    /// The previous frame's `revision`.
    pub after: i64,
    /// The last revision that is complete with this frame. The first changes of the next one may be here too.
    pub revision: i64,
    /// The log is known to have every change that etcd had made by this time, in Unix milliseconds.
    pub time: u64,
    /// A hash of the changes of `revision`, or zero. It shows whether etcd still has the history that was recorded.
    pub digest: u64,
}

pub struct Frame {
    pub header: Header,
    is_encrypted: bool,
    /// The records, compressed and perhaps then encrypted. It is empty in a frame that only moves the time on.
    body: Vec<u8>,
}

/// The frames of one file.
pub struct Frames<R> {
    file: R,
    /// The recorder had not closed the file, so a loss of power may have torn its last frame.
    may_be_torn: bool,
    /// Where the last sound frame ends.
    pub offset: u64,
}

impl Header {
    pub fn follows(&self, earlier: &Self) -> bool {
        let is_next = self.timeline == earlier.timeline && Some(self.number) == earlier.number.checked_add(1);
        is_next && self.after == earlier.revision && self.time >= earlier.time
    }
}

impl Frame {
    pub fn new(header: Header, records: &[u8], recipients: &Recipients) -> anyhow::Result<Self> {
        if records.is_empty() {
            return Ok(Self { header, is_encrypted: false, body: Vec::new() });
        }
        anyhow::ensure!(records.len() as u64 <= LARGEST_BODY / 2, "a value is larger than the log can hold");
        let mut body = DeflateEncoder::new(Vec::new(), Compression::new(3));
        body.write_all(records)?;
        Self { header, is_encrypted: false, body: body.finish()? }.encrypted_to(recipients)
    }

    /// Does nothing if there are no recipients, or nothing is left to hide.
    pub fn encrypted_to(self, recipients: &Recipients) -> anyhow::Result<Self> {
        if self.is_encrypted || self.body.is_empty() || !recipients.encrypt() {
            return Ok(self);
        }
        let body = recipients.seal(&self.body).context("cannot encrypt the log")?;
        Ok(Self { is_encrypted: true, body, ..self })
    }

    pub fn append_to(&self, file: &mut Vec<u8>) {
        let (Header { timeline, number, after, revision, time, digest }, start) = (self.header, file.len());
        file.extend(if self.is_encrypted { ENCRYPTED } else { CLEAR });
        let fields = [timeline.0, number, after.cast_unsigned(), revision.cast_unsigned(), time, digest];
        file.extend(fields.into_iter().flat_map(u64::to_le_bytes));
        file.extend([self.body.len() as u32, crc32c::crc32c(&self.body)].into_iter().flat_map(u32::to_le_bytes));
        file.extend(crc32c::crc32c(&file[start..]).to_le_bytes());
        file.extend(&self.body);
    }

    /// The bytes of its records. `identities` is needed only if it is encrypted.
    pub fn records(&self, identities: Option<&Identities>) -> Result<Vec<u8>> {
        let compressed: Box<dyn BufRead> = match identities {
            _ if self.body.is_empty() => return Ok(Vec::new()),
            _ if !self.is_encrypted => Box::new(self.body.as_slice()),
            Some(identities) => Box::new(BufReader::new(identities.decrypt(self.body.as_slice())?)),
            None => return Err(Identities::needed()),
        };
        let mut records: Vec<u8> = Vec::with_capacity(self.body.len().saturating_mul(8).min(1 << 20));
        DeflateDecoder::new(compressed).take(LARGEST_BODY).read_to_end(&mut records).map_err(Error::unreadable)?;
        match records.len() as u64 {
            LARGEST_BODY => Err(Error::damaged("a frame is larger than any that muster writes")),
            _ => Ok(records),
        }
    }

    /// Returns the frame with no body yet, and the length and the checksum that the body must have.
    fn parse_header(bytes: &[u8]) -> Option<(Self, u64, u32)> {
        let (marker, rest) = bytes.get(..HEADER_BYTES)?.split_first_chunk::<4>()?;
        if marker != CLEAR && marker != ENCRYPTED {
            return None;
        }
        let (wide, narrow) = rest.split_at(48);
        let [timeline, number, after, revision, time, digest] =
            <[[u8; 8]; 6]>::try_from(wide.as_chunks().0).ok()?.map(u64::from_le_bytes);
        let [length, of_body, of_header] = <[[u8; 4]; 3]>::try_from(narrow.as_chunks().0).ok()?.map(u32::from_le_bytes);
        let (after, revision) = (after.try_into().ok()?, revision.try_into().ok()?);
        let header = Header { timeline: Timeline(timeline), number, after, revision, time, digest };
        let is_sound = of_header == crc32c::crc32c(&bytes[..HEADER_BYTES - 4]) && after <= revision;
        let frame = Self { header, is_encrypted: marker == ENCRYPTED, body: Vec::new() };
        (is_sound && u64::from(length) <= LARGEST_BODY).then_some((frame, length.into(), of_body))
    }
}

impl<R: Read> Frames<R> {
    pub fn new(file: R, may_be_torn: bool) -> Self {
        Self { file, may_be_torn, offset: 0 }
    }

    /// The next frame, or `None` at the file's end. Do not call it again after that, or after an error.
    pub fn read(&mut self) -> Result<Option<Frame>> {
        if self.offset == 0 {
            let line = self.take(MAGIC.len() as u64)?;
            if line != MAGIC {
                let version = line.strip_prefix(b"muster-log ").and_then(<[u8]>::first);
                return match version {
                    Some(b'2'..=b'9') => {
                        Err(Error::Usage("a later release wrote it; use that release's plugin".into()))
                    }
                    _ => self.end_or_damage(Vec::new(), "it does not begin as a log does"),
                };
            }
            self.offset = MAGIC.len() as u64;
        }
        let header = self.take(HEADER_BYTES as u64)?;
        let Some((mut frame, length, checksum)) = Frame::parse_header(&header) else {
            return match header.split_first() {
                None => Ok(None),
                // The recorder may be writing this very frame, so do not look at what has come since.
                Some(_) if self.may_be_torn && header.len() < HEADER_BYTES => Ok(None),
                Some((_, rest)) => self.end_or_damage(rest.to_vec(), "a frame's header is not as it was written"),
            };
        };
        frame.body = self.take(length)?;
        if self.may_be_torn && (frame.body.len() as u64) < length {
            return Ok(None);
        }
        if frame.body.len() as u64 != length || crc32c::crc32c(&frame.body) != checksum {
            return self.end_or_damage(Vec::new(), "a frame is not as it was written");
        }
        self.offset += HEADER_BYTES as u64 + length;
        Ok(Some(frame))
    }

    /// The frames in about this many bytes, and whether the file ends after them.
    pub(super) fn read_ahead(&mut self, bytes: u64) -> (Vec<Frame>, Result<bool>) {
        let (mut frames, until): (Vec<Frame>, u64) = (Vec::new(), self.offset + bytes);
        while self.offset < until {
            match self.read() {
                Ok(Some(frame)) => frames.push(frame),
                end => return (frames, end.map(|_| true)),
            }
        }
        (frames, Ok(false))
    }

    /// Each frame is flushed before the next is written. So a bad frame is a torn end only if no other comes after it.
    fn end_or_damage(&mut self, mut rest: Vec<u8>, why: &str) -> Result<Option<Frame>> {
        if self.may_be_torn {
            rest.extend(self.take(LARGEST_BODY)?);
            if rest.windows(HEADER_BYTES).all(|bytes| Frame::parse_header(bytes).is_none()) {
                return Ok(None);
            }
        }
        Err(Error::damaged(format!("{why}, at byte {}", self.offset)))
    }

    fn take(&mut self, most: u64) -> Result<Vec<u8>> {
        let mut bytes: Vec<u8> = Vec::new();
        self.file.by_ref().take(most).read_to_end(&mut bytes).map_err(Error::unreadable)?;
        Ok(bytes)
    }
}
