//! The agent's command line.

use std::{net::SocketAddr, path::PathBuf};

use clap::builder::{OsStr, Resettable};
use muster_common::{
    address::{Endpoint, parse_socket},
    log,
    names::NodeName,
};

use crate::discover;

/// Reports this node's etcd name, address and role to muster's coordinator.
#[derive(Debug, clap::Parser)]
#[command(
    name = "muster-agent",
    version,
    after_help = "`muster-agent guard` does nothing until it is stopped. The drain guard's Pods run it."
)]
pub struct Flags {
    /// This node's name in Kubernetes; also read from NODE_NAME
    #[arg(long, value_name = "NAME", required = node_name().is_none(), default_value = Resettable::from(node_name()), hide_default_value = true)]
    pub node_name: NodeName,
    /// Coordinators to report to; any one replica, or their Service, is enough
    #[arg(long, value_name = "URL,...", required = true, value_delimiter = ',', value_parser = Endpoint::parse_https)]
    pub coordinator: Vec<Endpoint>,
    /// CA bundle that the coordinators' certificates chain to
    #[arg(long, value_name = "FILE")]
    pub tls_ca: PathBuf,
    /// This node's certificate; without it the agent enrols with the built-in CA
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Projected service-account token to enrol with
    #[arg(long, value_name = "FILE", default_value = "/var/run/secrets/muster/token")]
    pub token_file: PathBuf,
    /// Where to serve /livez and /readyz
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_socket)]
    pub http_listen: Option<SocketAddr>,
    #[command(flatten)]
    pub facts: discover::Flags,
    #[command(flatten)]
    pub log: log::Flags,
}

fn node_name() -> Option<OsStr> {
    std::env::var_os("NODE_NAME").map(Into::into)
}
