//! The layout of the log. A file is a row of frames: eight bytes of length, a protobuf record, and padding up to eight.

use std::io::Read;

use prost::Message;

use crate::error::{Error, Result};

/// The size limit for one record. etcd's requests are under 10 MiB.
const LONGEST: u64 = 64 << 20;
const LENGTH_BYTES: u64 = 8;
/// A disk writes this much whole or not at all.
const SECTOR: u64 = 512;

pub const METADATA: i64 = 1;
pub const ENTRY: i64 = 2;
pub const STATE: i64 = 3;
pub const CHECKSUM: i64 = 4;
pub const SNAPSHOT: i64 = 5;

#[derive(Message)]
pub struct Record {
    #[prost(int64, tag = "1")]
    pub kind: i64,
    #[prost(uint32, tag = "2")]
    pub checksum: u32,
    #[prost(bytes = "vec", tag = "3")]
    pub data: Vec<u8>,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(uint64, tag = "2")]
    pub cluster: u64,
}

pub const REQUEST: i32 = 0;
pub const CONF_CHANGE: i32 = 1;

#[derive(Message)]
pub struct Entry {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(uint64, tag = "3")]
    pub index: u64,
    #[prost(bytes = "vec", tag = "4")]
    pub data: Vec<u8>,
}

pub const REMOVAL: i32 = 1;

#[derive(Message)]
pub struct ConfChange {
    #[prost(int32, tag = "2")]
    pub kind: i32,
    #[prost(uint64, tag = "3")]
    pub member: u64,
    #[prost(bytes = "vec", tag = "4")]
    pub context: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct HardState {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint64, tag = "2")]
    pub vote: u64,
    #[prost(uint64, tag = "3")]
    pub commit: u64,
}

#[derive(Message)]
pub struct Snapshot {
    #[prost(uint64, tag = "1")]
    pub index: u64,
}

pub struct Frame {
    /// Where its record begins in the file.
    start: u64,
    length: u64,
    padding: u64,
    /// The record and its padding. Shorter than `length + padding` if the file ends early.
    bytes: Vec<u8>,
}

impl Frame {
    /// Returns `None` at the end of the log. etcd preallocates files with zeros, so a zero length is the end too.
    pub fn read(file: &mut impl Read, offset: u64) -> Result<Option<Self>> {
        let mut take = |count: u64| -> Result<Vec<u8>> {
            let mut bytes: Vec<u8> = Vec::new();
            file.by_ref().take(count).read_to_end(&mut bytes).map_err(Error::unreadable)?;
            Ok(bytes)
        };
        let header = take(LENGTH_BYTES)?.try_into().map_or(0, u64::from_le_bytes);
        let (length, padding) = (header & (u64::MAX >> 8), if header >> 63 == 1 { header >> 56 & 7 } else { 0 });
        match length {
            0 => Ok(None),
            1..=LONGEST => {
                Ok(Some(Self { start: offset + LENGTH_BYTES, length, padding, bytes: take(length + padding)? }))
            }
            _ => Err(Error::damaged(format!("the record at byte {offset} is larger than any that etcd writes"))),
        }
    }

    pub fn record(&self) -> Option<Record> {
        Record::decode(self.bytes.get(..self.length as usize).filter(|_| !self.is_cut_short())?).ok()
    }

    /// Whether only part of the frame reached the disk. Like etcd, this treats an all-zero sector as a torn write.
    pub fn is_torn(&self) -> bool {
        let in_first_sector = ((SECTOR - self.start % SECTOR) as usize).min(self.bytes.len());
        let (first, rest) = self.bytes.split_at(in_first_sector);
        let mut sectors = [first].into_iter().chain(rest.chunks(SECTOR as usize));
        self.is_cut_short() || sectors.any(|sector| sector.iter().all(|&byte| byte == 0))
    }

    pub fn end(&self) -> u64 {
        self.start + self.length + self.padding
    }

    fn is_cut_short(&self) -> bool {
        (self.bytes.len() as u64) < self.length + self.padding
    }
}

impl Record {
    pub fn framed(&self) -> Vec<u8> {
        let bytes = self.encode_to_vec();
        let padding = bytes.len().next_multiple_of(LENGTH_BYTES as usize) - bytes.len();
        let header = bytes.len() as u64 | if padding > 0 { (0x80 | padding as u64) << 56 } else { 0 };
        [&header.to_le_bytes()[..], &bytes, &vec![0; padding]].concat()
    }
}
