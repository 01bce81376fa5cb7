//! Finding the other members from this host, and looking at each.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    net::IpAddr,
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::ListParams};
use muster_common::{address::Endpoint, tls};
use muster_kube::call;
use muster_plan::{
    CONTROL_PLANE_LABEL, Member,
    rescue::{Sight, Survey},
};

use super::machine::Machine;
use crate::{
    direct,
    failure::{Exit, Failure, Result},
    flags::{Global, OnHost},
    route,
};

const MOST_ENDPOINTS: usize = 64;

pub struct Scout {
    own: Endpoint,
    credentials: Option<tls::Source>,
    prefix: String,
    /// It only grows, so that a host which stops answering is still accounted for.
    others: BTreeSet<Endpoint>,
}

impl Scout {
    pub async fn new(machine: &Machine, global: &Global, flags: &OnHost) -> Result<Self> {
        let own = machine.etcd.client_url.clone();
        let found = flags.tls.etcd_ca.is_none().then(|| direct::etcd_files(&machine.root)).flatten();
        let credentials = found.as_ref().unwrap_or(&flags.tls).watch(std::slice::from_ref(&own)).map_err(|error| {
            Failure::new(
                Exit::Usage,
                format!("{error:#}. kubeadm's are in /etc/kubernetes/pki/etcd, which no snapshot holds"),
            )
        })?;
        let mut scout = Self { own, credentials, prefix: machine.etcd_prefix(), others: BTreeSet::new() };
        scout.add(flags.etcd_endpoints.iter().cloned());
        scout.add_urls(&machine.journal.work.others);
        scout.add_peers(machine.etcd.first_peers.iter().cloned());
        // `--initial-cluster` names only the hosts that came before this one. Its database lists the later ones too.
        let database = File::open(machine.data.database()).ok();
        scout.add_peer_urls(&database.and_then(|file| muster_backup::peer_urls_in(file).ok()).unwrap_or_default());
        let nodes = control_plane_addresses(&machine.as_admin(global)).await.unwrap_or_default();
        scout.add(nodes.into_iter().map(|address| machine.etcd.client_url.at(address)));
        Ok(scout)
    }

    pub fn add_urls<'a>(&mut self, urls: impl IntoIterator<Item = &'a String>) {
        self.add(urls.into_iter().filter_map(|url| url.parse().ok()));
    }

    pub fn add_peer_urls(&mut self, urls: &BTreeSet<String>) {
        self.add_peers(urls.iter().filter_map(|url| url.parse().ok()));
    }

    /// kubeadm gives every member the same client port.
    fn add_peers(&mut self, peers: impl Iterator<Item = Endpoint>) {
        let own = self.own.clone();
        self.add(peers.map(|peer| Endpoint { host: peer.host, ..own }));
    }

    pub async fn own(&self) -> Sight {
        self.look(&self.own).await
    }

    /// Looks at every endpoint that is known, and at those that they list. What it learns goes in the journal.
    pub async fn survey(&mut self, machine: &mut Machine) -> Survey {
        let mut sights: BTreeMap<Endpoint, Sight> = BTreeMap::new();
        loop {
            let unseen = self.others.iter().chain([&self.own]).filter(|&endpoint| !sights.contains_key(endpoint));
            let round = join_all(unseen.map(async |endpoint| (endpoint.clone(), self.look(endpoint).await))).await;
            if round.is_empty() {
                break;
            }
            let listed = round.iter().filter_map(|(_, sight)| sight.survivor()).flat_map(|seen| &seen.members);
            self.add(listed.filter_map(client_url).collect::<Vec<_>>());
            sights.extend(round);
        }
        let own = sights.remove(&self.own).unwrap_or(Sight::Shut);
        let work = &mut machine.journal.work;
        if let Sight::Seen(own) = &own {
            (work.revision, work.is_empty) = (Some(own.revision), own.is_empty);
            // This host may go by another name too.
            let is_own = |sight: &Sight| matches!(sight, Sight::Seen(seen) if (seen.cluster, seen.member) == (own.cluster, own.member));
            sights.retain(|_, sight| !is_own(sight));
        }
        work.others = sights.keys().map(ToString::to_string).collect();
        Survey { own, others: sights }
    }

    fn add(&mut self, endpoints: impl IntoIterator<Item = Endpoint>) {
        let room = MOST_ENDPOINTS.saturating_sub(self.others.len());
        self.others.extend(endpoints.into_iter().filter(|endpoint| *endpoint != self.own).take(room));
    }

    async fn look(&self, endpoint: &Endpoint) -> Sight {
        muster_etcd::look(endpoint, self.credentials.clone(), &self.prefix).await
    }
}

fn client_url(member: &Member) -> Option<Endpoint> {
    member.client_urls.iter().find_map(|url| url.parse().ok())
}

pub fn internal_addresses(node: &Node) -> impl Iterator<Item = IpAddr> {
    let all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    all.filter(|address| address.type_ == "InternalIP").filter_map(|address| address.address.parse().ok())
}

/// A wiped first node knows of no other member, but its kubeconfig may lead to an API that does.
async fn control_plane_addresses(global: &Global) -> Option<Vec<IpAddr>> {
    let nodes = Api::<Node>::all(route::api_client(global).await.ok()?);
    let listed = call("list_nodes", global.deadline(), nodes.list(&ListParams::default().labels(CONTROL_PLANE_LABEL)))
        .await
        .ok()?;
    Some(listed.iter().filter_map(|node| internal_addresses(node).next()).collect())
}
