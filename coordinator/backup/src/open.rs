//! From a stored snapshot back to what etcd sent, with every check on the way.

use std::{
    fs::{File, TryLockError},
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::Context;
use tokio::task::spawn_blocking;

use crate::{
    catalogue::Entry,
    checksum::{Hashed, SECTOR, Trailer, has_room_for_hash},
    compression,
    database::Contents,
    encryption::{self, Identities},
    error::{Error, Result},
    progress::Progress,
    room,
    sidecar::Sidecar,
    storage::Storage,
};

pub(crate) trait Bytes: Read + Seek + Send {}

impl<T: Read + Seek + Send> Bytes for T {}

/// A snapshot whose every page has been read.
pub struct Checked {
    /// The SHA-256 of the file as it is stored.
    pub sha256: String,
    pub contents: Contents,
    /// Whether the database ends in etcd's hash. A copy of a member's own database file does not.
    pub has_hash: bool,
    /// The database's size after decryption and decompression.
    pub size: u64,
    /// How much of the scratch disk it takes, until it is dropped or has been copied.
    pub scratch_bytes: u64,
    pub(crate) database: Box<dyn Bytes>,
}

/// Verifies a snapshot. Downloads and unpacked copies go in unnamed files in `scratch`, so none is left behind.
pub async fn check(
    (storage, entry): (&Storage, &Entry),
    identity: Option<&Path>,
    scratch: &Path,
    progress: Progress,
) -> Result<Checked> {
    let stored = storage.fetch(entry.name.as_str(), entry.size, scratch).await?;
    let (entry, identity, scratch) = (entry.clone(), identity.map(Path::to_owned), scratch.to_owned());
    let downloaded = if matches!(storage, Storage::Bucket(_)) { entry.size } else { 0 };
    let work = move || {
        // A running etcd writes its file while it is being read, and no hash would show that.
        let is_in_use = matches!(stored.try_lock_shared().map(|()| stored.unlock()), Err(TryLockError::WouldBlock));
        if is_in_use && entry.sidecar.is_none() {
            return Err(Error::Usage("an etcd has it open; stop that etcd, or save a snapshot of it".into()));
        }
        let sha256 = hash_as_stored(&stored, &entry, &progress)?;
        let (mut database, is_unpacked) = unwrap(stored, identity.as_deref(), &scratch)?;
        let size = database.seek(SeekFrom::End(0)).map_err(Error::unreadable)?;
        let has_hash = has_room_for_hash(size);
        // Only a copy of a member's database file may lack the hash. Every snapshot that muster saved has one.
        let is_sound =
            if has_hash { matches_its_hash(&mut database)? } else { size % SECTOR == 0 && entry.sidecar.is_none() };
        if !is_sound {
            return Err(Error::damaged("it does not match the hash at its end, or is no snapshot of etcd"));
        }
        let scratch_bytes = if is_unpacked { size } else { downloaded };
        Ok(Checked { scratch_bytes, sha256, contents: Contents::read(&mut database)?, has_hash, size, database })
    };
    spawn_blocking(work).await.context("the check was cut short")?
}

/// Opens a snapshot with no pass over its hashes. Whoever walks its pages still finds damage to its structure.
pub(crate) async fn unhashed(
    (storage, entry): (&Storage, &Entry),
    sidecar: &Sidecar,
    identity: Option<&Path>,
    scratch: &Path,
) -> Result<Checked> {
    let stored = storage.fetch(entry.name.as_str(), entry.size, scratch).await?;
    Ok(Checked::of(unwrap(stored, identity, scratch)?.0, sidecar))
}

impl Checked {
    /// An unencrypted snapshot that is known to be sound, and whose sidecar is right. Nothing is read here.
    pub fn trusting(file: File, sidecar: &Sidecar) -> Self {
        Self::of(Box::new(file), sidecar)
    }

    fn of(database: Box<dyn Bytes>, sidecar: &Sidecar) -> Self {
        let (sha256, contents) =
            (sidecar.sha256.clone(), Contents { revision: sidecar.revision, ..Contents::default() });
        Self { sha256, contents, has_hash: true, size: sidecar.size_bytes, scratch_bytes: 0, database }
    }

    /// Writes the plain database into an empty file in `folder`, and returns that copy.
    pub async fn copy_into(mut self, mut file: File, folder: &Path) -> Result<Self> {
        room::check(folder, self.size)?;
        let copy = move || {
            let mut hashed = Hashed::new(&mut file);
            self.database.rewind()?;
            io::copy(&mut BufReader::with_capacity(1 << 18, &mut self.database), &mut hashed)?;
            let sha256 = hashed.finish();
            file.sync_all().map(|()| Self { sha256, database: Box::new(file), ..self })
        };
        let copied = spawn_blocking(copy).await.context("the copy was cut short")?;
        Ok(copied.with_context(|| format!("cannot write in {}", folder.display()))?)
    }

    /// Writes the plain database, as etcdutl needs it, to a new file of mode 0600.
    pub async fn copy_to(mut self, path: &Path) -> anyhow::Result<()> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let copy = move || {
            self.database
                .rewind()
                .and_then(|()| io::copy(&mut BufReader::with_capacity(1 << 18, self.database), &mut file?))
        };
        spawn_blocking(copy).await?.map(drop).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Returns the SHA-256 of the file, if that and its size are what its sidecar says.
pub(crate) fn hash_as_stored(stored: &File, entry: &Entry, progress: &Progress) -> Result<String> {
    if let Some(sidecar) = entry.sidecar.as_ref().filter(|_| !entry.is_whole()) {
        return Err(Error::Damaged(format!("it has {} bytes, and was saved with {}", entry.size, sidecar.size_bytes)));
    }
    let mut hashed = Hashed::new(io::sink());
    each_piece(stored, |piece| {
        progress(piece.len() as u64);
        // A sink cannot fail.
        let _ = hashed.write_all(piece);
    })?;
    let sha256 = hashed.finish();
    match &entry.sidecar {
        Some(sidecar) if sidecar.sha256 != sha256 => {
            Err(Error::damaged("it is not the file that the .json beside it describes"))
        }
        _ => Ok(sha256),
    }
}

/// Decrypts and then decompresses, as needed. Also returns whether that made a copy in `scratch`.
fn unwrap(stored: File, identity: Option<&Path>, scratch: &Path) -> Result<(Box<dyn Bytes>, bool)> {
    let mut bytes: Box<dyn Bytes> = Box::new(stored);
    if first_bytes(&mut bytes)? == encryption::MAGIC {
        bytes = Box::new(Identities::read(identity)?.decrypt(BufReader::new(bytes))?);
    }
    let start = first_bytes(&mut bytes)?;
    match compression::is_compressed(&start) {
        true => Ok((Box::new(compression::expand(bytes, &start, scratch)?), true)),
        false => Ok((bytes, false)),
    }
}

/// Reads enough bytes to recognise the format, and rewinds.
fn first_bytes(bytes: &mut dyn Bytes) -> Result<Vec<u8>> {
    let mut start: Vec<u8> = Vec::new();
    bytes.rewind().map_err(Error::unreadable)?;
    bytes.take(encryption::MAGIC.len() as u64).read_to_end(&mut start).map_err(Error::unreadable)?;
    bytes.rewind().map_err(Error::unreadable)?;
    Ok(start)
}

fn matches_its_hash(database: &mut dyn Bytes) -> Result<bool> {
    let mut trailer = Trailer::new();
    each_piece(database, |piece| trailer.take(piece))?;
    Ok(trailer.finish().is_some())
}

/// Rewinds, and passes the whole content to `take` piece by piece.
pub(crate) fn each_piece(mut from: impl Read + Seek, mut take: impl FnMut(&[u8])) -> Result<()> {
    let mut buffer: Vec<u8> = vec![0; 1 << 18];
    from.rewind().map_err(Error::unreadable)?;
    loop {
        match from.read(&mut buffer).map_err(Error::unreadable)? {
            0 => return Ok(()),
            count => take(&buffer[..count]),
        }
    }
}
