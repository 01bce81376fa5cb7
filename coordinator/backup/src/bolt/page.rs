//! The layout of one page. Every number is little-endian, and every offset is checked.

use std::cell::Cell;

use crate::error::{Error, Result};

pub const HEADER_BYTES: usize = 16;
/// The size of one entry in the table that begins a branch or a leaf. The table has an entry for each key.
pub const ELEMENT_BYTES: usize = 16;
const BUCKET_HEADER_BYTES: usize = 16;

pub const BRANCH_FLAG: u16 = 0x01;
pub const LEAF_FLAG: u16 = 0x02;
pub const META_FLAG: u16 = 0x04;
const FREE_LIST_FLAG: u16 = 0x10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Branch,
    Leaf,
    FreeList,
}

pub struct Header {
    pub number: u64,
    pub kind: Kind,
    count: usize,
    /// How many overflow pages follow this one.
    pub overflow: u64,
}

pub struct Page<'a> {
    pub header: Header,
    bytes: &'a [u8],
}

pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub is_bucket: bool,
}

pub enum Root<'a> {
    Page(u64),
    /// A small bucket keeps its only leaf inside its own record.
    Inline(Page<'a>),
}

pub fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn bucket_root(record: &[u8]) -> Result<Root<'_>> {
    match u64_at(record, 0).zip(record.get(BUCKET_HEADER_BYTES..)) {
        Some((0, inline)) => Page::new(inline).map(Root::Inline),
        Some((number, _)) => Ok(Root::Page(number)),
        None => Err(Error::damaged("a bucket's record is cut short")),
    }
}

impl Header {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let flags_and_count = u32_at(bytes, 8)?;
        let kind = match flags_and_count as u16 {
            BRANCH_FLAG => Kind::Branch,
            LEAF_FLAG => Kind::Leaf,
            FREE_LIST_FLAG => Kind::FreeList,
            _ => return None,
        };
        let (count, overflow) = ((flags_and_count >> 16) as usize, u32_at(bytes, 12)?.into());
        Some(Self { number: u64_at(bytes, 0)?, kind, count, overflow })
    }
}

impl<'a> Page<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let header = Header::read(bytes).ok_or_else(|| Error::damaged("a page has been overwritten"))?;
        Ok(Self { header, bytes })
    }

    /// Each child's lowest key, and its page's number.
    pub fn children(&self) -> Result<impl Iterator<Item = Result<(&'a [u8], u64)>>> {
        if self.header.count == 0 {
            return Err(self.malformed());
        }
        self.elements(Kind::Branch, |element| {
            let (offset, key_bytes) = (u32_at(element, 0)? as usize, u32_at(element, 4)? as usize);
            Some((element.get(offset..)?.get(..key_bytes)?, u64_at(element, 8)?))
        })
    }

    pub fn records(&self) -> Result<impl Iterator<Item = Result<Record<'a>>>> {
        // Records that overlap could make one page take hours to read.
        let room = Cell::new(self.bytes.len());
        self.elements(Kind::Leaf, move |element| {
            let [flags, offset, key_bytes, value_bytes] = [0, 4, 8, 12].map(|at| u32_at(element, at));
            let (key, rest) = element.get(offset? as usize..)?.split_at_checked(key_bytes? as usize)?;
            let record = Record { key, value: rest.get(..value_bytes? as usize)?, is_bucket: flags? & 1 == 1 };
            room.set(room.get().checked_sub(key.len() + record.value.len())?);
            (!key.is_empty()).then_some(record)
        })
    }

    pub fn free_pages(&self) -> Result<impl Iterator<Item = u64>> {
        let numbers = self.bytes.get(HEADER_BYTES..).unwrap_or_default().as_chunks::<8>().0;
        // A count that does not fit in the header comes first in the list.
        let listed = match (self.header.count, numbers.split_first()) {
            (0xffff, Some((count, rest))) => {
                usize::try_from(u64::from_le_bytes(*count)).ok().and_then(|count| rest.get(..count))
            }
            (count, _) => numbers.get(..count),
        };
        let listed = listed.filter(|_| self.header.kind == Kind::FreeList).ok_or_else(|| self.malformed())?;
        Ok(listed.iter().copied().map(u64::from_le_bytes))
    }

    /// Parses each element. `read` gets the bytes from that element on, because its offsets are relative to itself.
    fn elements<T>(&self, kind: Kind, read: impl Fn(&'a [u8]) -> Option<T>) -> Result<impl Iterator<Item = Result<T>>> {
        if self.header.kind != kind {
            return Err(self.malformed());
        }
        let element = move |index: usize| read(self.bytes.get(HEADER_BYTES + index * ELEMENT_BYTES..)?);
        Ok((0..self.header.count).map(move |index| element(index).ok_or_else(|| self.malformed())))
    }

    fn malformed(&self) -> Error {
        Error::damaged(format!("page {} is malformed", self.header.number))
    }
}
