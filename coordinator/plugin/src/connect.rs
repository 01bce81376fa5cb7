//! Builds a client for the coordinator from the flags or a kubeconfig.

use std::time::Duration;

use anyhow::Context;
use futures::{FutureExt, future::select_ok};
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, TokenRequest, TokenRequestSpec},
    core::v1::{ConfigMap, ServiceAccount},
};
use kube::{Api, api::PostParams};
use muster_common::{
    enrol::{self, AUDIENCE, Enrolled},
    tls::{self, Credentials},
};
use muster_kube::{ca, call};
use muster_proto::v1::{GetStatusRequest, cluster_client::ClusterClient};
use tokio::time::timeout;
use tonic::{Code, Status, transport::Channel};

use crate::{
    failure::{Exit, Failure, Result},
    flags::Global,
    route::{Cluster, Route},
};

/// The shortest token lifetime that kube-apiserver allows.
const TOKEN_SECONDS: i64 = 600;
const TTL: Duration = Duration::from_hours(1);
/// Service accounts to try, in order.
pub const READ: &[&str] = &[ca::VIEWER, ca::OPERATOR];
pub const WRITE: &[&str] = &[ca::OPERATOR];
pub const BACKUP: &[&str] = &[ca::BACKUP];

pub type Client = ClusterClient<Channel>;

pub struct Enrolment {
    pub route: Route,
    pub ca: String,
    pub own: Enrolled,
}

pub async fn client(global: &Global, accounts: &[&str]) -> Result<Client> {
    Ok(ClusterClient::new(channel(global, accounts).await?))
}

pub async fn channel(global: &Global, accounts: &[&str]) -> Result<Channel> {
    let (routes, credentials) = match (&global.tls_ca, &global.tls_cert, &global.tls_key) {
        (None, None, None) => {
            let Enrolment { route, ca, own } = enrolment(global, accounts, TTL).await?;
            let credentials =
                Credentials::new(&ca, Some((&own.certificate, &own.key))).context("the new certificate is unusable")?;
            return Ok(route.channel(credentials.fixed(), global.deadline())?);
        }
        (Some(ca), Some(certificate), Some(key)) => {
            let files = tls::Files {
                flag: "tls",
                ca: ca.clone(),
                pair: Some((certificate.clone(), key.clone())),
                identity: None,
            };
            let credentials = files.load().map_err(|error| Failure::new(Exit::Usage, error.to_string()))?;
            let routes = if global.coordinator.is_empty() {
                Cluster::find(global).await?.routes().await?
            } else {
                given(global)
            };
            (routes, credentials.fixed())
        }
        _ => return Err(Failure::new(Exit::Usage, "give --tls-ca, --tls-cert and --tls-key together")),
    };
    let reach = async |channel: Channel| {
        let mut client = ClusterClient::new(channel.clone());
        client.get_status(GetStatusRequest { local: true, cached: true }).await.map(|_| channel)
    };
    Ok(first(routes, &credentials, global.deadline(), reach).await?.1)
}

pub async fn enrolment(global: &Global, accounts: &[&str], ttl: Duration) -> Result<Enrolment> {
    let cluster = Cluster::find(global).await?;
    let routes = if global.coordinator.is_empty() { cluster.routes().await? } else { given(global) };
    let published = call("get_ca", cluster.deadline, cluster.api::<ConfigMap>().get_opt(ca::NAME)).await?;
    let ca = published.and_then(|map| map.data?.remove(ca::BUNDLE)).ok_or_else(|| {
        Failure::passing(format!(
            "there is no built-in CA in the namespace {} yet; if muster uses your own, give --tls-ca, --tls-cert and --tls-key",
            cluster.namespace
        ))
    })?;
    let trust = Credentials::new(&ca, None).with_context(|| format!("cannot use the ConfigMap {}", ca::NAME))?.fixed();
    let (token, name) = tokio::join!(token(&cluster, accounts), user_name(&cluster.client, cluster.deadline));
    let token = token?;
    let (route, own) = first(routes, &trust, cluster.deadline, async |channel: Channel| {
        enrol::enrol(channel, &token, &name, Some(ttl)).await
    })
    .await?;
    Ok(Enrolment { route, ca, own })
}

fn given(global: &Global) -> Vec<Route> {
    global.coordinator.iter().cloned().map(Route::Direct).collect()
}

/// Returns the first route that answers. It tries them all at once, because one may lead to a dead node.
async fn first<T>(
    routes: Vec<Route>,
    credentials: &tls::Source,
    deadline: Duration,
    ask: impl AsyncFn(Channel) -> std::result::Result<T, Status>,
) -> Result<(Route, T)> {
    let attempt = async |route: Route| {
        let answer = timeout(deadline, ask(route.channel(credentials.clone(), deadline)?)).await;
        match answer.unwrap_or_else(|_| Err(Status::cancelled(format!("no answer in {deadline:?}")))) {
            Ok(answer) => Ok((route, answer)),
            Err(status) if status.code() == Code::Cancelled || std::error::Error::source(&status).is_some() => Err(
                Failure::out_of_reach(format!("cannot reach the coordinator at {route}: {}", tls::describe(&status))),
            ),
            Err(status) => Err(status.into()),
        }
    };
    Ok(select_ok(routes.into_iter().map(|route| attempt(route).boxed_local())).await?.0)
}

async fn token(cluster: &Cluster, accounts: &[&str]) -> Result<String> {
    let spec = TokenRequestSpec {
        audiences: vec![AUDIENCE.to_owned()],
        expiration_seconds: Some(TOKEN_SECONDS),
        bound_object_ref: None,
    };
    let (api, request) = (cluster.api::<ServiceAccount>(), TokenRequest { spec, ..TokenRequest::default() });
    let mut failure = cluster.absent();
    for account in accounts {
        match call(
            "create_token",
            cluster.deadline,
            api.create_token_request(account, &PostParams::default(), &request),
        )
        .await
        {
            Ok(answer) => return Ok(answer.status.map(|status| status.token).unwrap_or_default()),
            Err(error) if error.code() == Some(403) && (accounts == WRITE || accounts == BACKUP) => {
                failure = Failure::new(Exit::Refused, format!("{error}. Ask to be bound to the Role {account}"));
            }
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

/// The kubeconfig's user name, which is recorded as the requester of a change.
pub async fn user_name(client: &kube::Client, deadline: Duration) -> String {
    let api: Api<SelfSubjectReview> = Api::all(client.clone());
    let review = call("who_am_i", deadline, api.create(&PostParams::default(), &SelfSubjectReview::default())).await;
    let name = review.ok().and_then(|review| review.status?.user_info?.username).filter(|name| !name.is_empty());
    let safe = |c: char| if c.is_ascii_alphanumeric() || "-_.@:".contains(c) { c } else { '_' };
    name.unwrap_or("unknown".to_owned()).chars().map(safe).take(253).collect()
}
