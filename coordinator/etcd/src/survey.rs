//! One look at one endpoint, for `recover` and `rejoin`.

use std::time::Duration;

use etcd_client::GetOptions;
use futures::future::join_all;
use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId},
    tls,
};
use muster_plan::{
    rescue::{Seen, Sight},
    store::CLUSTER_KEY,
};
use tokio::{net::TcpStream, time::timeout};

use crate::{
    client::{Client, Error, header},
    probe,
};

const STEP: Duration = Duration::from_secs(3);
/// Any of these under kube-apiserver's prefix shows a cluster that has been used. It makes none of them by itself.
const SIGNS_OF_USE: [&str; 3] = ["configmaps/kube-system/kubeadm-config", "deployments/", "daemonsets/"];

/// `prefix` is kube-apiserver's `--etcd-prefix`.
pub async fn look(endpoint: &Endpoint, credentials: Option<tls::Source>, prefix: &str) -> Sight {
    let is_open = async || matches!(timeout(STEP, TcpStream::connect(endpoint.authority())).await, Ok(Ok(_)));
    if !is_open().await {
        return Sight::Shut;
    }
    match ask(endpoint, credentials, prefix).await {
        Ok(seen) => Sight::Seen(seen),
        // An etcd that keeps crashing listens for a moment each time.
        Err(_) if !is_open().await => Sight::Shut,
        Err(error) => Sight::Mute(error.to_string()),
    }
}

async fn ask(endpoint: &Endpoint, credentials: Option<tls::Source>, prefix: &str) -> Result<Seen, Error> {
    let client = Client::new(endpoint, credentials).await?;
    let status = client.status(STEP).await?;
    let header = header(&status)?;
    let any = || GetOptions::new().with_prefix().with_keys_only().with_limit(1);
    let signs = SIGNS_OF_USE.map(|sign| format!("/{}/{sign}", prefix.trim_matches('/')));
    let signs = signs.iter().map(String::as_str).chain([CLUSTER_KEY]);
    let (linearizable, signs, members) = tokio::join!(
        client.read(CLUSTER_KEY, any(), STEP),
        join_all(signs.map(|sign| client.read(sign, any().with_serializable(), STEP))),
        client.members(STEP),
    );
    Ok(Seen {
        cluster: ClusterId(header.cluster_id()),
        member: MemberId(header.member_id()),
        revision: header.revision(),
        size: status.db_size().try_into().unwrap_or(0),
        // An alarm or a denial fails the read, and only a member with a quorum behind it has a leader.
        has_quorum: !status.is_learner()
            && (linearizable.is_ok() || (status.leader() != 0 && !matches!(linearizable, Err(Error::Timeout(_))))),
        is_empty: signs.iter().all(|read| read.as_ref().is_ok_and(|read| read.keys.entries.is_empty())),
        alarms: status.errors().iter().filter_map(|error| Some(probe::alarm(error)?.1)).collect(),
        members: members.unwrap_or_default().into_values().collect(),
    })
}
