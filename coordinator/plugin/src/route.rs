//! Finding muster in a cluster, and the ways to reach a coordinator.

use std::{collections::BTreeMap, fmt, io, time::Duration};

use anyhow::Context;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{Api, Client, ResourceExt, api::ListParams, config::KubeConfigOptions};
use muster_common::{
    address::{Endpoint, Host},
    tls::{self, Server},
};
use muster_kube::{
    COORDINATORS, call,
    lease::{self, Replica},
};
use tonic::transport::Channel;

use crate::{
    failure::{Exit, Failure, Result},
    flags::Global,
    login,
};

pub const DEFAULT_NAMESPACE: &str = "muster-system";
const PING: Duration = Duration::from_secs(3);

/// A client for the Kubernetes API, and muster's namespace there.
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// The deadline for each call.
    pub deadline: Duration,
}

#[derive(Clone)]
pub enum Route {
    Direct(Endpoint),
    PortForward { pods: Box<Api<Pod>>, namespace: String, pod: String, port: u16 },
}

impl Cluster {
    pub async fn find(global: &Global) -> Result<Self> {
        let (client, deadline) = (api_client(global).await?, global.deadline());
        let namespace = match &global.namespace {
            Some(namespace) => namespace.to_string(),
            None => namespace(&client, deadline).await?,
        };
        Ok(Self { client, namespace, deadline })
    }

    pub fn api<K>(&self) -> Api<K>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn lease(&self) -> std::result::Result<Option<Lease>, muster_kube::Error> {
        call("get_lease", self.deadline, self.api::<Lease>().get_opt(lease::NAME)).await
    }

    /// The coordinators' versions by Pod name. Empty if the Pods cannot be listed.
    pub async fn versions(&self) -> BTreeMap<String, String> {
        let version = |pod: &Pod| Some((pod.name_any(), pod.labels().get("app.kubernetes.io/version")?.clone()));
        self.pods().await.iter().flatten().filter_map(version).collect()
    }

    async fn pods(&self) -> std::result::Result<Vec<Pod>, muster_kube::Error> {
        let pods =
            call("list_pods", self.deadline, self.api::<Pod>().list(&ListParams::default().labels(COORDINATORS)))
                .await?;
        Ok(pods
            .into_iter()
            .filter(|pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running")))
            .collect())
    }

    /// The coordinators' Pods, or if they do not run as Pods, the address in the Lease.
    pub async fn routes(&self) -> Result<Vec<Route>> {
        let pods = self.pods().await;
        let routes: Vec<Route> = pods
            .iter()
            .flatten()
            .filter_map(|pod| {
                let mut ports =
                    pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
                let port = ports.find(|port| port.name.as_deref() == Some("grpc"))?.container_port.try_into().ok()?;
                Some(Route::PortForward {
                    pods: Box::new(self.api()),
                    namespace: self.namespace.clone(),
                    pod: pod.name_any(),
                    port,
                })
            })
            .collect();
        if !routes.is_empty() {
            return Ok(routes);
        }
        match self.lease().await?.as_ref().and_then(Replica::holding).and_then(|leader| leader.url) {
            Some(url) => Ok(vec![Route::Direct(url)]),
            None => Err(pods.err().map_or_else(|| self.absent(), Failure::from)),
        }
    }

    pub fn absent(&self) -> Failure {
        Failure::out_of_reach(format!(
            "no coordinator is running in the namespace {}. If muster is elsewhere, give -n",
            self.namespace
        ))
    }
}

pub async fn config(global: &Global) -> anyhow::Result<kube::Config> {
    let Global { context, cluster, user, .. } = global.clone();
    muster_kube::config_as_kubectl(global.kubeconfig.as_deref(), &KubeConfigOptions { context, cluster, user }).await
}

pub async fn api_client(global: &Global) -> Result<Client> {
    let (Global { as_user, as_group, as_uid, .. }, mut config) = (global.clone(), config(global).await?);
    login::resolve(&mut config.auth_info).await?;
    if as_user.is_some() {
        let user = &mut config.auth_info;
        (user.impersonate, user.impersonate_groups, user.impersonate_uid) = (as_user, Some(as_group), as_uid);
    }
    if let Some(server) = &global.server {
        config.cluster_url = server.to_string().parse().context("kube-apiserver's address makes no URL")?;
    }
    Ok(Client::try_from(config).context("cannot use the kubeconfig")?)
}

/// muster's namespace: the context's own if muster is there, or else wherever its Lease is.
async fn namespace(client: &Client, deadline: Duration) -> Result<String> {
    let own = client.default_namespace();
    let (everywhere, named) =
        (Api::<Lease>::all(client.clone()), ListParams::default().fields(&format!("metadata.name={}", lease::NAME)));
    let found: Vec<String> = match call("list_leases", deadline, everywhere.list(&named)).await {
        Ok(leases) => leases.iter().filter_map(ResourceExt::namespace).collect(),
        Err(error) if error.code() == Some(403) => {
            let here =
                call("get_lease", deadline, Api::<Lease>::default_namespaced(client.clone()).get(lease::NAME)).await;
            here.iter().filter_map(ResourceExt::namespace).collect()
        }
        Err(error) => return Err(error.into()),
    };
    // Prefer the expected namespaces. Otherwise anyone who can create a Lease somewhere could pose as muster.
    match [own, DEFAULT_NAMESPACE].into_iter().find(|likely| found.iter().any(|namespace| namespace == likely)) {
        Some(namespace) => Ok(namespace.to_owned()),
        None if found.len() > 1 => {
            Err(Failure::new(Exit::Usage, format!("muster may be in any of {}; give -n", found.join(", "))))
        }
        None => Ok(found.into_iter().next().unwrap_or(DEFAULT_NAMESPACE.to_owned())),
    }
}

impl Route {
    pub fn channel(&self, credentials: tls::Source, deadline: Duration) -> anyhow::Result<Channel> {
        let server = Server::Coordinator { ping: PING };
        let (pods, pod, port) = match self.clone() {
            Self::Direct(url) => return Ok(tls::channel(&url, Some(credentials), server)?),
            Self::PortForward { pods, pod, port, .. } => (pods, pod, port),
        };
        let connector = tower::service_fn(move |_: http::Uri| {
            let (pods, pod, credentials) = (pods.clone(), pod.clone(), credentials.clone());
            async move {
                let forward = pods.portforward(&pod, &[port]).await;
                let stream =
                    forward.map_err(|error| io::Error::other(muster_kube::Error::from(error)))?.take_stream(port);
                let stream = stream.ok_or_else(|| io::Error::other("the port-forward has no stream"))?;
                tls::handshake(stream, &Host::Name("localhost".to_owned()), &credentials, server)
                    .await
                    .map(TokioIo::new)
            }
        });
        let builder = Channel::from_static("http://localhost").origin(http::Uri::from_static("https://localhost"));
        Ok(builder
            .connect_timeout(deadline)
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING)
            .connect_with_connector_lazy(connector))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct(url) => url.fmt(f),
            Self::PortForward { pod, .. } => write!(f, "Pod {pod}"),
        }
    }
}
