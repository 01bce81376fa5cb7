//! A writer that remembers what etcd acknowledged.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use etcd_client::Client;
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Lab, eventually, until};

pub const PREFIX: &str = "ledger/";

pub struct Ledger {
    acknowledged: Arc<Mutex<BTreeSet<String>>>,
    _writer: AbortOnDropHandle<()>,
}

impl Ledger {
    /// Starts writing, to a cluster that must have these keys already.
    pub async fn open(lab: &Lab, earlier: BTreeSet<String>) -> Self {
        Self::through(lab, lab.members.values().map(|member| member.client.clone()).collect(), earlier).await
    }

    /// The same, through only these members.
    pub async fn through(lab: &Lab, members: Vec<Client>, earlier: BTreeSet<String>) -> Self {
        let cluster = async || Some(lab.healthy().await.status().await.ok()?.header()?.cluster_id());
        let cluster = eventually("etcd gives its cluster ID", cluster).await;
        let acknowledged = Arc::new(Mutex::new(earlier));
        let writer = tokio::spawn(write(members, cluster, acknowledged.clone()));
        Self { acknowledged, _writer: AbortOnDropHandle::new(writer) }
    }

    pub fn acknowledged(&self) -> BTreeSet<String> {
        self.acknowledged.lock().clone()
    }

    /// How many of the acknowledged writes are not in etcd.
    pub async fn lost(&self, lab: &Lab) -> usize {
        let acknowledged = self.acknowledged();
        let stored = lab.keys(PREFIX).await.iter().map(|entry| entry.key_str().unwrap().to_owned()).collect();
        acknowledged.difference(&stored).count()
    }

    /// Demands that some writes were acknowledged, and that etcd has them all.
    pub async fn has_lost_nothing(&self, lab: &Lab) {
        until("a write is acknowledged", async || !self.acknowledged().is_empty()).await;
        assert_eq!(self.lost(lab).await, 0, "acknowledged writes are not in etcd");
    }
}

async fn write(members: Vec<Client>, cluster: u64, acknowledged: Arc<Mutex<BTreeSet<String>>>) {
    let mut writes: JoinSet<()> = JoinSet::new();
    for member in members.iter().cycle() {
        let (mut member, acknowledged) = (member.kv_client(), acknowledged.clone());
        let key = format!("{PREFIX}{:016x}", fastrand::u64(..));
        while writes.try_join_next().is_some() {}
        writes.spawn(async move {
            // A wiped member's word is not our cluster's.
            if let Ok(Ok(answer)) = timeout(Duration::from_secs(1), member.put(key.as_str(), "", None)).await
                && answer.header().is_some_and(|header| header.cluster_id() == cluster)
            {
                acknowledged.lock().insert(key);
            }
        });
        sleep(Duration::from_millis(100)).await;
    }
}
