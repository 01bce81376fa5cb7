//! The reads and writes of Kubernetes' own keys that an undelete makes. None of them can change a key that exists.

use std::time::Duration;

use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};

use crate::{
    client::{Client, Error, call},
    page,
};

const DEADLINE: Duration = Duration::from_secs(5);
/// A value can have 1.5 MiB, so a page can have 75.
const PAGE_KEYS: i64 = 50;
const LARGEST_PAGE: usize = 128 << 20;

pub struct Stored {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    /// The revision at which the key was created.
    pub created: i64,
}

impl Client {
    pub async fn stored(&self, key: &str) -> Result<Option<Stored>, Error> {
        Ok(self.range(key.into(), GetOptions::new()).await?.pop())
    }

    /// The next few keys after `last` in a folder, whose name must end in a slash. Empty at the folder's end.
    pub async fn stored_after(&self, folder: &str, last: Option<&[u8]>) -> Result<Vec<Stored>, Error> {
        let first = last.map_or(folder.into(), |last| [last, b"\0"].concat());
        // `0` is the character after the slash.
        let end = format!("{}0", folder.trim_end_matches('/'));
        self.range(first, GetOptions::new().with_range(end).with_limit(PAGE_KEYS)).await
    }

    async fn range(&self, key: Vec<u8>, options: GetOptions) -> Result<Vec<Stored>, Error> {
        let mut kv = self.grpc.kv_client().max_decoding_message_size(LARGEST_PAGE);
        let found = call("range", DEADLINE, kv.get(key, Some(options))).await?.take_kvs();
        let stored = found.into_iter().map(|kv| {
            let (created, (key, value)) = (kv.create_revision(), kv.into_key_value());
            Stored { key, value, created }
        });
        Ok(stored.collect())
    }

    /// Creates all the keys in one transaction. Returns false, and creates none, if any of them exists.
    pub async fn create_all(&self, entries: Vec<(String, Vec<u8>)>, lifetime: Option<Duration>) -> Result<bool, Error> {
        let lease = match lifetime.map(|lifetime| lifetime.as_secs().cast_signed()) {
            Some(seconds) => call("lease_grant", DEADLINE, self.grpc.lease_client().grant(seconds, None)).await?.id(),
            None => 0,
        };
        let absent = entries.iter().map(|(key, _)| Compare::create_revision(key.as_str(), CompareOp::Equal, 0));
        let txn = Txn::new().when(Vec::from_iter(absent));
        let puts =
            entries.into_iter().map(|(key, value)| TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease))));
        let txn = txn.and_then(Vec::from_iter(puts));
        Ok(call("txn", DEADLINE, self.grpc.kv_client().txn(txn)).await?.succeeded())
    }

    /// This member's quota in bytes, if it says.
    pub async fn quota(&self) -> Option<u64> {
        page::read(self).await?.quota
    }
}
