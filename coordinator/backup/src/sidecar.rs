//! The JSON file beside each snapshot. It is unencrypted, to identify the snapshot without the cluster or the key.

use std::{
    collections::BTreeSet,
    ops::Not,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use muster_common::names::ClusterId;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// The last second of the year 9999, beyond which RFC 3339 has no dates.
const END_OF_TIME: u64 = 253_402_300_799;

/// A stored format: a field may be added only if it is optional.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sidecar {
    pub version: u32,
    /// RFC 3339, in UTC.
    pub time: String,
    pub revision: i64,
    pub cluster_id: ClusterId,
    pub etcd_version: String,
    /// The size and the hash are of the file as stored, so `sha256sum` gives the same hash.
    pub size_bytes: u64,
    pub sha256: String,
    pub encrypted: bool,
    pub may_be_behind: bool,
    pub client_urls: Vec<String>,
    /// See [`crate::object::KUBE_SYSTEM`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes_uid: Option<String>,
    /// Whether every page was read and verified during the save.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub contents_checked: bool,
    /// Whether the snapshot has no keys at all.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub empty: bool,
    /// The earlier clusters that this snapshot's cluster replaced through recoveries.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub replaces: BTreeSet<ClusterId>,
}

impl Sidecar {
    pub fn name_beside(snapshot: &str) -> String {
        format!("{snapshot}.json")
    }

    /// For a snapshot that begins now.
    pub fn new(cluster_id: ClusterId, revision: i64, etcd_version: String) -> Self {
        Self {
            version: VERSION,
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            revision,
            cluster_id,
            etcd_version,
            size_bytes: 0,
            sha256: String::new(),
            encrypted: false,
            may_be_behind: false,
            client_urls: Vec::new(),
            kubernetes_uid: None,
            contents_checked: false,
            empty: false,
            replaces: BTreeSet::new(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str::<Self>(text).ok().filter(|sidecar| sidecar.version == VERSION)
    }

    /// Whether the snapshot may lack data. If so, it must not displace a sound one, or make the choice ambiguous.
    pub fn is_doubtful(&self) -> bool {
        self.may_be_behind || self.empty
    }

    /// Whether the two are known to be of different clusters.
    pub fn is_of_another_cluster(&self, other: &Self) -> bool {
        let uids = self.kubernetes_uid.as_ref().zip(other.kubernetes_uid.as_ref());
        self.cluster_id != other.cluster_id || uids.is_some_and(|(own, other)| own != other)
    }

    /// The snapshot's time in Unix seconds, or zero if `time` cannot be parsed.
    pub fn unix_time(&self) -> u64 {
        let time = humantime::parse_rfc3339(&self.time).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        time.unwrap_or(Duration::ZERO).as_secs().min(END_OF_TIME)
    }

    /// The snapshot's default name in a folder or a bucket.
    pub fn file_name(&self) -> String {
        let (time, age) = (self.time.replace(['-', ':'], ""), if self.encrypted { ".age" } else { "" });
        format!("etcd-{}-{time}-{}.db{age}", self.cluster_id, self.revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_whole() {
        let stored = r#"{"version":1,"time":"2026-01-02T03:04:05Z","revision":7,"clusterId":"ab","etcdVersion":"3.5.16","sizeBytes":9,"sha256":"00","encrypted":true,"mayBeBehind":false,"clientUrls":["https://10.0.0.1:2379"]}"#;
        let sidecar = Sidecar::parse(stored).unwrap();
        assert_eq!(serde_json::to_string(&sidecar).unwrap(), stored);
        assert_eq!(sidecar.file_name(), "etcd-ab-20260102T030405Z-7.db.age");
        assert_eq!(Sidecar::parse(&stored.replace(r#""version":1"#, r#""version":2"#)), None);
    }
}
