//! A bulk writer for bbolt. It builds each tree from its leaves up, and holds one unfinished node for each level.

use std::io::{self, BufWriter, Seek, Write};

use super::{
    meta::Meta,
    page::{BRANCH_FLAG, ELEMENT_BYTES, HEADER_BYTES, LEAF_FLAG},
};

const PAGE: usize = 4096;
/// Kubernetes' objects are often half a page long, so leaves of a single page would be left half empty.
const LEAF: usize = 4 * PAGE;
/// bbolt panics when it rebalances a branch that has only one child.
const LEAST_CHILDREN: usize = 2;

/// Give it the buckets in the order of their names, and each bucket's records in the order of their keys.
pub struct Writer<W: Write> {
    file: BufWriter<W>,
    next_page: u64,
    /// The records of the leaf that is being filled.
    leaf: Vec<(Vec<u8>, Vec<u8>)>,
    leaf_bytes: usize,
    /// For each level above the leaves, the nodes that have no parent yet: each one's lowest key, and its page.
    levels: Vec<Vec<(Vec<u8>, u64)>>,
    /// Each finished bucket's name, and its record.
    buckets: Vec<(Vec<u8>, Vec<u8>)>,
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(file: W) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 18, file);
        // Room for the two meta pages, which are written last.
        file.write_all(&[0; 2 * PAGE])?;
        Ok(Self { file, next_page: 2, leaf: Vec::new(), leaf_bytes: 0, levels: Vec::new(), buckets: Vec::new() })
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let bytes = ELEMENT_BYTES + key.len() + value.len();
        if !self.leaf.is_empty() && HEADER_BYTES + self.leaf_bytes + bytes > LEAF {
            self.end_leaf()?;
        }
        self.leaf_bytes += bytes;
        self.leaf.push((key.to_vec(), value.to_vec()));
        Ok(())
    }

    /// Makes a bucket of all that was put since the last one.
    pub fn end_bucket(&mut self, name: &[u8]) -> io::Result<()> {
        self.end_leaf()?;
        let root = loop {
            let children = self.levels.remove(0);
            if let ([(_, root)], true) = (children.as_slice(), self.levels.is_empty()) {
                break *root;
            }
            self.end_branch(0, &children)?;
        };
        // The record is the root's page, and a sequence number that etcd does not use.
        self.buckets.push((name.to_vec(), [root.to_le_bytes(), [0; 8]].concat()));
        Ok(())
    }

    /// Stores no list of free pages. bbolt then looks for them when it opens the file, as etcd has it do anyway.
    pub fn finish(mut self) -> io::Result<()> {
        let buckets = std::mem::take(&mut self.buckets);
        let root = self.write_leaf(&buckets, true)?;
        self.file.rewind()?;
        for number in 0..2 {
            let meta =
                Meta { page_size: PAGE as u64, root, free_list: None, pages: self.next_page, transaction: number };
            self.file.write_all(&meta.to_page(number))?;
        }
        self.file.flush()
    }

    fn end_leaf(&mut self) -> io::Result<()> {
        let records = std::mem::take(&mut self.leaf);
        self.leaf_bytes = 0;
        let page = self.write_leaf(&records, false)?;
        self.add_child(0, records.into_iter().next().unwrap_or_default().0, page)
    }

    fn add_child(&mut self, level: usize, lowest_key: Vec<u8>, page: u64) -> io::Result<()> {
        if level == self.levels.len() {
            self.levels.push(Vec::new());
        }
        let waiting = &mut self.levels[level];
        waiting.push((lowest_key, page));
        let bytes: usize = waiting.iter().map(|(key, _)| ELEMENT_BYTES + key.len()).sum();
        if HEADER_BYTES + bytes <= PAGE || waiting.len() < 2 * LEAST_CHILDREN {
            return Ok(());
        }
        // Hold some back, so that the level's last branch has enough children too.
        let children: Vec<(Vec<u8>, u64)> = waiting.drain(..waiting.len() - LEAST_CHILDREN).collect();
        self.end_branch(level + 1, &children)
    }

    /// Writes a branch, and adds it to the nodes that wait at `level`.
    fn end_branch(&mut self, level: usize, children: &[(Vec<u8>, u64)]) -> io::Result<()> {
        let (mut table, mut data): (Vec<u8>, Vec<u8>) = Default::default();
        for (index, (key, page)) in children.iter().enumerate() {
            let offset = (children.len() - index) * ELEMENT_BYTES + data.len();
            table.extend([offset, key.len()].into_iter().flat_map(|number| (number as u32).to_le_bytes()));
            table.extend(page.to_le_bytes());
            data.extend(key);
        }
        let page = self.write_node(BRANCH_FLAG, &table, &data)?;
        self.add_child(level, children[0].0.clone(), page)
    }

    fn write_leaf(&mut self, records: &[(Vec<u8>, Vec<u8>)], are_buckets: bool) -> io::Result<u64> {
        let (mut table, mut data): (Vec<u8>, Vec<u8>) = Default::default();
        for (index, (key, value)) in records.iter().enumerate() {
            let offset = (records.len() - index) * ELEMENT_BYTES + data.len();
            let element = [are_buckets.into(), offset, key.len(), value.len()];
            table.extend(element.into_iter().flat_map(|number| (number as u32).to_le_bytes()));
            data.extend_from_slice(key);
            data.extend_from_slice(value);
        }
        self.write_node(LEAF_FLAG, &table, &data)
    }

    /// Returns the node's first page.
    fn write_node(&mut self, flag: u16, table: &[u8], data: &[u8]) -> io::Result<u64> {
        let (number, bytes) = (self.next_page, HEADER_BYTES + table.len() + data.len());
        let (count, pages) = (table.len() / ELEMENT_BYTES, bytes.div_ceil(PAGE));
        let (count, overflow) = ((count as u16).to_le_bytes(), (pages as u32 - 1).to_le_bytes());
        let padding = &[0; PAGE][..pages * PAGE - bytes];
        for part in [&number.to_le_bytes()[..], &flag.to_le_bytes(), &count, &overflow, table, data, padding] {
            self.file.write_all(part)?;
        }
        self.next_page += pages as u64;
        Ok(number)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::{
        super::{
            Reader,
            page::{Kind, Page},
        },
        *,
    };

    /// With keys this long a branch holds seven, so these sizes end every level at every fill.
    #[test]
    fn a_tree_of_any_size_is_read_back_and_has_no_branch_with_one_child() {
        for count in (0..200_u32).chain([1000]) {
            let key = |number: u32| [&number.to_be_bytes()[..], &[1; 500]].concat();
            let records: Vec<_> = (0..count).map(|number| (key(number), vec![7; LEAF / 2 + number as usize])).collect();
            let mut file = Cursor::new(Vec::new());
            let mut writer = Writer::new(&mut file).unwrap();
            writer.end_bucket(b"empty").unwrap();
            records.iter().for_each(|(key, value)| writer.put(key, value).unwrap());
            writer.end_bucket(b"full").unwrap();
            writer.finish().unwrap();

            let pages = file.get_ref().chunks(PAGE).flat_map(Page::new);
            let branches = pages.filter(|page| page.header.kind == Kind::Branch);
            let children: Vec<usize> = branches.map(|page| page.children().unwrap().count()).collect();
            assert_eq!(children.is_empty(), count < 2);
            assert!(children.iter().all(|&count| count >= 2), "{count}: {children:?}");
            let (mut reader, mut found) = (Reader::open(file).unwrap(), Vec::new());
            for bucket in reader.buckets().unwrap() {
                let keep = |key: &[u8], value: &[u8]| {
                    found.push((key.to_vec(), value.to_vec()));
                    Ok(())
                };
                reader.walk(&bucket, keep).unwrap();
            }
            assert!(found == records, "{count}");
        }
    }
}
