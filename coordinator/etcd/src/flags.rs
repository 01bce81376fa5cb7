//! The flags that give etcd's certificates.

use std::path::PathBuf;

use anyhow::ensure;
use muster_common::{address::Endpoint, tls};

#[derive(Clone, Debug, clap::Args)]
pub struct EtcdTls {
    /// CA bundle that etcd's certificates chain to
    #[arg(long, value_name = "FILE")]
    pub etcd_ca: Option<PathBuf>,
    /// Client certificate for etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    pub etcd_cert: Option<PathBuf>,
    /// The key of --etcd-cert
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,
}

impl EtcdTls {
    pub fn watch(&self, endpoints: &[Endpoint]) -> anyhow::Result<Option<tls::Source>> {
        let Some(ca) = self.etcd_ca.clone() else {
            ensure!(
                endpoints.iter().all(|endpoint| !endpoint.tls),
                "--etcd-endpoints has an https URL, so give --etcd-ca, --etcd-cert and --etcd-key"
            );
            return Ok(None);
        };
        let pair = self.etcd_cert.clone().zip(self.etcd_key.clone());
        Ok(Some(tls::Files { flag: "etcd", ca, pair, identity: None }.watch()?))
    }
}
