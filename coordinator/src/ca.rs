//! The built-in CA: kept in a Secret, published in a ConfigMap, and shared by all replicas.
//!
//! Any replica may write either object. Every write is a compare-and-swap, so they agree without a leader.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::{
    ByteString, NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Api, Resource, ResourceExt, api::PostParams, runtime::watcher::Config};
use muster_common::{
    clock::unix_now,
    files,
    identity::Identity,
    names::{NodeUid, Principal},
    retry::Retry,
    tls::{self, Credentials},
};
use muster_kube::{
    DEADLINE,
    ca::{BUNDLE, NAME},
    call,
};
use rcgen::{KeyPair, PublicKeyData};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::{
    flags::Flags,
    kubernetes::{Kubernetes, Update},
};

mod authorities;

use authorities::Authorities;

const AUTHORITIES: &str = "authorities.json";
/// Setting this annotation on the Secret, to any value, starts a rotation.
const ROTATE: &str = "etcd-muster.dev/rotate";

#[derive(Clone)]
pub struct Ca {
    pub kubernetes: Kubernetes,
    pub namespace: String,
    identity: Principal,
    lifetime: Duration,
    state: watch::Sender<Option<State>>,
}

struct State {
    authorities: Authorities,
    /// This replica's own certificate and key.
    credentials: watch::Sender<Arc<Credentials>>,
}

impl Ca {
    pub fn start(kubernetes: &Kubernetes, namespace: &str, identity: Principal, flags: &Flags) -> Self {
        let (kubernetes, namespace) = (kubernetes.clone(), namespace.to_owned());
        let ca = Self {
            kubernetes,
            namespace,
            identity,
            lifetime: flags.certificate_lifetime,
            state: watch::Sender::default(),
        };
        if let Some(Err(error)) = flags.ca_dir.as_deref().map(|dir| ca.load(dir)) {
            tracing::warn!(error = format!("{error:#}"), "cannot use --ca-dir; waiting for the API");
        }
        tokio::spawn(ca.clone().keep());
        ca
    }

    pub fn credentials(&self) -> Option<tls::Source> {
        self.state.borrow().as_ref().map(|state| state.credentials.subscribe())
    }

    pub async fn ready(&self) -> tls::Source {
        let mut state = self.state.subscribe();
        loop {
            if let Some(credentials) = self.credentials() {
                return credentials;
            }
            let _ = state.changed().await;
        }
    }

    pub fn issue(
        &self,
        key: &impl PublicKeyData,
        identity: &Identity,
        uid: Option<&NodeUid>,
        ttl: Option<Duration>,
    ) -> anyhow::Result<String> {
        let ttl = ttl.filter(|ttl| !ttl.is_zero()).map_or(self.lifetime, |ttl| ttl.min(self.lifetime));
        self.state.borrow().as_ref().context("the CA has not been read yet")?.authorities.issue(key, identity, uid, ttl)
    }

    fn load(&self, dir: &Path) -> anyhow::Result<()> {
        // The volume is empty until some replica has made the Secret.
        let path = dir.join(AUTHORITIES);
        if path.exists() { self.adopt(Authorities::decode(files::read(&path)?.as_bytes())?) } else { Ok(()) }
    }

    async fn keep(self) {
        let changed = Notify::new();
        let reconcile = async {
            let mut retry = Retry::new("keep the CA", Duration::from_millis(100), Duration::from_secs(5));
            loop {
                match self.reconcile().await {
                    Ok(()) => {
                        retry.succeeded();
                        let _ = timeout((self.lifetime / 8).min(Duration::from_mins(10)), changed.notified()).await;
                    }
                    Err(error) if error.downcast_ref::<muster_kube::Error>().is_some_and(|e| e.code() == Some(409)) => {
                    }
                    Err(error) => sleep(retry.failed(format!("{error:#}")).pause()).await,
                }
            }
        };
        // Renewal is separate from `reconcile`, because it must continue while the API is down.
        let renew = async {
            loop {
                sleep(self.lifetime / 3).await;
                let authorities = self.state.borrow().as_ref().map(|state| state.authorities.clone());
                if let Some(Err(error)) = authorities.map(|authorities| self.adopt(authorities)) {
                    tracing::warn!(error = format!("{error:#}"), "cannot renew this replica's certificate");
                }
            }
        };
        tokio::join!(
            self.follow::<Secret>("the CA's Secret", &changed),
            self.follow::<ConfigMap>("the CA's ConfigMap", &changed),
            reconcile,
            renew
        );
    }

