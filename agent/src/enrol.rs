//! Gets this node's certificate from the built-in CA, and renews it. The key stays in memory.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use muster_common::{
    address::Endpoint,
    enrol::{self, Enrolled},
    files,
    names::NodeName,
    retry::Retry,
    tls::{self, Credentials, Server},
};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::flags::Flags;

pub struct Enrolment {
    node: NodeName,
    coordinators: Vec<Endpoint>,
    token_file: PathBuf,
    trust: tls::Source,
    retry: Retry,
}

impl Enrolment {
    pub fn new(flags: &Flags, trust: tls::Source) -> anyhow::Result<Self> {
        let enrolment = Self {
            node: flags.node_name.clone(),
            coordinators: flags.coordinator.clone(),
            token_file: flags.token_file.clone(),
            trust,
            retry: Retry::new("enrol", Duration::from_millis(200), Duration::from_secs(4)),
        };
        enrolment.token().context("give --tls-cert and --tls-key, or a token to enrol with")?;
        Ok(enrolment)
    }

    /// Returns once there is a certificate, and renews it from then on.
    pub async fn start(mut self, rejected: Arc<Notify>) -> tls::Source {
        let (publish, source) = watch::channel(self.obtain().await);
        tokio::spawn(async move {
            loop {
                let due = publish.borrow().certificate.as_ref().map(tls::Certificate::renew_in).unwrap_or_default();
                tokio::select! {
                    () = sleep(due) => {}
                    // Renew when the CA bundle changes: the CA that signed our certificate may have been dropped.
                    Ok(()) = self.trust.changed() => {}
                    () = rejected.notified() => sleep(Duration::from_secs(1)).await,
                }
                publish.send_replace(self.obtain().await);
            }
        });
        source
    }

    async fn obtain(&mut self) -> Arc<Credentials> {
        loop {
            for coordinator in self.coordinators.clone() {
                match self.ask(&coordinator).await {
                    Ok(credentials) => {
                        self.retry.succeeded();
                        tracing::info!(%coordinator, "enrolled");
                        return Arc::new(credentials);
                    }
                    Err(error) => sleep(self.retry.failed(format!("{coordinator}: {error:#}")).pause()).await,
                }
            }
        }
    }

    async fn ask(&mut self, coordinator: &Endpoint) -> anyhow::Result<Credentials> {
        let server = Server::Coordinator { ping: Duration::from_secs(5) };
        let channel = tls::channel(coordinator, Some(self.trust.clone()), server)?;
        let enrolled = enrol::enrol(channel, self.token()?.trim(), self.node.as_str(), None).await;
        let Enrolled { certificate, key } = enrolled.map_err(|status| anyhow!(tls::describe(&status)))?;
        Credentials::new(&self.trust.borrow_and_update().ca, Some((&certificate, &key)))
            .context("the new certificate is unusable")
    }

    /// Reads the token file afresh each time, because the kubelet rotates the token.
    fn token(&self) -> anyhow::Result<String> {
        files::read(&self.token_file).with_context(|| format!("cannot read --token-file {}", self.token_file.display()))
    }
}
