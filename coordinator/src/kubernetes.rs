//! The connection to kube-apiserver.
//!
//! Removing a member breaks the kube-apiserver beside it without closing its sockets. So every call has a
//! deadline, and everything shares one HTTP/2 connection: the Lease's traffic then vouches for the watches.

use std::path::PathBuf;

use anyhow::Context;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube::{Api, Client, client::ConfigExt, runtime::watcher};
use muster_kube::{DEADLINE, config};
use tokio::sync::watch;
use tower::{BoxError, ServiceBuilder};

mod confirm;
mod follow;

pub use confirm::confirm;
pub use follow::{Update, Watched};

#[derive(Clone)]
pub struct Kubernetes {
    client: watch::Sender<Client>,
    source: Source,
}

/// Where a new connection comes from.
#[derive(Clone)]
enum Source {
    Kubeconfig(Option<PathBuf>),
    #[cfg(test)]
    InMemory,
}

impl Kubernetes {
    pub async fn new(kubeconfig: Option<PathBuf>) -> anyhow::Result<Self> {
        Ok(Self {
            client: watch::Sender::new(connect(kubeconfig.clone()).await?),
            source: Source::Kubeconfig(kubeconfig),
        })
    }

    #[cfg(test)]
    pub fn in_memory(client: Client) -> Self {
        Self { client: watch::Sender::new(client), source: Source::InMemory }
    }

    /// Watches some objects for ever, through every new connection.
    pub async fn follow<K: Watched>(
        &self,
        what: &str,
        api: impl Fn(Client) -> Api<K>,
        config: watcher::Config,
        take: impl FnMut(Update<K>),
    ) {
        follow::forever(self.client.subscribe(), what, api, config, take).await;
    }

    pub fn client(&self) -> Client {
        self.client.borrow().clone()
    }

    /// Opens a new connection, which a Service may send to another kube-apiserver, and restarts every watch.
    pub async fn rebuild(&self, why: &str) {
        tracing::debug!(why, "reconnecting to kube-apiserver");
        let connected = match &self.source {
            Source::Kubeconfig(path) => connect(path.clone()).await,
            #[cfg(test)]
            Source::InMemory => Ok(self.client()),
        };
        match connected {
            Ok(client) => drop(self.client.send_replace(client)),
            Err(error) => {
                tracing::debug!(error = format!("{error:#}"), "keeping the old connection");
                self.client.send_modify(|_| {});
            }
        }
    }
}

/// Builds an HTTP/2 client by hand. kube's own speaks only HTTP/1.1, with a connection for each watch.
async fn connect(kubeconfig: Option<PathBuf>) -> anyhow::Result<Client> {
    let config = config(kubeconfig.as_deref()).await?;
    // Ignore the error, which only means that a provider is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(DEADLINE));
    let tls = config.rustls_client_config().context("cannot use the kubeconfig's certificates")?;
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().context("the kubeconfig's tls-server-name is not a host name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let transport =
        legacy::Client::builder(TokioExecutor::new()).build(https.enable_all_versions().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().context("cannot use the kubeconfig's credentials")?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(transport);
    Ok(Client::new(service, config.default_namespace))
}
