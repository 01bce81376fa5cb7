//! The ready addresses of the Service `default/kubernetes`.

use std::{collections::BTreeSet, net::SocketAddr};

use k8s_openapi::api::{core::v1::Endpoints, discovery::v1::EndpointSlice};
use muster_common::address::parse_ip;

use super::{currency::Currency, watched::Watched};
use crate::kubernetes::Update;

type Source = Watched<BTreeSet<SocketAddr>>;

#[derive(Default)]
pub struct Addresses {
    slices: Source,
    endpoints: Source,
}

impl Addresses {
    pub fn take_slice(&mut self, update: Update<EndpointSlice>) {
        self.slices.take(update, of_slice);
    }

    pub fn take_endpoints(&mut self, update: Update<Endpoints>) {
        self.endpoints.take(update, of_endpoints);
    }

    fn source(&self) -> &Source {
        if self.slices.currency.why_stale().is_none() && self.slices.objects.is_empty() {
            &self.endpoints
        } else {
            &self.slices
        }
    }

    pub(super) fn ready(&self) -> BTreeSet<SocketAddr> {
        self.source().objects.values().flatten().copied().collect()
    }

    pub(super) fn currency(&self) -> &Currency {
        &self.source().currency
    }
}

fn of_slice(slice: &EndpointSlice) -> BTreeSet<SocketAddr> {
    let port = port(slice.ports.iter().flatten().map(|port| (port.name.as_deref(), port.port)));
    slice
        .endpoints
        .iter()
        .filter(|endpoint| endpoint.conditions.as_ref().and_then(|conditions| conditions.ready) != Some(false))
        .flat_map(|endpoint| &endpoint.addresses)
        .filter_map(|address| Some(SocketAddr::new(parse_ip(address).ok()?, port)))
        .collect()
}

fn of_endpoints(endpoints: &Endpoints) -> BTreeSet<SocketAddr> {
    let subsets = endpoints.subsets.iter().flatten().flat_map(|subset| {
        let port = port(subset.ports.iter().flatten().map(|port| (port.name.as_deref(), Some(port.port))));
        subset
            .addresses
            .iter()
            .flatten()
            .filter_map(move |address| Some(SocketAddr::new(parse_ip(&address.ip).ok()?, port)))
    });
    subsets.collect()
}

/// Picks the port named `https`, or else the first port, or else 443.
fn port<'a>(ports: impl Iterator<Item = (Option<&'a str>, Option<i32>)>) -> u16 {
    let chosen = ports.min_by_key(|(name, _)| *name != Some("https"));
    chosen.and_then(|(_, number)| number?.try_into().ok()).unwrap_or(443)
}
