//! Changes to files that must outlast a loss of power.

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, MetadataExt, fchown, lchown},
    path::{Path, PathBuf},
};

use anyhow::Context;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

pub fn make_folder(folder: &Path) -> anyhow::Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make the folder {}", folder.display()))
}

pub fn rename(from: &Path, to: &Path) -> anyhow::Result<()> {
    let sync = |path: &Path| path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all());
    let moved = fs::rename(from, to).and_then(|()| sync(to)).and_then(|()| sync(from));
    moved.with_context(|| format!("cannot move {} to {}", from.display(), to.display()))
}

/// Writes a file atomically. A new file has mode 0600, and a replaced file keeps its mode and its owner. The temporary
/// file's name begins with a dot, so the kubelet ignores it.
pub fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let write = || {
        let path = path.canonicalize().unwrap_or(path.to_owned());
        let folder = path.parent().unwrap_or(&path);
        let mut file = NamedTempFile::new_in(folder)?;
        if let Ok(old) = path.metadata() {
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Deletes a folder and its contents. A missing folder is not an error.
pub fn remove_folder(folder: &Path) -> anyhow::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
        .with_context(|| format!("cannot clear {}", folder.display()))
}

pub fn copy_folder(from: &Path, to: &Path) -> anyhow::Result<()> {
    for entry in WalkDir::new(from).follow_links(true) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            make_folder(&copy)?;
        } else if entry.file_type().is_file() {
            fs::copy(entry.path(), &copy).with_context(|| format!("cannot copy {}", entry.path().display()))?;
        }
    }
    Ok(())
}

/// Moves a folder, even across disks. Safe to repeat: the original is deleted only once the copy is in place.
pub fn move_folder(from: &Path, to: &Path) -> anyhow::Result<()> {
    if !to.exists() && is_on_same_disk(from, to) && rename(from, to).is_ok() {
        return Ok(());
    }
    if !to.exists() {
        let partial = to.with_added_extension("partial");
        remove_folder(&partial)?;
        copy_folder(from, &partial)?;
        flush(&partial)?;
        rename(&partial, to)?;
    }
    remove_folder(from)
}

pub fn is_on_same_disk(one: &Path, other: &Path) -> bool {
    let device = |path: &Path| path.ancestors().find_map(|path| path.metadata().ok()).map(|found| found.dev());
    device(one) == device(other)
}

pub fn size_of(folder: &Path) -> u64 {
    WalkDir::new(folder).into_iter().flatten().flat_map(|entry| entry.metadata()).map(|file| file.len()).sum()
}

/// Changes the owner of everything in `folder` to the owner of `like`.
pub fn give(folder: &Path, like: &Path) -> anyhow::Result<()> {
    let owner = like.metadata().with_context(|| format!("cannot look at {}", like.display()))?;
    for entry in WalkDir::new(folder) {
        let path = entry?.into_path();
        lchown(&path, Some(owner.uid()), Some(owner.gid()))
            .with_context(|| format!("cannot chown {}", path.display()))?;
    }
    Ok(())
}

/// Flushes the whole file system that holds `folder`.
pub fn flush(folder: &Path) -> anyhow::Result<()> {
    let flushed = File::open(folder).and_then(|folder| Ok(rustix::fs::syncfs(folder)?));
    flushed.with_context(|| format!("cannot flush {}", folder.display()))
}

/// An unused path: `path` itself if it is free, or else `path` with a number appended.
pub fn free_name(path: &Path) -> PathBuf {
    let numbered = (2..u32::MAX).map(|number| path.with_added_extension(number.to_string()));
    [path.to_owned()].into_iter().chain(numbered).find(|path| !path.exists()).unwrap_or_default()
}
