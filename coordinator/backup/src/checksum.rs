//! The two hashes of a snapshot: the one that etcd puts at its end, and that of the file as it is stored.

use std::io::{self, Write};

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

pub const HASH_BYTES: usize = SHA256_OUTPUT_LEN;
/// A database's size is a multiple of this, so the remainder shows whether a hash is appended.
pub const SECTOR: u64 = 512;

pub fn has_room_for_hash(size: u64) -> bool {
    size > SECTOR && size % SECTOR == HASH_BYTES as u64
}

/// Checks etcd's trailing hash on a stream. The latest 32 bytes are held back, since they may be the hash itself.
pub struct Trailer {
    database: Context,
    last: Vec<u8>,
    bytes: u64,
}

impl Trailer {
    pub fn new() -> Self {
        Self { database: Context::new(&SHA256), last: Vec::new(), bytes: 0 }
    }

    pub fn take(&mut self, piece: &[u8]) {
        let (early, late) = piece.split_at(piece.len().saturating_sub(HASH_BYTES));
        self.last.extend_from_slice(late);
        let surplus = self.last.len().saturating_sub(HASH_BYTES);
        self.database.update(self.last.drain(..surplus).as_slice());
        self.database.update(early);
        self.bytes += piece.len() as u64;
    }

    /// For a database that has no hash yet. Returns the one to append, and the SHA-256 of the file with it.
    pub fn make(mut self) -> (Vec<u8>, String) {
        self.database.update(&self.last);
        let hash = self.database.clone().finish();
        self.database.update(hash.as_ref());
        (hash.as_ref().to_vec(), hex(self.database))
    }

    /// Returns the SHA-256 of the whole stream, or `None` if etcd's trailing hash is wrong.
    pub fn finish(mut self) -> Option<String> {
        let is_right = self.bytes > HASH_BYTES as u64 && self.database.clone().finish().as_ref() == self.last;
        self.database.update(&self.last);
        is_right.then(|| hex(self.database))
    }
}

/// Hashes what is written to it.
pub struct Hashed<T> {
    inner: T,
    context: Context,
}

impl<T> Hashed<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, context: Context::new(&SHA256) }
    }

    pub fn finish(self) -> String {
        hex(self.context)
    }
}

impl<T: Write> Write for Hashed<T> {
    fn write(&mut self, from: &[u8]) -> io::Result<usize> {
        self.inner.write(from).inspect(|&count| self.context.update(&from[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

fn hex(context: Context) -> String {
    base16ct::lower::encode_string(context.finish().as_ref())
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::digest::digest;

    use super::*;

    #[test]
    fn the_verdict_does_not_depend_on_where_the_pieces_end() {
        let database: Vec<u8> = (0..200).collect();
        let whole = [&database, digest(&SHA256, &database).as_ref()].concat();
        let check = |bytes: &[u8], size| {
            let mut trailer = Trailer::new();
            bytes.chunks(size).for_each(|piece| trailer.take(piece));
            trailer.finish()
        };
        let mut hashed = Hashed::new(io::sink());
        hashed.write_all(&whole).unwrap();
        let expected = Some(hashed.finish());
        for size in 1..=whole.len() {
            assert_eq!(check(&whole, size), expected);
            assert_eq!(check(&whole[..whole.len() - 1], size), None);
            assert_eq!(check(&database, size), None);
        }
    }
}
