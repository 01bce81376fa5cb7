//! The two meta pages. bbolt writes them alternately, so a crash leaves one intact, and uses the latest intact one.

use std::{
    hash::Hasher,
    io::{Read, Seek, SeekFrom},
};

use fnv::FnvHasher;

use super::page::{HEADER_BYTES, META_FLAG, u32_at, u64_at};
use crate::error::{Error, Result};

const MAGIC: u32 = 0xed0c_daed;
const VERSION: u32 = 2;
/// How many bytes the checksum covers. The checksum comes straight after them.
const CHECKED_BYTES: usize = 56;
/// The page size is that of the machine that made the file.
const PAGE_SIZES: [u64; 5] = [4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10];

pub struct Meta {
    pub page_size: u64,
    pub root: u64,
    /// The page of the free list. etcd usually stores no free list, and finds the free pages when it starts.
    pub free_list: Option<u64>,
    /// How many pages are in use or free. The file may be longer.
    pub pages: u64,
    pub transaction: u64,
}

impl Meta {
    pub fn read(file: &mut (impl Read + Seek)) -> Result<Self> {
        let length = file.seek(SeekFrom::End(0)).map_err(Error::unreadable)?;
        let mut at = |offset: u64| -> Result<Option<Self>> {
            let mut bytes: Vec<u8> = Vec::new();
            file.seek(SeekFrom::Start(offset.min(length))).map_err(Error::unreadable)?;
            let mut meta = file.take((HEADER_BYTES + CHECKED_BYTES + 8) as u64);
            meta.read_to_end(&mut bytes).map_err(Error::unreadable)?;
            Ok(bytes.get(HEADER_BYTES..).and_then(Self::parse))
        };
        let mut latest = at(0)?;
        // If the first meta page is damaged, the page size is unknown, so look for the second at every size.
        for page_size in latest.as_ref().map_or(PAGE_SIZES.to_vec(), |first| vec![first.page_size]) {
            let second = at(page_size)?.filter(|second| second.page_size == page_size);
            latest = latest.into_iter().chain(second).max_by_key(|meta| meta.transaction);
        }
        let meta = latest.ok_or_else(|| Error::damaged("it is not a database of etcd, or its first pages are lost"))?;
        match meta.pages.checked_mul(meta.page_size) {
            Some(size) if size <= length => Ok(meta),
            _ => Err(Error::damaged(format!("it is cut short, at {length} bytes of {} pages", meta.pages))),
        }
    }

    pub fn to_page(&self, number: u64) -> Vec<u8> {
        let mut page: Vec<u8> = [number, META_FLAG.into()].into_iter().flat_map(u64::to_le_bytes).collect();
        page.extend([MAGIC, VERSION, self.page_size as u32, 0].into_iter().flat_map(u32::to_le_bytes));
        let fields = [self.root, 0, self.free_list.unwrap_or(u64::MAX), self.pages, self.transaction];
        page.extend(fields.into_iter().flat_map(u64::to_le_bytes));
        page.extend(fnv1a(&page[HEADER_BYTES..]).to_le_bytes());
        page.resize(self.page_size as usize, 0);
        page
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let is_whole = u64_at(bytes, CHECKED_BYTES)? == fnv1a(bytes.get(..CHECKED_BYTES)?);
        let meta = Self {
            page_size: Some(u32_at(bytes, 8)?.into()).filter(|size| PAGE_SIZES.contains(size))?,
            root: u64_at(bytes, 16)?,
            free_list: Some(u64_at(bytes, 32)?).filter(|&number| number != u64::MAX),
            pages: u64_at(bytes, 40)?,
            transaction: u64_at(bytes, 48)?,
        };
        (is_whole && u32_at(bytes, 0)? == MAGIC && u32_at(bytes, 4)? == VERSION).then_some(meta)
    }
}

fn fnv1a(bytes: &[u8]) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
