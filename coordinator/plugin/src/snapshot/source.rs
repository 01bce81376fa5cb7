//! Where a snapshot's bytes come from: a coordinator, or with `--direct` a member.

use std::time::Duration;

use anyhow::Context;
use muster_common::{clock, tls};
use muster_etcd::{Currency, Snapshot};
use muster_plan::{Policy, command};
use muster_proto::v1::{self, SnapshotSource, snapshots_client::SnapshotsClient};
use muster_status::wire;
use tokio::time::timeout;
use tonic::{Streaming, transport::Channel};

use crate::{
    connect,
    direct::Etcd,
    failure::{Exit, Failure, Result, TIMEOUT, within},
    flags::{Direct, Global},
};

/// Longer than the coordinator waits for etcd, so that its account of a stall is the one that is shown.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);

pub struct Source {
    pub about: SnapshotSource,
    pub currency: Currency,
    pub stream: Stream,
}

pub enum Stream {
    Coordinator(SnapshotsClient<Channel>, Box<Streaming<v1::TakeSnapshotResponse>>),
    Member(Box<Snapshot>),
}

impl Source {
    pub async fn open(global: &Global, direct: &Direct) -> Result<Self> {
        if direct.direct { Self::member(direct).await } else { within(TIMEOUT, Self::coordinator(global)).await }
    }

    async fn coordinator(global: &Global) -> Result<Self> {
        let opened = async {
            let mut client = SnapshotsClient::new(connect::channel(global, connect::BACKUP).await?);
            let stream = client.take_snapshot(v1::TakeSnapshotRequest {}).await?.into_inner();
            Ok((client, stream))
        };
        let (client, mut stream) = opened.await.map_err(|failure: Failure| match failure.exit {
            Exit::NoQuorum => Failure {
                message: "etcd has no quorum. To save what one member has, add --direct on a control-plane host"
                    .to_owned(),
                ..failure
            },
            _ => failure,
        })?;
        let about =
            stream.message().await?.and_then(|first| first.source).context("the coordinator's answer is empty")?;
        Ok(Self { about, currency: Currency::Proven, stream: Stream::Coordinator(client, Box::new(stream)) })
    }

    async fn member(direct: &Direct) -> Result<Self> {
        let etcd = Etcd::probe(direct, Policy::default().steady_delay)?;
        let status = etcd.status().await;
        let unknown = || Failure::new(Exit::Unknown, status.summary.clone());
        let (world, now) = (etcd.belief.borrow().world(), clock::now());
        let cluster = world.cluster.as_ref().ok_or_else(unknown)?;
        let (member, currency) = match command::snapshot_source(&world, now) {
            Ok(member) => (member, Currency::Proven),
            Err(_) => {
                let answering =
                    cluster.members.values().filter(|member| member.is_answering(now) || member.is_healthy(now));
                (answering.max_by_key(|member| member.details.raft_index).ok_or_else(unknown)?, Currency::MayBeBehind)
            }
        };
        let endpoint = etcd.belief.borrow().endpoint_of(member.id).cloned().ok_or_else(unknown)?;
        let snapshot = Snapshot::open((&endpoint, etcd.credentials), (cluster, member.id), currency).await;
        let snapshot = snapshot.with_context(|| format!("{endpoint} gave no snapshot"))?;
        let about = wire::snapshot_source(cluster, member.id, (snapshot.revision, &snapshot.version, snapshot.size));
        Ok(Self { about, currency, stream: Stream::Member(Box::new(snapshot)) })
    }
}

impl Stream {
    pub async fn next(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        match self {
            Self::Member(snapshot) => Ok(snapshot.next().await?),
            Self::Coordinator(_, stream) => {
                let message =
                    timeout(LONGEST_SILENCE, stream.message()).await.context("the coordinator fell silent")?;
                Ok(message.map_err(|status| anyhow::anyhow!(tls::describe(&status)))?.map(|message| message.data))
            }
        }
    }
}
