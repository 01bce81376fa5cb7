//! The last entry for each key, out of millions, in little memory. Entries wait in files, in parts by the key's hash.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufReader, BufWriter, Read, Seek, Write},
    num::NonZeroU128,
    path::Path,
};

use anyhow::Context;
use aws_lc_rs::digest::{Context as Hasher, SHA256};

use crate::room;

const PARTS: usize = 64;
const ENTRY_BYTES: u64 = 32;

/// Each key's hash, and its entry.
pub type Part = HashMap<u128, NonZeroU128>;

pub struct Latest(Vec<BufWriter<File>>);

/// Long enough that two different inputs never have the same one.
pub fn hash(pieces: &[&[u8]]) -> u128 {
    let mut hasher = Hasher::new(&SHA256);
    pieces.iter().for_each(|piece| hasher.update(piece));
    hasher.finish().as_ref().first_chunk().copied().map_or(0, u128::from_le_bytes)
}

impl Latest {
    pub fn new(scratch: &Path) -> anyhow::Result<Self> {
        let part = |_| room::unchecked_file(scratch).map(BufWriter::new);
        (0..PARTS).map(part).collect::<anyhow::Result<_>>().map(Self)
    }

    /// `None` is a deletion.
    pub fn set(&mut self, key: &[u8], entry: Option<NonZeroU128>) -> anyhow::Result<()> {
        let key = hash(&[key]);
        let bytes = [key.to_le_bytes(), entry.map_or(0, NonZeroU128::get).to_le_bytes()];
        self.0[key as usize % PARTS].write_all(bytes.as_flattened()).context("cannot write a temporary file")
    }

    /// The keys that are left. A key is in the same part of every `Latest`.
    pub fn parts(self) -> impl Iterator<Item = anyhow::Result<Part>> {
        self.0.into_iter().map(|part| read(part).context("cannot use a temporary file"))
    }
}

fn read(part: BufWriter<File>) -> std::io::Result<Part> {
    let mut file = part.into_inner()?;
    let count = file.stream_position()? / ENTRY_BYTES;
    file.rewind()?;
    let (mut file, mut latest, mut bytes) = (BufReader::new(file), Part::new(), [[0_u8; 16]; 2]);
    for _ in 0..count {
        file.read_exact(bytes.as_flattened_mut())?;
        let [key, entry] = bytes.map(u128::from_le_bytes);
        match NonZeroU128::new(entry) {
            Some(entry) => latest.insert(key, entry),
            None => latest.remove(&key),
        };
    }
    Ok(latest)
}
