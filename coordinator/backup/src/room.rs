//! How much of a disk a snapshot may take. The disk is often etcd's own, or the kubelet's.

use std::{fs::File, path::Path};

use anyhow::{Context, ensure};
use bytesize::ByteSize;

/// Space to leave for etcd. It preallocates its next 64 MB log file, and exits if it cannot.
pub const FOR_ETCD: u64 = 256 << 20;
/// By default a kubelet evicts Pods when less than this is free on the disk with its images.
const KUBELET_EVICTS_AT_PERCENT: u64 = 15;

#[derive(Clone, Copy, Debug)]
pub struct Disk {
    /// The bytes available to an unprivileged user.
    pub free: u64,
    /// The same with what the filesystem keeps back for root, which etcd usually is.
    pub free_with_reserve: u64,
    size: u64,
}

impl Disk {
    /// The disk that holds this folder, or that would hold it once created.
    pub fn of(folder: &Path) -> anyhow::Result<Self> {
        let nearest = nearest(folder);
        let disk = rustix::fs::statvfs(nearest).with_context(|| format!("cannot look at {}", nearest.display()))?;
        Ok(Self {
            free: disk.f_bavail.saturating_mul(disk.f_frsize),
            free_with_reserve: disk.f_bfree.saturating_mul(disk.f_frsize),
            size: disk.f_blocks.saturating_mul(disk.f_frsize),
        })
    }

    /// What must be free before a snapshot is saved here. Afterwards etcd still needs room for its log, and for the
    /// second copy of its database that a defragmentation makes.
    pub fn needed_to_save(self, snapshot: u64, is_on_a_node: bool) -> u64 {
        snapshot.saturating_add(self.reserve(snapshot, is_on_a_node))
    }

    /// What must stay free beside a database of this size.
    pub fn reserve(self, database: u64, is_on_a_node: bool) -> u64 {
        // Ignore the mark if the node is already below it: it has other settings, or is evicting anyway.
        let for_kubelet = if is_on_a_node && !self.is_below_eviction_mark() { self.eviction_mark() } else { 0 };
        database.saturating_add(FOR_ETCD).max(for_kubelet)
    }

    pub fn with_more_free(self, bytes: u64) -> Self {
        Self { free: self.free.saturating_add(bytes), ..self }
    }

    pub fn is_below_eviction_mark(self) -> bool {
        self.free < self.eviction_mark()
    }

    fn eviction_mark(self) -> u64 {
        self.size / 100 * KUBELET_EVICTS_AT_PERCENT
    }
}

/// Creates an unnamed file of mode 0600, if there is room for `bytes`. The file disappears when it is closed.
pub(crate) fn nameless_file(folder: &Path, bytes: u64) -> anyhow::Result<File> {
    check(folder, bytes)?;
    unchecked_file(folder)
}

/// Fails unless `bytes` can be written there, with enough left for etcd.
pub(crate) fn check(folder: &Path, bytes: u64) -> anyhow::Result<()> {
    let (free, needed) = (Disk::of(folder)?.free, bytes.saturating_add(FOR_ETCD));
    let (shown, free_shown) = (folder.display(), ByteSize(free));
    ensure!(free >= needed, "{shown} has {free_shown} free, and a copy there needs {}; make room", ByteSize(needed));
    Ok(())
}

pub(crate) fn unchecked_file(folder: &Path) -> anyhow::Result<File> {
    tempfile::tempfile_in(nearest(folder)).with_context(|| format!("cannot write in {}", folder.display()))
}

fn nearest(folder: &Path) -> &Path {
    folder.ancestors().find(|path| path.exists()).unwrap_or(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_save_leaves_room_for_etcd_and_does_not_bring_on_evictions() {
        const GIB: u64 = 1 << 30;
        let needed = |free: u64, is_on_a_node| {
            Disk { free, free_with_reserve: 0, size: 100 * GIB }.needed_to_save(GIB, is_on_a_node)
        };
        assert_eq!(needed(20 * GIB, false), 2 * GIB + FOR_ETCD);
        assert_eq!(needed(20 * GIB, true), 16 * GIB);
        assert_eq!(needed(10 * GIB, true), 2 * GIB + FOR_ETCD);
    }
}
