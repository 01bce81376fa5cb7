//! Snapshots in a folder.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::Path,
};

use tempfile::{Builder, NamedTempFile};

use crate::{listing::Listed, sidecar::Sidecar};

const PARTIAL: (&str, &str) = (".muster-", ".partial");

pub fn files(folder: &Path) -> io::Result<Vec<Listed>> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.path().metadata().ok().filter(fs::Metadata::is_file)?;
        let modified = metadata.mtime().try_into().unwrap_or(0);
        Some(Listed { name: entry.file_name().into_string().ok()?, size: metadata.len(), modified })
    };
    fs::read_dir(folder)?.filter_map(|entry| entry.map(describe).transpose()).collect()
}

pub fn make(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A temporary file of mode 0600, deleted on drop. It is locked so that another save's `sweep` leaves it alone.
pub fn spool(folder: &Path) -> io::Result<NamedTempFile> {
    let spool = Builder::new().prefix(PARTIAL.0).suffix(PARTIAL.1).tempfile_in(folder)?;
    // Ignore a failure: on a file system without locks, `sweep` cannot lock the file either, and skips it.
    let _ = spool.as_file().try_lock();
    Ok(spool)
}

/// Deletes the spools of saves that were killed, which would otherwise fill the disk.
pub fn sweep(folder: &Path) {
    let is_spool = |name: &str| name.starts_with(PARTIAL.0) && name.ends_with(PARTIAL.1);
    for file in files(folder).unwrap_or_default().into_iter().filter(|file| is_spool(&file.name)) {
        let path = folder.join(file.name);
        if File::options().write(true).open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(path);
        }
    }
}

/// Names the snapshot last, so that any file with a snapshot's name is complete and has its sidecar.
pub fn publish(folder: &Path, name: &str, snapshot: NamedTempFile, sidecar: &str) -> io::Result<()> {
    // Check first, so that an existing snapshot's sidecar is not overwritten either.
    if folder.join(name).symlink_metadata().is_ok() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    put(folder, &Sidecar::name_beside(name), sidecar.as_bytes())?;
    snapshot.persist_noclobber(folder.join(name))?;
    File::open(folder)?.sync_all()
}

pub fn put(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut file = spool(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(name))?;
    File::open(folder)?.sync_all()
}

pub fn get(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes: Vec<u8> = Vec::new();
    File::open(path)?.take(most).read_to_end(&mut bytes).map(|_| bytes)
}
