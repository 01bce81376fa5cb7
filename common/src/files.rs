//! Reading small text files, and learning when they change.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{sync::Notify, time};

use crate::limits;

/// Notifications miss bind-mounted files and network addresses, so readers also look this often.
const POLL: Duration = Duration::from_secs(2);
/// Lets a writer finish, and bounds the work that a busy folder can cause.
const SETTLE: Duration = Duration::from_millis(10);

/// Reads a file as text, whichever encoding mark and line ends it was saved with.
pub fn read(path: &Path) -> io::Result<String> {
    // Opening a FIFO would block for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes: Vec<u8> = Vec::new();
    File::open(path)?.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::FILE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    // Lossy, because a stray byte in a comment is no reason to refuse a file. Values are validated later.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Wakes its owner when any of some files may have changed. They need not exist yet.
pub struct Changes {
    paths: Vec<PathBuf>,
    watcher: Option<RecommendedWatcher>,
    changed: Arc<Notify>,
}

impl Changes {
    pub fn new(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let changed = Arc::new(Notify::new());
        let signal = changed.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                signal.notify_one();
            }
        })
        .inspect_err(|error| tracing::warn!(%error, "no file notifications; looking every 2s instead"))
        .ok();
        let paths = paths.into_iter().filter_map(|path| std::path::absolute(path).ok()).collect();
        let mut changes = Self { paths, watcher, changed };
        changes.watch_folders();
        changes
    }

    pub async fn next(&mut self) {
        if time::timeout(POLL, self.changed.notified()).await.is_ok() {
            time::sleep(SETTLE).await;
        }
        self.watch_folders();
    }

    /// Watches the nearest folder that exists: files are replaced by renaming, and folders come and go.
    fn watch_folders(&mut self) {
        let Some(watcher) = &mut self.watcher else { return };
        let folders: BTreeSet<&Path> =
            self.paths.iter().filter_map(|path| path.ancestors().find(|folder| folder.is_dir())).collect();
        for folder in folders {
            // The poll covers a folder that cannot be watched.
            let _ = watcher.watch(folder, RecursiveMode::NonRecursive);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_and_line_ends_read_alike() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("f");
        for saved in [&b"a\nb"[..], b"\xef\xbb\xbfa\r\nb", b"a\rb", b"\xff\xfea\0\n\0b\0", b"\xfe\xff\0a\0\n\0b"] {
            std::fs::write(&path, saved).unwrap();
            assert_eq!(read(&path).unwrap(), "a\nb");
        }
    }

    #[test]
    fn huge_and_endless_files_are_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1 << 40).unwrap();
        assert!(read(file.path()).unwrap_err().to_string().contains("1 MiB"));
        assert!(read(Path::new("/dev/zero")).unwrap_err().to_string().contains("regular file"));
    }
}
