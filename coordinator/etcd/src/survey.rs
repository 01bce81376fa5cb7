//! One look at one endpoint, for `recover` and `rejoin`.

use std::{collections::BTreeSet, time::Duration};

use etcd_client::GetOptions;
use futures::future::join_all;
use muster_common::{
    address::Endpoint,
    lineage::{self, Lineage},
    names::{ClusterId, MemberId},
    tls, used,
};
use muster_plan::{Alarm, belief::Handshake};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    client::{Client, Error, header},
    fence,
    handshake::try_handshake,
    probe,
};

/// Long enough for an election, so that a cluster in the middle of one is not taken to have lost quorum.
const STEP: Duration = Duration::from_secs(3);
/// Long enough for one lost packet.
const CONNECTS_IN: Duration = Duration::from_secs(2);

/// What was found at an endpoint. Each `String` is the error that came instead of an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sight {
    /// Nothing accepts a connection.
    Shut,
    /// The kernel takes connections, and no process answers on either port.
    Hung(String),
    /// The member answers on its peer port only, as etcd does while it waits for quorum after a restart.
    Starting(String),
    /// The member speaks TLS but the call fails, as with an expired certificate. It may still be working.
    Refusing(String),
    Seen(Box<Seen>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub revision: i64,
    pub committed_index: u64,
    pub size: u64,
    pub has_quorum: bool,
    /// Whether the member is known to hold no Kubernetes data, as after a wipe.
    pub is_empty: bool,
    pub is_fenced: bool,
    pub alarms: BTreeSet<Alarm>,
    pub voters: usize,
    /// The client URLs of all the members of its cluster.
    pub client_urls: BTreeSet<Endpoint>,
    /// The stored lineage, but only if it describes this cluster and not an earlier one.
    pub lineage: Option<Lineage>,
}

impl Sight {
    /// The member's answer, if it answered and holds any of the cluster's data.
    pub fn survivor(&self) -> Option<&Seen> {
        match self {
            Self::Seen(seen) if !seen.is_empty => Some(seen),
            _ => None,
        }
    }

    pub fn working(&self) -> Option<&Seen> {
        self.survivor().filter(|seen| seen.has_quorum)
    }
}

/// `peer` is where the same member would listen for its peers, and `prefix` is kube-apiserver's `--etcd-prefix`.
pub async fn look(endpoint: &Endpoint, peer: &Endpoint, credentials: Option<tls::Source>, prefix: &str) -> Sight {
    let (client_port, peer_port) = tokio::join!(connect(endpoint), connect(peer));
    if client_port.is_none() {
        // The client URL may be a wrong guess, or behind a firewall, while the member works.
        let is_alive = peer_port.is_some() && answers_its_peers(peer, credentials.as_ref()).await;
        return if is_alive { Sight::Starting(format!("only {peer} takes connections")) } else { Sight::Shut };
    }
    let error = match ask(endpoint, credentials.clone(), prefix).await {
        Ok(seen) => return Sight::Seen(Box::new(seen)),
        Err(error) => error,
    };
    let is_late = matches!(error, Error::Timeout(_));
    let speaks_tls = async { !is_late && try_handshake(endpoint, credentials.as_ref()).await == Handshake::SpeaksTls };
    match tokio::join!(connect(endpoint), speaks_tls, answers_its_peers(peer, credentials.as_ref())) {
        // An etcd that keeps crashing listens for a moment each time.
        (None, ..) => Sight::Shut,
        (_, true, _) => Sight::Refusing(error.to_string()),
        (_, _, true) => Sight::Starting(error.to_string()),
        _ => Sight::Hung(error.to_string()),
    }
}

async fn connect(endpoint: &Endpoint) -> Option<TcpStream> {
    timeout(CONNECTS_IN, TcpStream::connect(endpoint.authority())).await.ok()?.ok()
}

async fn answers_its_peers(peer: &Endpoint, credentials: Option<&tls::Source>) -> bool {
    let exchange = async {
        if peer.tls {
            return (try_handshake(peer, credentials).await == Handshake::SpeaksTls).then_some(0);
        }
        let mut stream = connect(peer).await?;
        stream.write_all(b"GET /version HTTP/1.0\r\n\r\n").await.ok()?;
        stream.read_u8().await.ok()
    };
    matches!(timeout(CONNECTS_IN, exchange).await, Ok(Some(_)))
}

async fn ask(endpoint: &Endpoint, credentials: Option<tls::Source>, prefix: &str) -> Result<Seen, Error> {
    let client = Client::new(endpoint, credentials).await?;
    let status = client.status(STEP).await?;
    let header = header(&status)?;
    let any = || GetOptions::new().with_prefix().with_keys_only().with_limit(1);
    let signs = used::SIGNS.map(|sign| format!("/{}{sign}", prefix.trim_matches('/')));
    let signs = signs.iter().map(String::as_str).chain([used::MUSTERS_KEYS]);
    let (linearizable, signs, lineage, members) = tokio::join!(
        client.read(lineage::KEY, any(), STEP),
        join_all(signs.map(|sign| client.read(sign, any().with_serializable(), STEP))),
        client.read(lineage::KEY, GetOptions::new().with_serializable(), STEP),
        client.members(STEP),
    );
    // An alarm or a denial fails the read even with quorum. In that case, having a leader shows quorum.
    let has_quorum = !status.is_learner()
        && (linearizable.is_ok() || (status.leader() != 0 && !matches!(linearizable, Err(Error::Timeout(_)))));
    let (cluster, members) = (ClusterId(header.cluster_id()), members.unwrap_or_default());
    let lineage = lineage.ok().and_then(|read| Lineage::parse(&read.keys.entries.get(lineage::KEY)?.value));
    Ok(Seen {
        cluster,
        member: MemberId(header.member_id()),
        revision: header.revision(),
        committed_index: status.raft_index(),
        size: status.db_size().try_into().unwrap_or(0),
        has_quorum,
        is_empty: signs.iter().all(|read| read.as_ref().is_ok_and(|read| read.keys.entries.is_empty())),
        is_fenced: has_quorum && fence::is_on(&client).await,
        alarms: status.errors().iter().filter_map(|error| Some(probe::alarm(error)?.1)).collect(),
        voters: members.values().filter(|member| !member.learner).count(),
        client_urls: members
            .values()
            .filter_map(|member| member.client_urls.iter().find_map(|url| url.parse().ok()))
            .collect(),
        lineage: lineage.filter(|lineage| lineage.cluster_id == cluster),
    })
}
