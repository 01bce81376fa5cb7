//! From a stored snapshot back to what etcd sent, with every check on the way.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    path::Path,
};

use age::{DecryptError, Decryptor, Identity, IdentityFile};
use anyhow::Context;
use muster_common::files;
use tokio::task::spawn_blocking;

use super::{
    catalogue::Entry,
    checksum::{Hashed, Trailer},
    shelf::Shelf,
};
use crate::{
    failure::{Exit, Failure, Result},
    print,
};

const AGE_MAGIC: &[u8] = b"age-encryption.org/";
const BUFFER: usize = 256 * 1024;
/// A database is whole pages, so one that ends on a page has no hash after it.
const PAGE: u64 = 4096;

/// Returns the SHA-256 of the stored file.
pub async fn unpack(
    shelf: &Shelf,
    entry: &Entry,
    identity: Option<&Path>,
    to: impl Write + Send + 'static,
) -> Result<String> {
    let place = shelf.locate(&entry.name);
    let stored = print::progress("Checking", entry.size).wrap_read(shelf.open(&entry.name).await?);
    let (entry, identity) = (entry.clone(), identity.map(Path::to_owned));
    let checked = spawn_blocking(move || check(stored, &entry, identity.as_deref(), to)).await;
    let checked = checked.context("the check was cut short")?;
    checked.map_err(|failure| Failure { message: format!("{place}: {}", failure.message), ..failure })
}

fn check(stored: impl Read, entry: &Entry, identity: Option<&Path>, to: impl Write) -> Result<String> {
    if let Some(sidecar) = entry.sidecar.as_ref().filter(|_| !entry.is_whole()) {
        return Err(damaged(format!("it has {} bytes, and was saved with {}", entry.size, sidecar.size_bytes)));
    }
    let mut stored = BufReader::with_capacity(BUFFER, Hashed::new(stored));
    let mut start: Vec<u8> = Vec::new();
    stored.by_ref().take(AGE_MAGIC.len() as u64).read_to_end(&mut start).map_err(unreadable)?;
    let whole = start.as_slice().chain(&mut stored);
    let trailer = if start == AGE_MAGIC { copy(decrypt(whole, identity)?, to)? } else { copy(whole, to)? };
    let is_bare = trailer.bytes > 0 && trailer.bytes.is_multiple_of(PAGE) && entry.sidecar.is_none();
    trailer.finish().ok_or_else(|| match is_bare {
        true => damaged("it has no hash at its end: it was cut short, or is a copy of a member's own file"),
        false => damaged("it does not match the hash at its end, or is no snapshot of etcd"),
    })?;
    let sha256 = stored.into_inner().finish().1;
    match &entry.sidecar {
        Some(sidecar) if sidecar.sha256 != sha256 => {
            Err(damaged("it is not the file that the .json beside it describes"))
        }
        _ => Ok(sha256),
    }
}

fn copy(mut from: impl Read, mut to: impl Write) -> Result<Trailer> {
    let (mut trailer, mut buffer) = (Trailer::new(), vec![0; BUFFER]);
    loop {
        let count = from.read(&mut buffer).map_err(unreadable)?;
        if count == 0 {
            return Ok(trailer);
        }
        trailer.take(&buffer[..count]);
        to.write_all(&buffer[..count]).context("cannot write the copy")?;
    }
}

fn decrypt(stored: impl BufRead, identity: Option<&Path>) -> Result<impl Read> {
    let identities = identities(identity)?;
    let opened =
        Decryptor::new_buffered(stored).and_then(|file| file.decrypt(identities.iter().map(|one| one.as_ref() as _)));
    opened.map_err(|error| match error {
        DecryptError::NoMatchingKeys => {
            Failure::new(Exit::Usage, "it was encrypted to another key than --identity has")
        }
        DecryptError::Io(error) => unreadable(error),
        other => damaged(other),
    })
}

fn identities(path: Option<&Path>) -> Result<Vec<Box<dyn Identity + Send + Sync>>> {
    let usage = |message: String| Failure::new(Exit::Usage, message);
    let path = path.ok_or_else(|| usage("it is encrypted; give --identity the file with its age key".to_owned()))?;
    let text =
        files::read(path).map_err(|error| usage(format!("cannot read --identity {}: {error}", path.display())))?;
    let lines: Vec<&str> = text.lines().map(muster_common::text::tidy).collect();
    let found =
        IdentityFile::from_buffer(lines.join("\n").as_bytes()).ok().and_then(|file| file.into_identities().ok());
    found.filter(|found| !found.is_empty()).ok_or_else(|| {
        usage(format!("--identity {} must have only comments and lines that begin AGE-SECRET-KEY-", path.display()))
    })
}

fn damaged(why: impl std::fmt::Display) -> Failure {
    Failure::new(Exit::Refused, format!("this snapshot cannot be restored, as {why}. Try an earlier one"))
}

/// age reports a piece that fails its own check as bad data.
fn unreadable(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => damaged(format!("it is damaged ({error})")),
        _ => anyhow::Error::new(error).context("cannot read it").into(),
    }
}
