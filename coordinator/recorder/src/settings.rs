//! What the recorder has been asked to do.

use std::{path::PathBuf, sync::Arc};

use muster_backup::{Recipients, Storage, prune::Keep};
use muster_common::{address::Endpoint, names::Timeline, tls};

use crate::schedule::Schedule;

pub struct Settings {
    pub folder: PathBuf,
    pub bucket: Option<Storage>,
    pub recipients: Arc<Recipients>,
    pub schedule: Schedule,
    pub keep: Keep,
    pub endpoints: Vec<Endpoint>,
    pub credentials: Option<tls::Source>,
    /// The folder is on a Node's own disk, where the kubelet needs room too.
    pub is_on_a_node: bool,
    /// Where the host's PKI is found.
    pub host_root: PathBuf,
    /// The data folder of the member that is recorded from.
    pub etcd_data_dir: Option<PathBuf>,
}

impl Settings {
    /// With a bucket, only the bucket's copy is encrypted. The folder's can then be proven, as that needs no key, and it
    /// gives away nothing that etcd's own files on the same host do not.
    pub(crate) fn folder_recipients(&self) -> Arc<Recipients> {
        if self.bucket.is_some() { Arc::default() } else { self.recipients.clone() }
    }

    /// A timeline's ID is random, but for its last 16 bits, which stand for how the backup is encrypted.
    pub(crate) fn new_timeline(&self) -> Timeline {
        Timeline(fastrand::u64(1 << 44..1 << 48) << 16 | self.encryption_tag())
    }

    /// A change of key begins a new timeline, with a new base. The old key may have been lost, and a log is of no use
    /// without its base.
    pub(crate) fn may_continue(&self, timeline: Timeline) -> bool {
        timeline.0 & 0xffff == self.encryption_tag()
    }

    fn encryption_tag(&self) -> u64 {
        let folder_is_encrypted = self.folder_recipients().encrypt();
        u64::from(self.recipients.fingerprint() ^ u32::from(folder_is_encrypted)) & 0xffff
    }
}
