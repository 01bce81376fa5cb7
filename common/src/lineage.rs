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
/// Each of them is probed every second.
pub const MOST_OLD_MEMBERS: usize = 64;

/// A stored format: a field may be added only if it is optional.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lineage {
    pub version: u32,
    /// The cluster that the recovery made. A restore by hand can carry this record into another one.
    pub cluster_id: ClusterId,
    /// The stamp of the run that made it.
    pub run: String,
    /// In Unix seconds.
    pub recovered_at: u64,
    /// Every earlier cluster, through all the recoveries before this one.
    pub replaces: BTreeSet<ClusterId>,
    /// Their members. A snapshot from another tool names these, and no cluster.
    pub old_member_ids: BTreeSet<MemberId>,
    /// By client URL.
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

/// Who may still use the old cluster once it is fenced. A user of etcd is the common name of a certificate.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FenceAccess {
    /// For etcd's user `root`. It lets muster undo a fence even where etcd takes no user from a certificate.
    pub password: String,
    /// The user that `recover` ran as.
    pub host_user: Option<String>,
    /// The user that a fence must shut out.
    pub api_server_user: Option<String>,
}

impl Lineage {
    /// Nothing if it is damaged, or from a later release.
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

/// Without the password.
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