    async fn reconcile(&self) -> anyhow::Result<()> {
        let mut secret: Secret = self.read().await?;
        let stored =
            secret.data.as_ref().and_then(|data| data.get(AUTHORITIES)).map(|bytes| Authorities::decode(&bytes.0));
        let stored = stored
            .transpose()
            .with_context(|| format!("the Secret {NAME} cannot be read; delete it to get a new CA"))?;
        let must_rotate = secret.annotations_mut().remove(ROTATE).is_some();
        let wanted = stored.clone().unwrap_or_default().advance(unix_now(), self.lifetime, must_rotate)?;
        if must_rotate || stored.as_ref() != Some(&wanted) {
            secret.data.get_or_insert_default().insert(AUTHORITIES.to_owned(), ByteString(wanted.encode()?));
            self.write(&secret).await?;
            tracing::info!(authorities = wanted.count(), "wrote the CA's Secret");
        }
        let bundle = wanted.bundle();
        if self.state.borrow().as_ref().is_none_or(|state| state.authorities != wanted) {
            self.adopt(wanted)?;
        }

        let mut published: ConfigMap = self.read().await?;
        let data = Some(BTreeMap::from([(BUNDLE.to_owned(), bundle)]));
        if published.data != data {
            published.data = data;
            self.write(&published).await?;
        }
        Ok(())
    }

    /// Switches to these authorities, and issues this replica a new certificate from them.
    fn adopt(&self, authorities: Authorities) -> anyhow::Result<()> {
        let key = KeyPair::generate()?;
        let certificate =
            authorities.issue(&key, &Identity::Coordinator(self.identity.clone()), None, self.lifetime)?;
        let own = Arc::new(Credentials::new(&authorities.bundle(), Some((&certificate, &key.serialize_pem())))?);
        self.state.send_modify(|state| {
            let credentials = state.take().map_or_else(|| watch::Sender::new(own.clone()), |state| state.credentials);
            credentials.send_replace(own);
            *state = Some(State { authorities, credentials });
        });
        Ok(())
    }

    async fn follow<K: Object>(&self, what: &str, changed: &Notify) {
        let config = Config::default().fields(&format!("metadata.name={NAME}"));
        let api = |client: kube::Client| Api::<K>::namespaced(client, &self.namespace);
        self.kubernetes.follow(what, api, config, |_: Update<K>| changed.notify_one()).await;
    }

    /// An object that does not exist reads as an empty one with no version.
    async fn read<K: Object>(&self) -> Result<K, muster_kube::Error> {
        let api: Api<K> = Api::namespaced(self.kubernetes.client(), &self.namespace);
        let mut object = call("get_ca", DEADLINE, api.get_opt(NAME)).await?.unwrap_or_default();
        object.meta_mut().name = Some(NAME.to_owned());
        Ok(object)
    }

    async fn write<K: Object>(&self, object: &K) -> Result<K, muster_kube::Error> {
        let (api, options) = (Api::<K>::namespaced(self.kubernetes.client(), &self.namespace), PostParams::default());
        match object.resource_version() {
            Some(_) => call("update_ca", DEADLINE, api.replace(NAME, &options, object)).await,
            None => call("create_ca", DEADLINE, api.create(&options, object)).await,
        }
    }
}

trait Object:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()>
    + Clone
    + Default
    + Serialize
    + DeserializeOwned
    + std::fmt::Debug
    + Send
    + 'static
{
}

impl Object for Secret {}
impl Object for ConfigMap {}
