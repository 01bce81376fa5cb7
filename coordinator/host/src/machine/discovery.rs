//! Finding the other members from this host, and looking at each.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use futures::future::join_all;
use muster_common::{address::Endpoint, tls};
use muster_etcd::Sight;

use super::host::Machine;
use crate::plan::{Data, Files};

const MOST_ENDPOINTS: usize = 64;

pub struct Discovery {
    own: Endpoint,
    own_peer: Endpoint,
    pub credentials: Option<tls::Source>,
    prefix: String,
    /// The other members' client URLs. None is ever removed, so a host that stops answering is still counted.
    others: BTreeSet<Endpoint>,
}

impl Discovery {
    /// `--initial-cluster` names only the hosts that came before this one, so every other source on the host is used too.
    pub fn new(machine: &Machine, files: &Files, credentials: Option<tls::Source>) -> Self {
        let (own, own_peer) = (machine.etcd.client_url.clone(), machine.etcd.peer_url.clone());
        let mut discovery = Self { own, own_peer, credentials, prefix: machine.etcd_prefix(), others: BTreeSet::new() };
        discovery.add_peers(&machine.etcd.first_peers);
        // Use the journal's endpoints only if a manifest is parked. Otherwise the journal may be very old.
        discovery.add(
            machine.journal.iter().filter(|_| !files.parked.is_empty()).flat_map(|journal| journal.others.clone()),
        );
        files.data.iter().chain(&files.set_aside).for_each(|data| discovery.add_members_of(data));
        discovery
    }

    pub fn add(&mut self, endpoints: impl IntoIterator<Item = Endpoint>) {
        for endpoint in endpoints.into_iter().filter(|endpoint| *endpoint != self.own) {
            self.others.extend((self.others.len() < MOST_ENDPOINTS).then_some(endpoint));
        }
    }

    pub fn add_members_of(&mut self, data: &Data) {
        self.add_peers(&data.peer_urls);
        self.add(data.lineage.iter().flat_map(|lineage| lineage.old_members.keys().cloned()));
    }

    pub fn add_addresses(&mut self, addresses: impl IntoIterator<Item = IpAddr>) {
        let own = self.own.clone();
        self.add(addresses.into_iter().map(|address| own.at(address)));
    }

    pub fn others(&self) -> &BTreeSet<Endpoint> {
        &self.others
    }

    pub async fn own(&self) -> Sight {
        self.look(&self.own).await
    }

    /// Looks at this host's member, at every other endpoint that is known, and at those that they list.
    pub async fn survey(&mut self) -> (Sight, BTreeMap<Endpoint, Sight>) {
        let mut sights: BTreeMap<Endpoint, Sight> = BTreeMap::new();
        loop {
            let unseen = self.others.iter().chain([&self.own]).filter(|&endpoint| !sights.contains_key(endpoint));
            let round = join_all(unseen.map(async |endpoint| (endpoint.clone(), self.look(endpoint).await))).await;
            if round.is_empty() {
                break;
            }
            self.add(round.iter().filter_map(|(_, sight)| sight.survivor()).flat_map(|seen| seen.client_urls.clone()));
            sights.extend(round);
        }
        let own = sights.remove(&self.own).unwrap_or(Sight::Shut);
        // Drop any other endpoint that turns out to be this host's own member under another name.
        if let Sight::Seen(own) = &own {
            let is_own = |sight: &Sight| matches!(sight, Sight::Seen(seen) if (seen.cluster, seen.member) == (own.cluster, own.member));
            sights.retain(|_, sight| !is_own(sight));
        }
        (own, sights)
    }

    /// Derives client URLs from peer URLs. This works because kubeadm gives every member the same client port.
    fn add_peers<'a>(&mut self, peers: impl IntoIterator<Item = &'a Endpoint>) {
        let (own, own_peer) = (self.own.clone(), self.own_peer.clone());
        let others = peers.into_iter().filter(|peer| **peer != own_peer);
        self.add(others.map(|peer| Endpoint { host: peer.host.clone(), ..own }));
    }

    async fn look(&self, endpoint: &Endpoint) -> Sight {
        let peer = Endpoint { host: endpoint.host.clone(), ..self.own_peer };
        let peer = if *endpoint == self.own { &self.own_peer } else { &peer };
        muster_etcd::look(endpoint, peer, self.credentials.clone(), &self.prefix).await
    }
}
