//! Passes a member's snapshot on as it comes, and notes the snapshots and the logs that have been stored.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use muster_api::{refusal::to_status as refused, wire};
use muster_backup::object;
use muster_common::{clock, names::MemberId, text::excerpt};
use muster_etcd::{Currency, Position, Snapshot};
use muster_plan::{BackupCopy, Recording, Refusal, Saved};
use muster_proto::v1::{self, TakeSnapshotResponse, snapshots_client::SnapshotsClient, snapshots_server::Snapshots};
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tonic::{Request, Response, Status};

use super::{
    forward::Forwarder,
    layers::Caller,
    shared::{Leader, Shared, invalid},
};

const MOST_AT_ONCE: usize = 2;
/// etcd sends a snapshot in pieces of 32 KiB.
const QUEUED_PIECES: usize = 16;
/// Time limits for a reader. While a snapshot is open, the member reuses no pages and cannot be defragmented.
const LONGEST_STALL: Duration = Duration::from_secs(30);
const LONGEST: Duration = Duration::from_hours(1);
const COMPARES_IN: Duration = Duration::from_secs(3);
const LONGEST_PLACE: usize = 500;

pub struct Service {
    shared: Arc<Shared>,
    forwarder: Arc<Forwarder>,
    places: Arc<Semaphore>,
}

#[tonic::async_trait]
impl Snapshots for Service {
    type TakeSnapshotStream = BoxStream<'static, Result<TakeSnapshotResponse, Status>>;

    async fn take_snapshot(
        &self,
        request: Request<v1::TakeSnapshotRequest>,
    ) -> Result<Response<Self::TakeSnapshotStream>, Status> {
        let caller = Caller::of(&request)?;
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!("{MOST_AT_ONCE} snapshots are under way, which is the limit; try again"))
        })?;
        let skipped = request.get_ref().skip_member_ids.iter().map(|id| id.parse());
        let (source, snapshot) = self.open(&skipped.collect::<Result<Vec<MemberId>, _>>().map_err(invalid)?).await?;
        tracing::info!(requester = %caller.identity, member = source.member_id, source.revision, "snapshot begun");

        let (pieces, mut queue) = mpsc::channel(QUEUED_PIECES);
        let relay = tokio::spawn(async move {
            let _place = place;
            let relayed = timeout(LONGEST, relay(snapshot, pieces)).await;
            let relayed = relayed.unwrap_or_else(|_| Err(Status::deadline_exceeded("the snapshot took over an hour")));
            relayed.inspect_err(|status| tracing::warn!(requester = %caller.identity, "{}", status.message()))
        });
        let first = TakeSnapshotResponse { source: Some(source), data: Vec::new() };
        let rest = stream::poll_fn(move |context| queue.poll_recv(context))
            .map(|data| Ok(TakeSnapshotResponse { source: None, data }));
        let failure = stream::once(relay).filter_map(async |ended| match ended {
            Ok(relayed) => relayed.err().map(Err),
            Err(_) => Some(Err(Status::unavailable("the coordinator is stopping"))),
        });
        Ok(Response::new(stream::iter([Ok(first)]).chain(rest).chain(failure).boxed()))
    }

    async fn record_snapshot(
        &self,
        request: Request<v1::RecordSnapshotRequest>,
    ) -> Result<Response<v1::RecordSnapshotResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let cluster = request.cluster_id.parse().map_err(invalid)?;
        let told = request.snapshot.as_ref().filter(|told| !told.place.is_empty());
        let told = told.ok_or_else(|| Status::invalid_argument("give `snapshot`, with its `place`"))?;
        let (is_one_off, saved) = (told.one_off, saved(told, 0)?);
        if let Leader::At(url) = self.shared.writer().await? {
            let call = async |to, request| SnapshotsClient::new(to).record_snapshot(request).await;
            return self.forwarder.send(&url, &caller, request, call).await;
        }
        self.shared.command(muster_plan::Request::NoteSnapshot { cluster, saved: saved.clone(), is_one_off }).await?;
        tracing::info!(requester = %caller.identity, saved.place, saved.revision, "snapshot saved");
        Ok(Response::new(v1::RecordSnapshotResponse {}))
    }

    async fn report_backup(
        &self,
        request: Request<v1::ReportBackupRequest>,
    ) -> Result<Response<v1::ReportBackupResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        if !(1..=2).contains(&request.copies.len()) {
            return Err(Status::invalid_argument("give `copies`: the folder, and then the bucket if there is one"));
        }
        let cluster = Some(&request.cluster_id).filter(|id| !id.is_empty()).map(|id| id.parse());
        let recording = Recording {
            heard_at: clock::time(),
            cluster: cluster.transpose().map_err(invalid)?,
            copies: request.copies.iter().map(backup_copy).collect(),
            base: request.base.as_ref().map(|base| saved(base, request.base_age_seconds)).transpose()?,
        };
        if !request.member_id.is_empty() {
            let (member, free) = (request.member_id.parse().map_err(invalid)?, request.member_disk_free_bytes);
            self.shared.observer.note(|facts| facts.etcd.take_free_disk(member, free, clock::time()));
        }
        // Under NOSPACE nobody leads, and that is when the replica that sweeps most needs to know of the disks.
        let onward = match self.shared.is_out_of_space() {
            true => self.shared.better_informed().filter(|_| !caller.forwarded),
            false if let Leader::At(url) = self.shared.leader().await? => Some(url),
            false => None,
        };
        if let Some(url) = onward {
            let call = async |to, request| SnapshotsClient::new(to).report_backup(request).await;
            return self.forwarder.send(&url, &caller, request, call).await;
        }
        self.shared.observer.facts.send_modify(|facts| facts.take_recording(recording));
        let cluster = self.shared.observer.facts.borrow().etcd.cluster().unwrap_or_default();
        let diverged = cluster.members.values().filter(|member| member.vitals.has_diverged);
        Ok(Response::new(v1::ReportBackupResponse {
            diverged_member_ids: diverged.map(|it| it.id.to_string()).collect(),
        }))
    }
}

