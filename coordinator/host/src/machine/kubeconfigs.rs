//! This host's kubeconfigs, in a cluster that has no load balancer.
//!
//! There the API's address is the first control-plane host's own. If that host is lost, every kubelet goes on calling it.

use std::{collections::BTreeSet, net::IpAddr, path::PathBuf, time::Duration};

use futures::future::join_all;
use muster_common::{
    address::{Endpoint, Host},
    files, yaml,
};
use serde_json::Value;
use tokio::{net::lookup_host, time::timeout};

use super::{disk, host::Machine};

/// The files to rewrite. `admin.conf` is last, because a later run reads it to see whether the rewrite finished.
const NAMES: [&str; 5] =
    ["kubelet.conf", "controller-manager.conf", "scheduler.conf", "super-admin.conf", "admin.conf"];
/// The files to check. `kubelet.conf` is not enough: on a joined host, recent kubeadm points it at the local API.
const TELLING: [&str; 2] = ["kubelet.conf", "admin.conf"];
const RESOLVES_IN: Duration = Duration::from_secs(2);

pub struct Kubeconfigs {
    /// The API endpoint that the kubeconfigs point to now, on a lost host.
    pub lost: Endpoint,
    /// That endpoint exactly as the kubeconfigs spell it.
    pub written: String,
    folder: PathBuf,
}

impl Kubeconfigs {
    /// Returns `None` unless the kubeconfigs point at the address of one of `lost_hosts`. So a load balancer or a
    /// floating address is left alone, because neither is ever a member's own address.
    pub async fn leading_to(machine: &Machine, lost_hosts: &BTreeSet<Host>) -> Option<Self> {
        let found = join_all(TELLING.map(|name| Self::in_file(machine.root.join("etc/kubernetes"), name, lost_hosts)));
        found.await.into_iter().flatten().next()
    }

    async fn in_file(folder: PathBuf, name: &str, lost_hosts: &BTreeSet<Host>) -> Option<Self> {
        let config: Value = yaml::parse(&files::read(&folder.join(name)).ok()?).ok()??;
        let written = config.pointer("/clusters/0/cluster/server")?.as_str()?.to_owned();
        let lost: Endpoint = written.parse().ok()?;
        let addresses: Vec<IpAddr> = match timeout(RESOLVES_IN, lookup_host(lost.authority())).await {
            Ok(Ok(found)) => found.map(|address| address.ip().to_canonical()).collect(),
            _ => Vec::new(),
        };
        let are_all_lost = !addresses.is_empty() && addresses.iter().all(|&ip| lost_hosts.contains(&Host::Ip(ip)));
        // Ignore the port. A load balancer on the lost host would use another port, but is lost all the same.
        (are_all_lost || lost_hosts.contains(&lost.host)).then_some(Self { lost, written, folder })
    }

    /// Points the kubeconfigs at `api`. Each file that changes is first copied to `NAME.before-muster`.
    pub fn point_to(&self, api: &Endpoint) -> anyhow::Result<()> {
        for path in NAMES.map(|name| self.folder.join(name)) {
            let Some(text) = files::read(&path).ok().filter(|text| text.contains(&self.written)) else { continue };
            disk::write(&path.with_added_extension("before-muster"), &text)?;
            disk::write(&path, &text.replace(&self.written, &api.to_string()))?;
        }
        Ok(())
    }
}
