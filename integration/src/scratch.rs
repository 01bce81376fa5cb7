//! Folders that cannot outlive their owner.

use std::{
    env,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

/// Waits for the end of its input. The owner's children die just after that, and until then may still add files.
const JANITOR: &str = r#"trap '' HUP INT TERM; read -r _; for _ in 1 2 3 4 5; do rm -rf "$0" && break; sleep 1; done"#;

/// No destructor runs after a signal, or after a panic in a release build, so another process does the deleting.
pub struct Scratch {
    path: PathBuf,
    janitor: Child,
}

/// A folder that goes when it is dropped or this process ends, in memory if there is room: etcd syncs every write.
pub fn scratch() -> Scratch {
    let is_roomy = rustix::fs::statvfs("/dev/shm").is_ok_and(|shm| shm.f_bavail * shm.f_frsize > 4 << 30);
    Scratch::inside(if is_roomy { PathBuf::from("/dev/shm") } else { env::temp_dir() })
}

impl Scratch {
    pub fn inside(parent: PathBuf) -> Self {
        let folder = tempfile::Builder::new().prefix("muster-").tempdir_in(parent).unwrap();
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR]).arg(folder.path()).stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
        Self { janitor: janitor.spawn().unwrap(), path: folder.keep() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.janitor.wait();
    }
}
