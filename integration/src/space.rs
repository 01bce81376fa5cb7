//! Filling the lab's etcd for real, and looking at how full it is.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmType, CompactionOptions, DeleteOptions, GetOptions};
use tokio::time::timeout;

use crate::{Lab, Setup, eventually, until};

pub const MIB: u64 = 1 << 20;
pub const SMALL_QUOTA: u64 = 32 * MIB;
pub const STOCK: &str = "stock/";
const VALUE: u64 = MIB / 4;
const CALL: Duration = Duration::from_secs(10);

impl Setup {
    pub fn with_small_quota(mut self) -> Self {
        self.etcd_flags.push(format!("--quota-backend-bytes={SMALL_QUOTA}").leak());
        self
    }
}

impl Lab {
    /// Adds this much in live keys, or stops when etcd is full. Returns how many there are that it has acknowledged.
    pub async fn stock(&self, bytes: u64) -> u64 {
        let count = self.healthy().await.get(STOCK, Some(GetOptions::new().with_prefix().with_count_only())).await;
        self.pour(count.unwrap().count().unsigned_abs(), bytes, stock_key).await
    }

    /// Writes one key again and again, which leaves nothing but history.
    pub async fn litter(&self, bytes: u64) {
        self.pour(0, bytes, |_| "litter".to_owned()).await;
    }

    /// Litters until etcd itself raises NOSPACE.
    pub async fn fill(&self) {
        self.litter(u64::MAX).await;
    }

    /// Leaves so much free in every member's file.
    pub async fn fragment(&self, bytes: u64) {
        self.litter(bytes).await;
        self.free_history(bytes).await;
    }

    /// Compacts, and waits until about so much is free in every member's file.
    pub async fn free_history(&self, bytes: u64) {
        self.compact().await;
        // etcd counts the freed pages only after later writes.
        for node in self.members.keys() {
            until(&format!("{node} has pages to give back"), async || {
                self.put("litter", "").await;
                let (size, in_use) = self.sizes(node).await;
                size - in_use >= bytes * 9 / 10
            })
            .await;
        }
    }

    pub async fn compact(&self) {
        let mut etcd = self.healthy().await;
        let revision = etcd.put("litter", "", None).await.unwrap().header().unwrap().revision();
        etcd.compact(revision, Some(CompactionOptions::new().with_physical())).await.unwrap();
    }

    async fn pour(&self, first: u64, bytes: u64, key: impl Fn(u64) -> String) -> u64 {
        let mut etcd = self.healthy().await.kv_client();
        for number in first..first + bytes / VALUE {
            let taken = eventually("etcd takes a write, or is full", async || {
                match timeout(CALL, etcd.put(key(number), value(number), None)).await.ok()? {
                    Ok(_) => Some(true),
                    Err(error) => error.to_string().contains("space exceeded").then_some(false),
                }
            });
            if !taken.await {
                return number;
            }
        }
        first + bytes / VALUE
    }

    /// Demands that every running member has the first `count` keys of the stock, byte for byte.
    pub async fn has_stock(&self, count: u64) {
        assert!(count > 0);
        for (node, member) in self.members.iter().filter(|(_, member)| member.process.is_some()) {
            for number in 0..count {
                let read = async || member.client.kv_client().get(stock_key(number), None).await.ok();
                let found = eventually("the member serves a read", read).await;
                assert!(found.kvs().first().is_some_and(|entry| entry.value() == value(number)), "{node}: {number}");
            }
        }
    }

    /// Deletes the stock from this number on.
    pub async fn destock(&self, from: u64) {
        let rest = DeleteOptions::new().with_range(stock_key(u64::MAX));
        self.healthy().await.delete(stock_key(from), Some(rest)).await.unwrap();
    }

    /// A member's file, and how much of it is in use.
    pub async fn sizes(&self, node: &str) -> (u64, u64) {
        let status = eventually("the member gives its status", async || self.etcd(node).status().await.ok()).await;
        (status.db_size().unsigned_abs(), status.raft_used_db_size().unsigned_abs())
    }

    /// The members that have raised NOSPACE.
    pub async fn out_of_space(&self) -> Vec<u64> {
        let ask = async || timeout(CALL, self.healthy().await.alarm(AlarmAction::Get, AlarmType::None, None)).await;
        let list = eventually("etcd lists its alarms", async || ask().await.ok()?.ok()).await;
        list.alarms().iter().filter(|it| it.alarm() == AlarmType::Nospace).map(|it| it.member_id()).collect()
    }

    pub async fn has_space_again(&self) {
        until("NOSPACE has ended", async || self.out_of_space().await.is_empty()).await;
    }
}

fn stock_key(number: u64) -> String {
    format!("{STOCK}{number:020}")
}

fn value(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat(VALUE as usize / 8)
}

/// Whether an object exists after this attempt to create it. Any failure but NOSPACE fails the test.
pub fn had_room<T>(created: kube::Result<T>) -> bool {
    match created {
        Err(kube::Error::Api(status)) if status.message.contains("database space exceeded") => false,
        // etcd keeps the write that takes it over its quota, though it reports a failure.
        Err(kube::Error::Api(status)) if status.is_already_exists() => true,
        created => created.map(|_| true).unwrap(),
    }
}
