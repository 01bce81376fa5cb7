//! muster's keys in etcd: their names, and how records are read from them and written to them.
//!
//! A stored format never changes meaning. `tests/formats` has samples of what each release wrote, and every later
//! version must still read them whole.

use std::{collections::BTreeMap, sync::Arc};

use muster_common::{
    lineage::Lineage,
    names::{ClusterId, NodeUid, Program},
    text::excerpt,
    time::Time,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use strum::{Display, EnumIter};

use super::{ClusterRecord, NodeRecord, Records};

mod ages;
mod format;
mod other;
mod unreadable;

pub use ages::Ages;
pub use unreadable::Unreadable;

pub const PREFIX: &str = muster_common::used::MUSTERS_KEYS;
pub const LEADER_KEY: &str = "muster/v1/leader";
pub const CLAIM_KEY: &str = "muster/v1/claim";
pub const SPLIT_BRAIN_KEY: &str = "muster/v1/split-brain";
pub const RECORDS_PREFIX: &str = "muster/v1/records/";
pub const CLUSTER_KEY: &str = "muster/v1/records/cluster";
const NODE_PREFIX: &str = "muster/v1/records/nodes/";

/// etcd's count of writes. A key that does not exist has revision zero, as in etcd's own comparisons.
pub type Revision = i64;

/// New values for some keys. `None` deletes.
pub type Writes = BTreeMap<String, Option<String>>;

/// What etcd holds under muster's keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Store {
    pub records: Arc<Records>,
    pub revisions: RecordRevisions,
    pub ages: Ages,
    /// The problem with each unreadable key. If the whole read failed, there is one entry, under [`PREFIX`].
    pub unreadable: BTreeMap<String, Unreadable>,
    /// Only `recover` writes it.
    pub lineage: Option<Lineage>,
    /// The old cluster that muster has decided not to fence by itself.
    pub split_brain: Option<ClusterId>,
    pub lists: BTreeMap<List, (String, Revision)>,
}

/// The revisions that a transaction compares to check that no record has been written since they were read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordRevisions {
    pub cluster: Revision,
    pub newest: Revision,
}

/// The two address lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter)]
pub enum List {
    #[strum(to_string = "apiaddresses")]
    ApiAddresses,
    #[strum(to_string = "controlplane-endpoints")]
    ControlPlane,
}

impl List {
    pub fn key(self, program: &Program) -> String {
        match self {
            Self::ApiAddresses => format!("{program}/{self}"),
            Self::ControlPlane => format!("{PREFIX}{self}"),
        }
    }
}

impl Store {
    /// Takes in one key under [`RECORDS_PREFIX`].
    pub fn read_record(&mut self, key: &str, value: &[u8], revision: Revision) {
        self.revisions.newest = self.revisions.newest.max(revision);
        let records = Arc::make_mut(&mut self.records);
        let read = match key.strip_prefix(NODE_PREFIX).and_then(|uid| uid.parse::<NodeUid>().ok()) {
            Some(uid) if key.ends_with(uid.as_str()) => decode_node(value).and_then(|record| {
                if record.member_id().is_some_and(|id| records.holder(id).is_some()) {
                    return Err(Unreadable::BindsTwice);
                }
                records.nodes.insert(uid, record);
                Ok(())
            }),
            _ if key == CLUSTER_KEY => {
                self.revisions.cluster = revision;
                decode_cluster(value).map(|record| records.cluster = record)
            }
            _ => Err(Unreadable::UnknownKey),
        };
        if let Err(problem) = read {
            self.unreadable.insert(excerpt(key, 200), problem);
        }
    }

    /// Sets records that did not come from etcd.
    pub fn replace_records(&mut self, records: Arc<Records>, now: Time) {
        (self.ages, self.records) = (self.ages.updated(&records, now), records);
    }

    /// The entries of a list, or none if its value is not one.
    pub fn list(&self, list: List) -> Vec<String> {
        self.lists.get(&list).and_then(|(value, _)| serde_json::from_str(value).ok()).unwrap_or_default()
    }
}

/// The keys and values that records are stored as, always in the newest version.
pub fn encode(records: &Records) -> BTreeMap<String, String> {
    let nodes =
        records.nodes.iter().map(|(uid, record)| (format!("{NODE_PREFIX}{uid}"), json(format::Node::from(record))));
    let has_cluster = records.cluster != ClusterRecord::default();
    nodes.chain(has_cluster.then(|| (CLUSTER_KEY.to_owned(), json(format::Cluster::from(&records.cluster))))).collect()
}

/// The writes that turn one set of stored records into another.
pub fn writes(from: &Records, to: &Records) -> Writes {
    let (from, to) = (encode(from), encode(to));
    let gone = from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key.clone(), None));
    // The cluster record is always rewritten, which makes any earlier write that is still in flight fail.
    let changed = to.iter().filter(|&(key, value)| key == CLUSTER_KEY || from.get(key) != Some(value));
    changed.map(|(key, value)| (key.clone(), Some(value.clone()))).chain(gone).collect()
}

fn decode_cluster(value: &[u8]) -> Result<ClusterRecord, Unreadable> {
    match version(value)? {
        1..=format::CLUSTER_VERSION => parse::<format::Cluster>(value).map(Into::into),
        other => Err(Unreadable::UnknownVersion(other)),
    }
}

fn decode_node(value: &[u8]) -> Result<NodeRecord, Unreadable> {
    match version(value)? {
        format::NODE_VERSION => parse::<format::Node>(value).map(Into::into),
        other => Err(Unreadable::UnknownVersion(other)),
    }
}

fn version(value: &[u8]) -> Result<u32, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    parse(value).map(|Header { version }| version)
}

fn parse<T: DeserializeOwned>(value: &[u8]) -> Result<T, Unreadable> {
    serde_json::from_slice(value).map_err(|error| Unreadable::Corrupt(excerpt(&error.to_string(), 200)))
}

fn json(record: impl Serialize) -> String {
    // The stored types have only string and integer keys, so this cannot fail.
    serde_json::to_string(&record).unwrap_or_default()
}
