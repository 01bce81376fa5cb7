//! What `recover` stores in the cluster that it makes: where its data came from, and which clusters it replaces.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use crate::{
    address::Endpoint,
    names::{ClusterId, MemberId},
};

pub const KEY: &str = "muster/v1/lineage";
pub const VERSION: u32 = 1;
const MOST_BYTES: usize = 64 << 10;
/// Old members are limited in number because each is probed every second.
pub const MOST_OLD_MEMBERS: usize = 64;

/// A stored format: a field may be added only if it is optional.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lineage {
    pub version: u32,
    /// The cluster that the recovery made. A restore by hand can carry this record into another one.
    pub cluster_id: ClusterId,
    /// The stamp of the `recover` run that made the cluster.
    pub run: String,
    /// In Unix seconds.
    pub recovered_at: u64,
    /// Every earlier cluster, through all the recoveries before this one.
    pub replaces: BTreeSet<ClusterId>,
    /// The members of those clusters. Another tool's snapshot has member IDs but no cluster ID to match on.
    pub old_member_ids: BTreeSet<MemberId>,
    /// The other hosts' members at the time of the recovery, by client URL.
    pub old_members: BTreeMap<Endpoint, OldMember>,
    pub from_snapshot: bool,
    /// The revision of the data that was restored.
    pub from_revision: i64,
    /// The highest revision that any client is known to have seen before the recovery.
    pub highest_revision_seen: i64,
    /// The revision at which the new cluster began.
    pub first_revision: i64,
    pub fence: FenceAccess,
}

/// How another host's member was at the time of the recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OldMember {
    Down,
    Running,
}

/// Who may still use the old cluster once it is fenced. etcd takes a certificate's common name as the user name.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FenceAccess {
    /// The password of etcd's user `root`. With it muster can unfence even if etcd ignores certificates' names.
    pub password: String,
    /// The user that `recover` ran as.
    pub host_user: Option<String>,
    /// The user that a fence must shut out.
    pub api_server_user: Option<String>,
}

impl Lineage {
    /// Returns `None` if the record is damaged, or was written by a later release.
    pub fn parse(stored: &[u8]) -> Option<Self> {
        let lineage: Self = serde_json::from_slice(stored.get(..MOST_BYTES).unwrap_or(stored)).ok()?;
        (lineage.version == VERSION && lineage.old_members.len() <= MOST_OLD_MEMBERS).then_some(lineage)
    }

    pub fn to_json(&self) -> String {
        // Every key is a string, so this cannot fail.
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Whether this member belongs to a cluster from before the recovery.
    pub fn replaces(&self, cluster: ClusterId, member: MemberId) -> bool {
        cluster != self.cluster_id && (self.replaces.contains(&cluster) || self.old_member_ids.contains(&member))
    }
}

/// Written by hand to keep the password out of logs.
impl fmt::Debug for FenceAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FenceAccess").field("host_user", &self.host_user).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_whole_and_its_password_is_never_shown() {
        let stored = r#"{"version":1,"clusterId":"ab","run":"20260102T030405.678Z","recoveredAt":9,"replaces":["cd"],"oldMemberIds":["1f"],"oldMembers":{"https://10.0.0.2:2379":"down","https://10.0.0.3:2379":"running"},"fromSnapshot":false,"fromRevision":7,"highestRevisionSeen":8,"firstRevision":900,"fence":{"password":"hush","hostUser":"admin","apiServerUser":null}}"#;
        let lineage = Lineage::parse(stored.as_bytes()).unwrap();
        assert_eq!(lineage.to_json(), stored);
        assert!(!format!("{lineage:?}").contains("hush"));
        assert_eq!(Lineage::parse(stored.replace(r#""version":1"#, r#""version":2"#).as_bytes()), None);
    }
}
