//! Snapshots that another tool has kept in gzip or zip.

use std::{
    fs::File,
    io::{Read, Seek, Write},
    path::Path,
};

use anyhow::{Context, anyhow};
use flate2::read::MultiGzDecoder;
use zip::ZipArchive;

use crate::{
    error::{Error, Result},
    room::{self, Disk},
};

const GZIP: &[u8] = b"\x1f\x8b";
const ZIP: &[u8] = b"PK\x03\x04";

/// `start` is the first bytes of a file.
pub fn is_compressed(start: &[u8]) -> bool {
    start.starts_with(GZIP) || start.starts_with(ZIP)
}

/// Decompresses into an unnamed file in `scratch`. A stream would not do, because reading a database needs seeks.
pub fn expand(stored: impl Read + Seek, start: &[u8], scratch: &Path) -> Result<File> {
    if start.starts_with(GZIP) {
        return copy(MultiGzDecoder::new(stored), scratch);
    }
    let damaged =
        |error: zip::result::ZipError| Error::Damaged(format!("it is a zip file that cannot be opened ({error})"));
    let mut archive = ZipArchive::new(stored).map_err(damaged)?;
    if archive.len() != 1 {
        return Err(Error::Usage(format!("it is a zip of {} files; unpack it, and name the snapshot", archive.len())));
    }
    copy(archive.by_index(0).map_err(damaged)?, scratch)
}

fn copy(from: impl Read, scratch: &Path) -> Result<File> {
    // Limit the output to the free space: its size is unknown, and a small file can expand without bound.
    let limit = Disk::of(scratch)?.free.saturating_sub(room::FOR_ETCD);
    let (mut file, mut from, mut buffer) = (room::nameless_file(scratch, 0)?, from.take(limit), vec![0; 1 << 18]);
    loop {
        match from.read(&mut buffer).map_err(Error::unreadable)? {
            0 if from.limit() == 0 => {
                return Err(anyhow!("{} has no room to unpack it; make room", scratch.display()).into());
            }
            0 => return Ok(file),
            count => file
                .write_all(&buffer[..count])
                .with_context(|| format!("cannot unpack it in {}", scratch.display()))?,
        }
    }
}
