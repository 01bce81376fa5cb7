//! Keeps the host's PKI and encryption configuration beside an encrypted backup, and stores them again when they change.

use std::time::Duration;

use anyhow::bail;
use muster_backup::{
    Recipients, Sidecar, Storage,
    keys::{Keys, LOOK_EVERY_MS},
    object,
};
use muster_common::clock::unix_millis;
use muster_etcd::Client;
use muster_host::machine::{self, Gathered};
use tokio::time::sleep;

use crate::state::{Job, Shared, State};

/// kubeadm's ConfigMaps in kube-system, and the entry that is needed of each.
const KUBEADM: [(&str, &str); 2] = [("kubeadm-config", "ClusterConfiguration"), ("kubelet-config", "kubelet")];

/// Returns at once if there are no recipients, and otherwise never. `base` finds the newest one in `storage`.
pub async fn keep_storing(
    shared: &Shared,
    storage: &Storage,
    to: &Recipients,
    base: impl Fn(&State) -> Option<Sidecar>,
) {
    let mut attempts = shared.attempts(Job::KeepKeys, Duration::ZERO, Duration::ZERO);
    let mut stored: Option<(Sidecar, Keys)> = None;
    while to.encrypt() {
        let (base, source) = shared.wait_for(|state| base(state).zip(state.source.clone())).await;
        let store = async {
            let Some(Gathered { mut keys, unread, etcd_prefix, is_complete }) =
                machine::gather_keys(&shared.settings.host_root)?
            else {
                return Ok(());
            };
            keys.kubeadm = kubeadm_configuration(&source.client, &etcd_prefix).await?;
            if let Some((_, earlier)) = stored.as_ref().filter(|_| !is_complete) {
                keys = earlier.clone();
            }
            // They are stored with every base too, since a bucket's lifecycle rule deletes old objects.
            if stored.as_ref().is_none_or(|stored| (&stored.0, &stored.1) != (&base, &keys)) {
                keys.store(storage, &base, unix_millis(), to).await?;
                stored = Some((base, keys));
            }
            match unread.first() {
                Some(why) => bail!("{why}. In the chart, add its folder to snapshots.keyFolders"),
                None => Ok(()),
            }
        };
        attempts.note(store.await);
        // Half the period, to leave time for the storing.
        sleep(Duration::from_millis(LOOK_EVERY_MS / 2)).await;
    }
}

async fn kubeadm_configuration(client: &Client, etcd_prefix: &str) -> anyhow::Result<Vec<String>> {
    let mut found: Vec<String> = Vec::new();
    for (name, entry) in KUBEADM {
        let value =
            client.value(&format!("{}/configmaps/kube-system/{name}", etcd_prefix.trim_end_matches('/'))).await?;
        found.extend(value.and_then(|value| object::config_map_entry(&value, entry)));
    }
    Ok(found)
}
