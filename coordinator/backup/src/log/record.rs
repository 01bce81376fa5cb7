//! What a frame holds: changes, and the leases that their keys are attached to.

use prost::Message;

use crate::{
    error::{Error, Result},
    row::Row,
};

/// Exactly one of the fields is set.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(message, optional, tag = "1")]
    pub change: Option<Change>,
    #[prost(message, optional, tag = "2")]
    pub lease: Option<Lease>,
}

/// One key's put or deletion.
#[derive(Clone, PartialEq, Message)]
pub struct Change {
    #[prost(int64, tag = "1")]
    pub revision: i64,
    /// The change's place within its transaction, from zero.
    #[prost(uint64, tag = "2")]
    pub index: u64,
    /// When the recorder learnt of it, in Unix milliseconds. etcd keeps no times.
    #[prost(uint64, tag = "3")]
    pub time: u64,
    #[prost(bool, tag = "4")]
    pub is_deletion: bool,
    /// etcd's `mvccpb.KeyValue`, as the watch sent it. etcd stores the same bytes in its database.
    #[prost(bytes = "vec", tag = "5")]
    pub key_value: Vec<u8>,
}

/// Encoded, this is also etcd's own record of a lease.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lease {
    #[prost(int64, tag = "1")]
    pub id: i64,
    /// The time to live that was granted, in seconds.
    #[prost(int64, tag = "2")]
    pub ttl: i64,
}

impl Record {
    pub fn append_to(&self, records: &mut Vec<u8>) {
        records.extend(self.encode_length_delimited_to_vec());
    }

    /// Decodes one record at a time, because many tiny ones take far more memory than their bytes do.
    pub fn all_in(mut records: &[u8]) -> impl Iterator<Item = Result<Self>> {
        std::iter::from_fn(move || {
            let next = (!records.is_empty()).then(|| Self::decode_length_delimited(&mut records))?;
            Some(next.inspect_err(|_| records = &[]).map_err(|_| Error::damaged("a change in it cannot be decoded")))
        })
    }
}

impl Change {
    pub fn row(&self) -> Row<'_> {
        Row { revision: self.revision, index: self.index, is_deletion: self.is_deletion, value: &self.key_value }
    }
}
