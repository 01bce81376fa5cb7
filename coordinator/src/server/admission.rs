//! Limits on connections.
//!
//! A connection is unproven until it has shown a certificate. When there are too many of those the oldest is
//! dropped, not the newest, so stalled handshakes cannot lock anyone out.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use muster_common::identity::Identity;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

// Together these must fit the chart's memory limit, which the benchmark `limits` checks.
const MOST_UNPROVEN: usize = 512;
const MOST_FROM_NODES: usize = 5_500;
const MOST_FROM_OTHERS: usize = 256;
const MOST_FOR_A_NODE: usize = 16;
const MOST_FOR_ANOTHER: usize = 64;

#[derive(Clone, Default)]
pub struct Admission(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    arrivals: u64,
    unproven: BTreeMap<u64, CancellationToken>,
    /// Each identity's open connections, oldest first.
    by_identity: HashMap<Identity, Vec<(u64, CancellationToken)>>,
    from_nodes: usize,
    from_others: usize,
}

/// A connection's place in the table.
pub struct Ticket {
    admission: Admission,
    number: u64,
    identity: Option<Identity>,
}

impl Admission {
    /// Registers a new connection. The returned token is cancelled if the connection is evicted to make room.
    pub fn arrive(&self) -> (Ticket, CancellationToken) {
        if self.0.lock().unproven.len() >= MOST_UNPROVEN {
            self.evict_oldest();
        }
        let (mut table, evicted) = (self.0.lock(), CancellationToken::new());
        table.arrivals += 1;
        let number = table.arrivals;
        table.unproven.insert(number, evicted.clone());
        (Ticket { admission: self.clone(), number, identity: None }, evicted)
    }

    pub fn evict_oldest(&self) {
        if let Some((_, evicted)) = self.0.lock().unproven.pop_first() {
            evicted.cancel();
        }
    }
}

impl Table {
    /// Nodes are counted apart, so that no number of agents can lock the operators out.
    fn total(&mut self, identity: &Identity) -> &mut usize {
        if matches!(identity, Identity::Node(_)) { &mut self.from_nodes } else { &mut self.from_others }
    }
}

impl Ticket {
    /// Counts the connection under `identity`. On failure it stays unproven, and the error is for the caller.
    pub fn prove(&mut self, identity: &Identity) -> Result<(), String> {
        let mut table = self.admission.0.lock();
        let (each, all) = match identity {
            Identity::Node(_) => (MOST_FOR_A_NODE, MOST_FROM_NODES),
            _ => (MOST_FOR_ANOTHER, MOST_FROM_OTHERS),
        };
        if table.by_identity.get(identity).is_some_and(|open| open.len() >= each) {
            return Err(format!("{identity} has {each} connections open, which is the limit; close some"));
        }
        let evicted = table.unproven.get(&self.number).cloned().ok_or("too many handshakes are open; try again")?;
        if *table.total(identity) < all {
            *table.total(identity) += 1;
        } else if let (Identity::Node(_), Some(open)) = (identity, table.by_identity.get_mut(identity)) {
            // An agent that reconnects must not have to wait until its dead connection is noticed.
            open.remove(0).1.cancel();
        } else {
            return Err(format!("this replica has its limit of {all} connections of this kind; try again later"));
        }
        table.unproven.remove(&self.number);
        table.by_identity.entry(identity.clone()).or_default().push((self.number, evicted));
        self.identity = Some(identity.clone());
        Ok(())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut table = self.admission.0.lock();
        table.unproven.remove(&self.number);
        let Some(identity) = self.identity.take() else { return };
        let mut open = table.by_identity.remove(&identity).unwrap_or_default();
        // A connection that was replaced is no longer listed, and its successor has taken over its count.
        *table.total(&identity) -= open.extract_if(.., |(number, _)| *number == self.number).count();
        if !open.is_empty() {
            table.by_identity.insert(identity, open);
        }
    }
}
