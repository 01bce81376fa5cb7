//! Asks for the TTL of each lease that a key is attached to. A watch gives only the lease's ID.

use std::collections::{HashSet, VecDeque};

use muster_backup::log::Lease;
use muster_etcd::Client;
use tokio::task::JoinSet;

const CALLS_AT_ONCE: usize = 8;
/// Beyond this, a lease is left without its TTL, and an export gives it a short one.
const MOST_REMEMBERED: usize = 16_384;

pub struct Leases {
    client: Client,
    seen: HashSet<i64>,
    waiting: VecDeque<i64>,
    calls: JoinSet<(i64, Result<Option<i64>, muster_etcd::Error>)>,
}

impl Leases {
    pub fn new(client: Client) -> Self {
        Self { client, seen: HashSet::new(), waiting: VecDeque::new(), calls: JoinSet::new() }
    }

    /// Zero stands for no lease.
    pub fn saw(&mut self, id: i64) {
        if self.seen.len() >= MOST_REMEMBERED {
            self.seen.clear();
        }
        if id != 0 && self.waiting.len() < MOST_REMEMBERED && self.seen.insert(id) {
            self.waiting.push_back(id);
        }
    }

    /// Waits for the next answer, for ever if none is due. It is safe to cancel.
    pub async fn next(&mut self) -> Lease {
        loop {
            while self.calls.len() < CALLS_AT_ONCE
                && let Some(id) = self.waiting.pop_front()
            {
                let client = self.client.clone();
                self.calls.spawn(async move { (id, client.lease_ttl(id).await) });
            }
            match self.calls.join_next().await {
                None => std::future::pending().await,
                Some(Ok((id, Ok(Some(ttl))))) => return Lease { id, ttl },
                // Ask again when the next key is attached to it.
                Some(Ok((id, Err(_)))) => _ = self.seen.remove(&id),
                Some(Ok((_, Ok(None))) | Err(_)) => {}
            }
        }
    }
}
