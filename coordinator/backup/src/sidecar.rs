//! The JSON file beside each snapshot. It is unencrypted, to identify the snapshot without the cluster or the key.

use std::{
    collections::BTreeSet,
    ops::Not,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use muster_common::names::{ClusterId, Timeline};
use serde::{Deserialize, Serialize};

use crate::{database::Contents, moment::Moment};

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
    /// Set on a recorder's base: the timeline of the log that carries on from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
    /// Set if the recorder compared this base with the one before it plus the log between them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Proof {
    Passed,
    Failed,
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
            timeline: None,
            proof: None,
        }
    }

    pub fn taken_at(self, unix: u64) -> Self {
        let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix.min(END_OF_TIME)));
        Self { time: time.to_string(), ..self }
    }

    /// Corrected from the file itself. Its revision can be later than etcd first said, as etcd goes on writing.
    pub fn describing(self, contents: Contents, sha256: String, size_bytes: u64) -> Self {
        let own_lineage = contents.lineage.filter(|lineage| lineage.cluster_id == self.cluster_id);
        Self {
            sha256,
            size_bytes,
            revision: contents.revision,
            kubernetes_uid: contents.kubernetes_uid,
            contents_checked: true,
            empty: contents.is_empty,
            replaces: own_lineage.map(|lineage| lineage.replaces).unwrap_or_default(),
            ..self
        }
    }

    pub fn moment(&self) -> Moment {
        Moment { revision: self.revision, time: self.unix_time() * 1000 }
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str::<Self>(text).ok().filter(|sidecar| sidecar.version == VERSION)
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string_pretty(self).map(|text| text + "\n")
    }

    /// Whether the snapshot may lack data. If so, it must not displace a sound one, or make the choice ambiguous.
    pub fn is_doubtful(&self) -> bool {
        self.may_be_behind || self.empty
    }

    pub fn has_failed_proof(&self) -> bool {
        self.proof == Some(Proof::Failed)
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

    /// A base's name in a bucket. It has the timeline too, as several hosts can save a base at the same moment.
    pub fn name_of_copy(&self) -> String {
        let timeline = self.timeline.map(|timeline| format!("-{timeline}")).unwrap_or_default();
        self.file_name().replace(".db", &format!("{timeline}.db"))
    }

    /// Whether a file has a name that muster gives, and not one that a person chose.
    pub fn is_routine_name(&self, name: &str) -> bool {
        name == self.file_name() || name == self.name_of_copy()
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
