//! The files that a restore needs and that etcd does not hold: the cluster's PKI and the API's encryption configuration.
//!
//! They are worth more than any Secret, so they are only ever stored encrypted.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, ensure};
use muster_common::names::{ClusterId, Timeline};
use serde::{Deserialize, Serialize};

use crate::{
    encryption::{Identities, Recipients},
    error::{Error, Result},
    sidecar::Sidecar,
    storage::Storage,
};

const VERSION: u32 = 1;
const LARGEST: u64 = 4 << 20;
/// The recorder looks at the files this often, so a new copy can be this much later than the change that it holds.
pub const LOOK_EVERY_MS: u64 = 10_000;

/// A stored format: a field may be added only if it is optional. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    version: u32,
    /// The peer URL of the host that they are from. Some of its certificates are good for that host alone.
    pub peer_url: String,
    /// By their paths on the host.
    pub files: BTreeMap<PathBuf, String>,
    /// kubeadm's ClusterConfiguration and KubeletConfiguration, from which it can make another host's files.
    pub kubeadm: Vec<String>,
}

/// A stored copy, as its name describes it.
pub(crate) struct Stored {
    pub name: String,
    pub cluster: ClusterId,
    pub timeline: Timeline,
    pub time: u64,
}

impl Keys {
    pub fn new(peer_url: String, files: BTreeMap<PathBuf, String>) -> Self {
        Self { version: VERSION, peer_url, files, kubeadm: Vec::new() }
    }

    /// Stores them beside a timeline's log.
    pub async fn store(&self, storage: &Storage, base: &Sidecar, time: u64, to: &Recipients) -> anyhow::Result<()> {
        let sealed = to.seal(&serde_json::to_vec(self)?)?;
        ensure!(sealed.len() as u64 <= LARGEST, "the PKI folder holds over {LARGEST} bytes");
        let timeline = base.timeline.context("the snapshot is no base")?;
        storage.log().put(&format!("keys-{}-{timeline}-{time}.age", base.cluster_id), sealed).await
    }

    /// The keys as they were at `time`, in the recording that `base` belongs to. `None` if it has none.
    pub async fn find(storage: &Storage, base: &Sidecar, time: u64, identity: Option<&Path>) -> Result<Option<Self>> {
        let (Some(timeline), log) = (base.timeline, storage.log()) else { return Ok(None) };
        let mut copies: Vec<Stored> = list(&log).await?.into_iter().filter(|copy| copy.timeline == timeline).collect();
        copies.sort_by_key(|copy| copy.time);
        // Not simply the newest: after a rotation, that no longer has the key that older Secrets were encrypted with.
        let in_force = copies.iter().rfind(|copy| copy.time <= time.saturating_add(LOOK_EVERY_MS));
        let Some(Stored { name, .. }) = in_force.or(copies.first()) else { return Ok(None) };
        let (sealed, mut json) = (log.get(name, LARGEST).await?.unwrap_or_default(), Vec::<u8>::new());
        Identities::read(identity)?.decrypt(sealed.as_slice())?.read_to_end(&mut json).map_err(Error::unreadable)?;
        // Leave out the parser's error, which could quote a key.
        let keys = serde_json::from_slice::<Self>(&json).ok().filter(|keys| keys.version == VERSION);
        let is_plain = |path: &PathBuf| path.is_absolute() && path.components().all(|it| it != Component::ParentDir);
        let keys = keys.filter(|keys| keys.files.keys().all(is_plain));
        keys.map(Some).ok_or_else(|| Error::damaged(format!("{} is not a copy of the keys", log.locate(name))))
    }
}

pub(crate) async fn list(log: &Storage) -> anyhow::Result<Vec<Stored>> {
    let parse = |name: String| {
        let parts: Vec<&str> = name.strip_prefix("keys-")?.strip_suffix(".age")?.split('-').collect();
        let [cluster, timeline, time] = parts[..] else { return None };
        Some(Stored {
            cluster: cluster.parse().ok()?,
            timeline: timeline.parse().ok()?,
            time: time.parse().ok()?,
            name,
        })
    };
    Ok(log.files_if_any().await?.into_iter().filter_map(|file| parse(file.name)).collect())
}
