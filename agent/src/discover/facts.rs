//! What one source knows about this node.

use std::{net::IpAddr, path::Path};

use muster_common::{
    address::{Endpoint, Host},
    names::MemberName,
    report::Role,
    text::tidy,
};
use serde_json::Value;

use super::disk::Problem;

/// The settings that give a member's address, the best first. k3s leaves the peer URLs out after a restart.
pub const PLACES: [&str; 3] = ["initial-advertise-peer-urls", "advertise-client-urls", "listen-peer-urls"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub name: Option<MemberName>,
    pub address: Option<IpAddr>,
    pub role: Option<Role>,
    /// Why the member's name or address cannot be read, although a member runs here.
    pub unseen: Option<String>,
}

impl Facts {
    pub fn unseen(why: Problem) -> Self {
        Self { unseen: Some(why.to_string()), ..Self::default() }
    }

    pub fn fill(&mut self, from: Self) {
        self.name = self.name.take().or(from.name);
        self.address = self.address.or(from.address);
        self.role = self.role.or(from.role);
        self.unseen = self.unseen.take().or(from.unseen);
    }

    /// Reads etcd's own settings, however they are stored. `setting` takes a flag's name without the dashes.
    pub fn from_etcd(path: &Path, setting: impl Fn(&str) -> Option<String>) -> Result<Self, Problem> {
        let name = setting("name").map(|name| name.parse()).transpose().map_err(|error| Problem::new(path, error))?;
        let addresses =
            |key: &str| ips(&setting(key).unwrap_or_default()).map_err(|e| Problem::new(path, format!("{key}: {e}")));
        let is_shared = |ip: &IpAddr| *ip == IpAddr::from([127, 0, 0, 1]) || (ip.is_ipv6() && ip.is_loopback());

        let [best, others @ ..] = PLACES;
        let peers = addresses(best)?;
        let mut address = peers.iter().find(|ip| !is_shared(ip)).or(peers.first()).copied();
        for key in others {
            if address.is_none() {
                address = addresses(key)?.into_iter().find(|ip| !is_shared(ip));
            }
        }
        Ok(Self { name, address, ..Self::default() })
    }
}

/// The IP addresses in a comma-separated list of URLs. Host names and wildcard addresses are skipped.
fn ips(urls: &str) -> Result<Vec<IpAddr>, muster_common::Invalid> {
    let urls = tidy(urls).split(',').map(tidy).filter(|url| !url.is_empty() && !url.starts_with("unix"));
    let endpoints: Vec<Endpoint> = urls.map(str::parse).collect::<Result<_, _>>()?;
    let ip = |endpoint: Endpoint| match endpoint.host {
        Host::Ip(ip) if !ip.is_unspecified() => Some(ip),
        _ => None,
    };
    Ok(endpoints.into_iter().filter_map(ip).collect())
}

/// A setting in a YAML file, as it would be on the command line.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null | Value::Object(_) => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => Some(items.iter().filter_map(text).collect::<Vec<_>>().join(",")),
        other => Some(other.to_string()),
    }
}
