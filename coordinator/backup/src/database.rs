//! What etcd keeps in its database file, read record by record.
//!
//! The hash at the end of a snapshot proves only the transfer: etcd hashes whatever bytes it reads from its disk. A
//! member with a bad page gives a snapshot whose hash is right, and that cannot be restored.

use std::{
    collections::BTreeSet,
    io::{Read, Seek},
};

use muster_common::{
    lineage::{self, Lineage},
    names::MemberId,
    text::excerpt,
    used,
};
use prost::Message;

use crate::{
    bolt::Reader,
    error::{Error, Result},
    member::Member,
    object,
    row::Row,
};

const MOST_PEER_URLS: usize = 64;
/// The end of the kube-system Namespace's key, whatever the `--etcd-prefix` is.
const KUBE_SYSTEM_ENDS_IN: &[u8] = b"/namespaces/kube-system";

/// What a database says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub revision: i64,
    /// The revision of its last record. That is lower than `revision` once a compaction has removed the later ones.
    pub last_record: i64,
    /// The last entry of the raft log that has been applied to it.
    pub applied_index: u64,
    pub member_ids: BTreeSet<MemberId>,
    pub lineage: Option<Lineage>,
    /// Whether the database has a key that shows a used cluster. See [`muster_common::used::SIGNS`].
    pub is_used: bool,
    /// The oldest etcd that can read it, such as 3.5.0.
    pub version: Option<String>,
    /// The peer URLs of all its members. etcd 3.5 does not always store their client URLs in the database.
    pub peer_urls: BTreeSet<String>,
    /// See [`object::KUBE_SYSTEM`].
    pub kubernetes_uid: Option<String>,
    /// Whether the database has no keys at all, as after a wipe.
    pub is_empty: bool,
}

/// etcd's `mvccpb.KeyValue`. The value is left out, so that decoding skips it without a copy.
#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(int64, tag = "3")]
    mod_revision: i64,
}

#[derive(Message)]
struct Value {
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
}

impl Contents {
    /// Reads every page and every record.
    pub fn read(file: impl Read + Seek) -> Result<Self> {
        let mut reader = Reader::open(file)?;
        let buckets = reader.buckets()?;
        if !["key", "meta"].iter().all(|name| buckets.iter().any(|bucket| bucket.name == name.as_bytes())) {
            return Err(Error::damaged("it is a database of some other program than etcd"));
        }
        let mut contents = Self::new();
        for bucket in &buckets {
            reader.walk(bucket, |key, value| {
                let name = || excerpt(&String::from_utf8_lossy(&bucket.name), 40);
                let taken = contents.take(&bucket.name, key, value);
                taken.ok_or_else(|| Error::damaged(format!("a record in its bucket `{}` cannot be decoded", name())))
            })?;
        }
        reader.check_free_pages()?;
        Ok(contents)
    }

    /// Reads everything but the keys, so damage among those does not hide the members.
    pub fn read_members(file: impl Read + Seek) -> Result<Self> {
        let (mut reader, mut contents) = (Reader::open(file)?, Self { is_empty: false, ..Self::new() });
        for bucket in reader.buckets()?.iter().filter(|bucket| [&b"members"[..], b"meta"].contains(&&*bucket.name)) {
            reader.walk(bucket, |key, value| {
                let taken = contents.take(&bucket.name, key, value);
                taken.ok_or_else(|| Error::damaged("its list of members cannot be decoded"))
            })?;
        }
        Ok(contents)
    }

    /// The contents of an etcd before its first write.
    fn new() -> Self {
        Self { revision: 1, is_empty: true, ..Self::default() }
    }

    /// Takes in one record. Returns `None` if etcd could not have written it.
    fn take(&mut self, bucket: &[u8], key: &[u8], value: &[u8]) -> Option<()> {
        match (bucket, key) {
            (b"key", _) => self.take_change(key, value)?,
            // A compaction that ends on a deletion leaves no record with the last revision.
            (b"meta", b"finishedCompactRev" | b"scheduledCompactRev") => {
                self.revision = self.revision.max(Row::parse(value, &[])?.revision);
            }
            (b"meta", b"consistent_index") => self.applied_index = u64::from_be_bytes(*value.first_chunk()?),
            (b"cluster", b"clusterVersion") => self.version = Some(excerpt(str::from_utf8(value).ok()?, 40)),
            (b"members", _) => {
                let (member, room) = (Member::parse(value)?, MOST_PEER_URLS.saturating_sub(self.peer_urls.len()));
                self.peer_urls.extend(member.peer_urls().take(room));
                self.member_ids.extend((self.member_ids.len() < MOST_PEER_URLS).then_some(MemberId(member.id)));
            }
            (b"lease" | b"authUsers" | b"authRoles", _) => <()>::decode(value).ok()?,
            (b"alarm", _) => <()>::decode(key).ok()?,
            _ => {}
        }
        Some(())
    }

    /// Takes in one record of the bucket `key`, which stores each write under its revision.
    fn take_change(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        let Row { revision, is_deletion, .. } = Row::parse(key, value)?;
        (self.revision, self.last_record) = (self.revision.max(revision), revision);
        // `etcdutl snapshot restore --bump-revision` raises the revision with an empty record.
        if value.is_empty() {
            return Some(());
        }
        let change = KeyValue::decode(value).ok().filter(|change| is_deletion || change.mod_revision == revision)?;
        self.is_empty = false;
        self.is_used = self.is_used || used::is_sign(&change.key);
        if change.key == lineage::KEY.as_bytes() {
            self.lineage = Lineage::parse(&Value::decode(value).ok()?.value);
        }
        // Where several clusters share one etcd, the one with the usual prefix is ours.
        let is_first_found = self.kubernetes_uid.is_none() && change.key.ends_with(KUBE_SYSTEM_ENDS_IN);
        if is_first_found || change.key == object::KUBE_SYSTEM.as_bytes() {
            self.kubernetes_uid = object::uid(&Value::decode(value).ok()?.value);
        }
        Some(())
    }
}
