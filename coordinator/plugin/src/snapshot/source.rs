//! Where a snapshot's bytes come from: a coordinator, or with `--direct` a member.

use std::time::Duration;

use anyhow::Context;
use muster_api::wire;
use muster_backup::object;
use muster_common::{clock, names::MemberId, tls};
use muster_etcd::{Currency, Position, Snapshot};
use muster_plan::{FindingKind, Member, Policy, Refusal, backup, plan};
use muster_proto::v1::{self, SnapshotSource, snapshots_client::SnapshotsClient};
use tokio::time::timeout;
use tonic::{Streaming, transport::Channel};

use crate::{
    connect,
    direct::Etcd,
    failure::{Exit, Failure, Result, TIMEOUT, within},
    flags::{Direct, Global},
};

/// Longer than the coordinator waits for etcd, so that the coordinator's own error for a stall is the one shown.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);

pub struct Source {
    pub about: SnapshotSource,
    pub currency: Currency,
    pub stream: Stream,
    /// Why the member may not hold the cluster's data at all.
    pub doubt: Option<String>,
    /// With `--direct`, the probes. A coordinator compares the members' hashes by itself.
    etcd: Option<Etcd>,
}

pub enum Stream {
    Coordinator(SnapshotsClient<Channel>, Box<Streaming<v1::TakeSnapshotResponse>>),
    Member(Box<Snapshot>),
}

impl Source {
    pub async fn open(global: &Global, direct: &Direct, skipped: &[MemberId]) -> Result<Self> {
        match direct.direct {
            true => Self::member(direct, skipped).await,
            false => within(TIMEOUT, Self::coordinator(global, skipped)).await,
        }
    }

    async fn coordinator(global: &Global, skipped: &[MemberId]) -> Result<Self> {
        let request = v1::TakeSnapshotRequest { skip_member_ids: skipped.iter().map(ToString::to_string).collect() };
        let opened = async {
            let mut client = SnapshotsClient::new(connect::channel(global, connect::BACKUP).await?);
            let stream = client.take_snapshot(request).await?.into_inner();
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
        Ok(Self {
            about,
            currency: Currency::Proven,
            stream: Stream::Coordinator(client, Box::new(stream)),
            doubt: None,
            etcd: None,
        })
    }

    async fn member(direct: &Direct, skipped: &[MemberId]) -> Result<Self> {
        let etcd = Etcd::probe(direct, Policy::default().steady_delay)?;
        let status = etcd.status().await;
        let unknown = || Failure::new(Exit::Unknown, status.summary.clone());
        let (world, now) = (etcd.belief.borrow().world(), clock::now());
        let cluster = world.cluster.as_ref().ok_or_else(unknown)?;
        let endpoint_of = |member: MemberId| etcd.belief.borrow().endpoint_of(member).cloned();
        let (member, currency) = match backup::snapshot_source(&world, now, skipped) {
            Ok(member) => (member, Currency::Proven),
            Err(refusal @ Refusal::NoOtherMember) => return Err(Failure::new(Exit::Refused, refusal.to_string())),
            Err(_) => {
                let is_own = |member: &&Member| {
                    direct.etcd_endpoints.first().is_some_and(|own| member.found_at.contains_key(own))
                };
                let own = cluster.members.values().find(is_own).map(|member| member.id);
                (backup::last_resort_source(cluster, now, own, skipped).ok_or_else(unknown)?, Currency::MayBeBehind)
            }
        };
        let endpoint = endpoint_of(member.id).ok_or_else(unknown)?;
        let credentials = etcd.credentials.clone();
        let snapshot =
            Snapshot::open((&endpoint, credentials), Position::of(cluster, member.id), currency, object::KUBE_SYSTEM)
                .await;
        let snapshot = snapshot.with_context(|| format!("{endpoint} gave no snapshot"))?;
        let uid = snapshot.sampled.as_deref().and_then(object::uid);
        let about =
            wire::snapshot_source(cluster, member.id, (snapshot.revision, &snapshot.version, snapshot.size), uid);
        let findings = plan(&world, &Policy::default(), now).findings;
        let doubt =
            findings.into_iter().find(|finding| finding.kind == FindingKind::MaybeWiped).map(|wiped| wiped.message);
        Ok(Self { about, currency, stream: Stream::Member(Box::new(snapshot)), doubt, etcd: Some(etcd) })
    }

    /// Whether the member's hash differs from a majority's.
    pub async fn has_diverged(&self) -> bool {
        let Some(etcd) = &self.etcd else { return false };
        etcd.prober.compare_hashes_once_all_serve().await;
        let members = etcd.belief.borrow().cluster().unwrap_or_default().members;
        members.values().any(|member| member.id.to_string() == self.about.member_id && member.vitals.has_diverged)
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
