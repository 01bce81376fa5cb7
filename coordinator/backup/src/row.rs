//! A row of etcd's bucket `key`, which stores each put and each deletion under its revision.

use prost::Message;

use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub revision: i64,
    /// Its place within its transaction.
    pub index: u64,
    pub is_deletion: bool,
    /// An encoded [`KeyValue`]. `etcdutl snapshot restore --bump-revision` raises the revision with an empty one.
    pub value: &'a [u8],
}

/// etcd's `mvccpb.KeyValue`.
#[derive(Message)]
pub struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

impl<'a> Row<'a> {
    /// The key is 8 bytes of revision, `_`, 8 bytes of index, and `t` if the row is a deletion.
    pub fn parse(key: &[u8], value: &'a [u8]) -> Option<Self> {
        let (revision, rest) = key.split_first_chunk()?;
        let (index, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
        let (revision, index) = (i64::from_be_bytes(*revision), u64::from_be_bytes(*index));
        (revision >= 0 && matches!(mark, b"" | b"t")).then_some(Self {
            revision,
            index,
            is_deletion: mark == b"t",
            value,
        })
    }

    pub fn key(&self) -> Vec<u8> {
        let mark: &[u8] = if self.is_deletion { b"t" } else { b"" };
        [&self.revision.to_be_bytes()[..], b"_", &self.index.to_be_bytes(), mark].concat()
    }

    pub fn decode(&self) -> Result<KeyValue> {
        KeyValue::decode(self.value)
            .map_err(|_| Error::damaged(format!("revision {} cannot be decoded", self.revision)))
    }
}
