//! From etcd's stream to a file that has been read back and found sound.

use std::{
    fs::File,
    io::{BufReader, Seek, Write},
    iter,
    sync::Arc,
};

use anyhow::{Context, anyhow};
use tempfile::NamedTempFile;
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::{
    checksum::{Hashed, Trailer},
    database::Contents,
    encryption::{Identities, Recipients},
    error::{Error, Result},
    sidecar::Sidecar,
};

const QUEUED_PIECES: usize = 64;

/// Writes the pieces that `next` gives into `spool`, and reads them back. Returns `expected` as the file corrects it.
/// [`Error::Damaged`] means a good transfer of a member's damaged database.
pub async fn receive(
    mut next: impl AsyncFnMut() -> anyhow::Result<Option<Vec<u8>>>,
    expected: Sidecar,
    recipients: Arc<Recipients>,
    spool: NamedTempFile,
) -> Result<(NamedTempFile, Sidecar)> {
    // The hashing and the disk have a thread of their own, so that they overlap with the network.
    let (pieces, mut queue) = mpsc::channel::<Vec<u8>>(QUEUED_PIECES);
    let packed = spawn_blocking(move || {
        match pack(iter::from_fn(|| queue.blocking_recv()), expected, &recipients, spool.as_file()) {
            Ok(sidecar) => Ok((spool, sidecar)),
            Err(Error::Other(error)) => {
                Err(error.context(format!("cannot keep it in {}", spool.path().with_file_name("").display())).into())
            }
            Err(error) => Err(error),
        }
    });
    let received = async move {
        while let Some(piece) = next().await.context("the stream was cut")? {
            if pieces.send(piece).await.is_err() {
                break;
            }
        }
        anyhow::Ok(())
    };
    let (received, packed) = (received.await, packed.await.context("the check was cut short")?);
    received?;
    packed
}

fn pack(pieces: impl Iterator<Item = Vec<u8>>, expected: Sidecar, to: &Recipients, mut file: &File) -> Result<Sidecar> {
    let (sha256, key) = write(pieces, to, file)?;
    let size = file.sync_all().and_then(|()| file.stream_position()).context("cannot flush it")?;
    file.rewind().map_err(Error::unreadable)?;
    let contents = match key {
        Some(key) => Contents::read(key.decrypt(BufReader::new(file))?),
        None => Contents::read(file),
    };
    Ok(expected.describing(contents?, sha256, size))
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
