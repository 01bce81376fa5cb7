//! Changes to files that must outlast a loss of power.

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::Context;
use tempfile::NamedTempFile;

pub fn make_folder(folder: &Path) -> anyhow::Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make the folder {}", folder.display()))
}

pub fn rename(from: &Path, to: &Path) -> anyhow::Result<()> {
    let sync = |path: &Path| path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all());
    let moved = fs::rename(from, to).and_then(|()| sync(to)).and_then(|()| sync(from));
    moved.with_context(|| format!("cannot move {} to {}", from.display(), to.display()))
}

/// In one step, with mode 0600. Its first name begins with a dot, so the kubelet ignores it.
pub fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
