//! Members' disks that are slow, that are small, and that have changed a value.

use std::{
    fs,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use crate::{
    Lab, Process,
    process::{tool, which},
    repository, until, write,
};

/// The value that [`Lab::flip_a_value`] looks for.
pub const TRUE_VALUE: &str = "the value that every member has been given";

/// A filesystem in memory, which lasts as long as this does. It needs no root.
pub struct SmallDisk {
    pub path: PathBuf,
    _holder: Process,
}

impl SmallDisk {
    /// Fills it until only so much is free.
    pub fn leave_free(&self, bytes: u64) {
        self.empty();
        let disk = rustix::fs::statvfs(&self.path).unwrap();
        let ballast = fs::File::create(self.path.join("ballast")).unwrap();
        rustix::fs::fallocate(ballast, rustix::fs::FallocateFlags::empty(), 0, disk.f_bfree * disk.f_frsize - bytes)
            .unwrap();
    }

    pub fn empty(&self) {
        let _ = fs::remove_file(self.path.join("ballast"));
    }
}

impl Lab {
    /// The command that starts a node's etcd.
    pub(crate) fn etcd_program(&self, node: &str) -> Command {
        if !self.setup.has_slow_disks {
            return tool(self.setup.etcd);
        }
        let launcher = self.path("slow-disk");
        if !launcher.exists() {
            let compiled =
                Command::new("cc").arg(repository().join("integration/slow-disk.c")).arg("-o").arg(&launcher).status();
            assert!(compiled.unwrap().success());
        }
        let mut command = crate::process::isolated(&launcher);
        command.arg(self.path(format!("delay-{node}"))).arg(which(self.setup.etcd));
        command
    }

    /// From now on, each flush by this node's member takes so much longer. It needs `Setup::has_slow_disks`.
    pub fn slow_disk(&self, node: &str, by: Duration) {
        assert!(self.setup.has_slow_disks);
        write(self.path(format!("delay-{node}")), by.as_millis().to_string());
    }

    /// Restarts a member with its data on a disk of its own.
    pub async fn move_to_small_disk(&mut self, node: &str) -> SmallDisk {
        let folder = self.path(format!("disk-{node}"));
        fs::create_dir(&folder).unwrap();
        let script = r#"mount -t tmpfs -o size=300m none "$0" && touch "$0/mounted" && exec sleep infinity"#;
        let mut holder = tool("unshare");
        holder.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&folder);
        let holder = Process::spawn(&mut holder, self.path("disk.log"));
        // The mount is in the holder's own namespace, which this path leads into.
        let path = Path::new(&format!("/proc/{}/root", holder.pid())).join(folder.strip_prefix("/").unwrap());
        until("the disk is mounted", async || path.join("mounted").exists()).await;
        self.kill_member(node);
        let member = self.members.get_mut(node).unwrap();
        assert!(Command::new("mv").arg(&member.data).arg(path.join("etcd")).status().unwrap().success());
        member.data = path.join("etcd");
        self.restart_member(node).await;
        SmallDisk { path, _holder: holder }
    }

    /// Writes a key, stops a member, changes one letter of the value in its file, and starts it again.
    pub async fn flip_a_value(&mut self, node: &str, key: &str) {
        self.put(key, TRUE_VALUE).await;
        self.serving(node).await;
        // A clean stop commits everything, so that the log is not replayed over the change.
        let mut process = self.members.get_mut(node).unwrap().process.take().unwrap();
        process.terminate();
        process.exit_code().await;
        let bytes = fs::read(self.database(node)).unwrap();
        let file = fs::OpenOptions::new().write(true).open(self.database(node)).unwrap();
        for (at, _) in bytes.windows(TRUE_VALUE.len()).enumerate().filter(|(_, it)| *it == TRUE_VALUE.as_bytes()) {
            file.write_all_at(b"T", at as u64).unwrap();
        }
        self.restart_member(node).await;
        assert_ne!(self.etcd(node).get(key, None).await.unwrap().kvs()[0].value(), TRUE_VALUE.as_bytes());
    }
}
