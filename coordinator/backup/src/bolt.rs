//! A reader for bbolt, the B+tree file that etcd keeps its data in. It trusts nothing in the file.
//!
//! The file is a row of pages. The first two say where the root is. The root's tree lists the buckets, and each bucket
//! is a tree of keys and values. Memory is one bit for each page, and the pages on one path from the root.

use std::io::{Read, Seek, SeekFrom};

use crate::error::{Error, Result};

mod meta;
mod page;
mod writer;

use meta::Meta;
use page::{HEADER_BYTES, Header, Kind, Page};
pub use writer::Writer;

/// A real tree of 8 GiB is five or six pages deep. The limit keeps a hostile one from exhausting the stack.
const DEEPEST: usize = 16;
/// A leaf overflows into later pages to hold large values. etcd's values are under 10 MiB, and a leaf has few.
const LARGEST_LEAF: u64 = 128 << 20;
/// A branch page holds only keys, so its limit is much lower.
const LARGEST_BRANCH: u64 = 1 << 20;
/// etcd has about a dozen buckets.
const MOST_BUCKETS: usize = 256;
const LONGEST_BUCKET_RECORD: usize = 64 << 10;

pub struct Reader<R> {
    file: R,
    meta: Meta,
    /// One bit for each page that has been reached. A page that is reached twice shows a loop, or a lost write.
    reached: Vec<u64>,
}

pub struct Bucket {
    pub name: Vec<u8>,
    /// The bucket's root page number and sequence. If the page number is zero, its only page follows inline.
    record: Vec<u8>,
}

/// One pass over one tree, in the order of its keys.
struct Pass<'a> {
    visit: &'a mut dyn FnMut(page::Record) -> Result<()>,
    last_key: Option<Vec<u8>>,
    /// The lower bound that the parent branch gives for the next key.
    lowest_next: Vec<u8>,
}

impl<R: Read + Seek> Reader<R> {
    pub fn open(mut file: R) -> Result<Self> {
        let meta = Meta::read(&mut file)?;
        let words = usize::try_from(meta.pages.div_ceil(64)).map_err(|_| Error::damaged("it has too many pages"))?;
        let mut reader = Self { file, reached: vec![0; words], meta };
        // The two pages that hold `Meta`.
        reader.reach(0, 2)?;
        Ok(reader)
    }

    /// Lists the buckets. Call it only once, because a page that is read twice counts as damage.
    pub fn buckets(&mut self) -> Result<Vec<Bucket>> {
        let mut buckets: Vec<Bucket> = Vec::new();
        let mut visit = |record: page::Record| {
            let is_too_large = record.key.len() + record.value.len() > LONGEST_BUCKET_RECORD;
            if !record.is_bucket || is_too_large || buckets.len() == MOST_BUCKETS {
                return Err(Error::damaged("its list of buckets is not one that etcd writes"));
            }
            buckets.push(Bucket { name: record.key.to_vec(), record: record.value.to_vec() });
            Ok(())
        };
        self.descend(self.meta.root, 0, &mut Pass::new(&mut visit))?;
        Ok(buckets)
    }

    /// Shows `visit` each key and value in order. Call once for each bucket.
    pub fn walk(&mut self, bucket: &Bucket, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut visit = |record: page::Record| match record.is_bucket {
            true => Err(Error::damaged("it has a bucket inside a bucket, which etcd never makes")),
            false => visit(record.key, record.value),
        };
        let mut pass = Pass::new(&mut visit);
        match page::bucket_root(&bucket.record)? {
            page::Root::Page(number) => self.descend(number, 0, &mut pass),
            page::Root::Inline(page) => pass.take_leaf(&page),
        }
    }

    /// Call after every bucket has been walked. etcd would write over a page that is in use and also listed as free.
    pub fn check_free_pages(mut self) -> Result<()> {
        let Some(number) = self.meta.free_list else { return Ok(()) };
        let bytes = self.load(number)?;
        let page = Page::new(&bytes)?;
        page.free_pages()?.try_for_each(|free| self.reach(free, 1))
    }

    fn descend(&mut self, number: u64, depth: usize, pass: &mut Pass) -> Result<()> {
        if depth == DEEPEST {
            return Err(Error::damaged(format!("its pages are nested over {DEEPEST} deep")));
        }
        let bytes = self.load(number)?;
        let page = Page::new(&bytes)?;
        if page.header.kind != Kind::Branch {
            return pass.take_leaf(&page);
        }
        for child in page.children()? {
            let (lowest_key, child) = child?;
            pass.check_order(lowest_key, number)?;
            lowest_key.clone_into(&mut pass.lowest_next);
            self.descend(child, depth + 1, pass)?;
        }
        Ok(())
    }

    /// Reads a page together with its overflow pages.
    fn load(&mut self, number: u64) -> Result<Vec<u8>> {
        self.reach(number, 1)?;
        let page_size = self.meta.page_size;
        let mut bytes: Vec<u8> = vec![0; page_size as usize];
        self.file.seek(SeekFrom::Start(number * page_size)).map_err(Error::unreadable)?;
        self.file.read_exact(&mut bytes).map_err(Error::unreadable)?;
        if bytes.iter().take(HEADER_BYTES).all(|&byte| byte == 0) {
            return Err(Error::damaged(format!("page {number} is zeroed")));
        }
        let header = Header::read(&bytes).filter(|header| header.number == number);
        let header = header.ok_or_else(|| Error::damaged(format!("page {number} has been overwritten")))?;
        self.reach(number + 1, header.overflow)?;
        let size = (1 + header.overflow) * page_size;
        if size > if header.kind == Kind::Branch { LARGEST_BRANCH } else { LARGEST_LEAF } {
            return Err(Error::damaged(format!("page {number} is larger than any that etcd writes")));
        }
        bytes.resize(size as usize, 0);
        self.file.read_exact(&mut bytes[page_size as usize..]).map_err(Error::unreadable)?;
        Ok(bytes)
    }

    fn reach(&mut self, first: u64, count: u64) -> Result<()> {
        let end = first.checked_add(count).filter(|&end| end <= self.meta.pages);
        for number in first..end.ok_or_else(|| Error::damaged(format!("page {first} runs past the end of the file")))? {
            let (word, bit) = (&mut self.reached[(number / 64) as usize], 1 << (number % 64));
            if *word & bit != 0 {
                return Err(Error::damaged(format!("page {number} is used twice")));
            }
            *word |= bit;
        }
        Ok(())
    }
}

impl<'a> Pass<'a> {
    fn new(visit: &'a mut dyn FnMut(page::Record) -> Result<()>) -> Self {
        Self { visit, last_key: None, lowest_next: Vec::new() }
    }

    fn take_leaf(&mut self, page: &Page) -> Result<()> {
        for record in page.records()? {
            let record = record?;
            self.check_order(record.key, page.header.number)?;
            record.key.clone_into(self.last_key.get_or_insert_default());
            (self.visit)(record)?;
        }
        Ok(())
    }

    /// Checks that keys ascend. etcd finds keys by binary search, so a key that is out of order is in effect lost.
    fn check_order(&self, key: &[u8], page: u64) -> Result<()> {
        match self.last_key.as_deref() < Some(key) && self.lowest_next.as_slice() <= key {
            true => Ok(()),
            false => Err(Error::damaged(format!("the keys in page {page} are out of order"))),
        }
    }
}
