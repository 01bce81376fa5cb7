//! From etcd's stream to a file that has been read back and found sound.

use std::{
    fs::File,
    io::{BufReader, Seek, Write},
};

use anyhow::{Context, anyhow};

use crate::{
    checksum::{Hashed, Trailer},
    database::Contents,
    encryption::{Identities, Recipients},
    error::{Error, Result},
};

pub struct Packed {
    /// The SHA-256 of the file as it is stored.
    pub sha256: String,
    pub contents: Contents,
}

/// Writes and verifies a snapshot. [`Error::Damaged`] means a good transfer of a member's damaged database.
pub fn pack(pieces: impl Iterator<Item = Vec<u8>>, recipients: &Recipients, mut file: &File) -> Result<Packed> {
    let (sha256, key) = write(pieces, recipients, file)?;
    file.sync_all().context("cannot flush it")?;
    file.rewind().map_err(Error::unreadable)?;
    let contents = match key {
        Some(key) => Contents::read(key.decrypt(BufReader::new(file))?),
        None => Contents::read(file),
    };
    Ok(Packed { sha256, contents: contents? })
}

/// Returns the file's SHA-256, and its key if it is encrypted.
fn write(
    pieces: impl Iterator<Item = Vec<u8>>,
    recipients: &Recipients,
    mut file: &File,
) -> anyhow::Result<(String, Option<Identities>)> {
    let copy = |to: &mut dyn Write| -> anyhow::Result<String> {
        let mut trailer = Trailer::new();
        for piece in pieces {
            trailer.take(&piece);
            to.write_all(&piece)?;
        }
        trailer.finish().ok_or_else(|| anyhow!("what arrived does not match etcd's own hash"))
    };
    if !recipients.encrypt() {
        return Ok((copy(&mut file)?, None));
    }
    let (mut encrypted, key) = recipients.wrap(Hashed::new(file))?;
    copy(&mut encrypted)?;
    Ok((encrypted.finish()?.finish(), Some(key)))
}