/// Its time is by this replica's clock, which also judges its age.
fn saved(told: &v1::SavedSnapshot, age_seconds: u64) -> Result<Saved, Status> {
    let node = Some(&told.node).filter(|node| !node.is_empty()).map(|node| node.parse());
    Ok(Saved {
        saved_at: clock::unix_now().saturating_sub(age_seconds),
        revision: told.revision,
        size: told.size_bytes,
        place: excerpt(&told.place, LONGEST_PLACE),
        node: node.transpose().map_err(invalid)?,
        node_uid: None,
        host: Some(excerpt(&told.host, 253)).filter(|host| !host.is_empty()),
    })
}

fn backup_copy(told: &v1::BackupCopy) -> BackupCopy {
    BackupCopy {
        place: excerpt(&told.place, LONGEST_PLACE),
        machine: excerpt(&told.machine, 253),
        is_in_bucket: told.in_bucket,
        revision: told.revision,
        behind: Duration::from_secs(told.behind_seconds),
        proven_at: told.proven_at.and_then(|at| at.seconds.try_into().ok()),
        has_failed_proof: told.proof_failed,
        problem: Some(excerpt(&told.problem, LONGEST_PLACE)).filter(|problem| !problem.is_empty()),
    }
}

impl Service {
    pub fn new(shared: Arc<Shared>, forwarder: Arc<Forwarder>) -> Self {
        Self { shared, forwarder, places: Arc::new(Semaphore::new(MOST_AT_ONCE)) }
    }

    async fn open(&self, skipped: &[MemberId]) -> Result<(v1::SnapshotSource, Snapshot), Status> {
        let prober = &self.shared.observer.prober;
        prober.refresh().await;
        // A member that has just restarted may not have been compared yet.
        prober.compare_hashes_until(clock::time() + COMPARES_IN).await;
        let (cluster, member, endpoint) = {
            let facts = self.shared.observer.facts.borrow();
            let world = facts.etcd.world();
            let member = muster_plan::backup::snapshot_source(&world, clock::now(), skipped).map_err(refused)?.id;
            let found = world.cluster.zip(facts.etcd.endpoint_of(member).cloned());
            found.map(|(cluster, endpoint)| (cluster, member, endpoint)).ok_or_else(|| refused(Refusal::NotCurrent))?
        };
        let credentials = self.shared.etcd_credentials.clone();
        let snapshot = Snapshot::open(
            (&endpoint, credentials),
            Position::of(&cluster, member),
            Currency::Proven,
            object::KUBE_SYSTEM,
        )
        .await;
        let snapshot = snapshot
            .map_err(|error| Status::unavailable(format!("member {member} gave no snapshot ({error}); try again")))?;
        let uid = snapshot.sampled.as_deref().and_then(object::uid);
        Ok((
            wire::snapshot_source(&cluster, member, (snapshot.revision, &snapshot.version, snapshot.size), uid),
            snapshot,
        ))
    }
}

async fn relay(mut snapshot: Snapshot, pieces: mpsc::Sender<Vec<u8>>) -> Result<(), Status> {
    let cut = |error: muster_etcd::Error| Status::unavailable(format!("etcd broke the snapshot off: {error}"));
    while let Some(data) = snapshot.next().await.map_err(cut)? {
        let sent = pieces.send_timeout(data, LONGEST_STALL).await;
        sent.map_err(|_| Status::aborted("the snapshot's reader left, or read nothing for 30s"))?;
    }
    Ok(())
}
