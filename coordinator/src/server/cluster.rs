//! The operator's API.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use muster_api::{Target, refusal::to_status as refused, steady, wire};
use muster_common::clock;
use muster_plan::{Accepted, Defrag, NEWCOMER, Order, Subject, Wanted};
use muster_proto::v1::{self, cluster_client::ClusterClient, cluster_server::Cluster};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tonic::{Request, Response, Status, transport::Channel};

use super::{
    forward::Forwarder,
    layers::Caller,
    shared::{Leader, Shared, invalid},
};

/// How long a standby waits for the leader's status before it gives its own.
const LEADER_DEADLINE: Duration = Duration::from_millis(1500);
/// Longer, because giving up on a replica that did take the request would make two sweeps.
const SWEEP_REQUEST_DEADLINE: Duration = Duration::from_secs(4);
const MOST_WATCHES: usize = 256;
const WATCH_PACE: Duration = Duration::from_millis(50);
const MOST_SUBJECTS: usize = 64;

type Client = ClusterClient<Channel>;

#[derive(Clone)]
pub struct Service {
    shared: Arc<Shared>,
    forwarder: Arc<Forwarder>,
    watches: Arc<Semaphore>,
}

#[tonic::async_trait]
impl Cluster for Service {
    type WatchStatusStream = BoxStream<'static, Result<v1::WatchStatusResponse, Status>>;

    async fn get_status(
        &self,
        request: Request<v1::GetStatusRequest>,
    ) -> Result<Response<v1::GetStatusResponse>, Status> {
        let status = self.status(&Caller::of(&request)?, request.into_inner()).await;
        Ok(Response::new(v1::GetStatusResponse { status: Some(status) }))
    }

    async fn watch_status(
        &self,
        request: Request<v1::WatchStatusRequest>,
    ) -> Result<Response<Self::WatchStatusStream>, Status> {
        let full = |_| {
            Status::resource_exhausted(format!("{MOST_WATCHES} watches are open, which is the limit; use GetStatus"))
        };
        let permit = self.watches.clone().try_acquire_owned().map_err(full)?;
        let state = (self.clone(), Caller::of(&request)?, permit, None::<v1::Status>);
        // The stream is pulled, so a client that does not read causes no work and queues nothing.
        let updates = stream::unfold(state, async |(service, caller, permit, last)| {
            let status = service.next_status(&caller, last.as_ref()).await;
            let last = Some(steady(&status));
            Some((Ok(v1::WatchStatusResponse { status: Some(status) }), (service, caller, permit, last)))
        });
        Ok(Response::new(updates.boxed()))
    }

    async fn check_removal(
        &self,
        request: Request<v1::CheckRemovalRequest>,
    ) -> Result<Response<v1::CheckRemovalResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let subjects = subjects(&request.nodes, &request.member_ids)?;
        let forward = async |mut leader: Client, request: Request<_>| leader.check_removal(request).await;
        if let Some(answer) = self.leaders_answer(&caller, LEADER_DEADLINE, request, forward).await {
            return answer;
        }
        let (world, policy, now) = (self.shared.fresh_world(&subjects).await, &self.shared.policy, clock::now());
        let removal = muster_plan::check_removal(&world, policy, now, &subjects).map_err(refused)?;
        let stop = muster_plan::check_stop(&world, policy, now, &subjects).map_err(refused)?;
        Ok(Response::new(wire::check(&removal, &stop)))
    }

    async fn check_stop(
        &self,
        request: Request<v1::CheckStopRequest>,
    ) -> Result<Response<v1::CheckStopResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let subjects = subjects(&request.nodes, &request.member_ids)?;
        let forward = async |mut leader: Client, request: Request<_>| leader.check_stop(request).await;
        if let Some(answer) = self.leaders_answer(&caller, LEADER_DEADLINE, request, forward).await {
            return answer;
        }
        let world = self.shared.fresh_world(&subjects).await;
        let stop = muster_plan::check_stop(&world, &self.shared.policy, clock::now(), &subjects).map_err(refused)?;
        Ok(Response::new(wire::check_stop(&stop)))
    }

    async fn remove_member(
        &self,
        request: Request<v1::RemoveMemberRequest>,
    ) -> Result<Response<v1::RemoveMemberResponse>, Status> {
        let subject = required(&request.get_ref().target)?;
        if self.shared.is_read_only() {
            let (caller, asked) = (Caller::of(&request)?, request.into_inner());
            // The sweep that follows must be in the replica that has the token, or there would be two.
            let forward = async |mut leader: Client, request: Request<_>| leader.remove_member(request).await;
            if self.shared.is_out_of_space()
                && let Some(answer) = self.leaders_answer(&caller, SWEEP_REQUEST_DEADLINE, asked, forward).await
            {
                return answer;
            }
            return self.shared.remove_under_alarm(&subject, &caller.identity.to_string()).await.map(Response::new);
        }
        let here = async |requester: String| {
            let remove = muster_plan::Request::Remove { subject: subject.clone(), requester: requester.clone() };
            let Accepted { member, .. } = self.shared.command(remove).await?;
            tracing::info!(%subject, %requester, "asked to remove");
            Ok(v1::RemoveMemberResponse {
                member_id: wire::text(member),
                already_gone: member.is_none(),
                removed_under_alarm: false,
            })
        };
        self.on_leader(request, async |mut leader, request| leader.remove_member(request).await, here).await
    }

    async fn keep_member(
        &self,
        request: Request<v1::KeepMemberRequest>,
    ) -> Result<Response<v1::KeepMemberResponse>, Status> {
        let subject = required(&request.get_ref().target)?;
        let here = async |requester: String| {
            let Accepted { member, cancelled, node_released, .. } = self.shared.keep(subject.clone()).await?;
            tracing::info!(%subject, %requester, "asked to keep");
            let (member_id, kind) = (wire::text(member), wire::text(cancelled.as_ref().map(<&str>::from)));
            Ok(v1::KeepMemberResponse { member_id, cancelled: cancelled.is_some(), node_released, kind })
        };
        self.on_leader(request, async |mut leader, request| leader.keep_member(request).await, here).await
    }

    async fn add_learner(
        &self,
        request: Request<v1::AddLearnerRequest>,
    ) -> Result<Response<v1::AddLearnerResponse>, Status> {
        let wanted = Wanted::Learner { peer_url: request.get_ref().peer_url.parse().map_err(invalid)? };
        let (subject, is_dry_run) = (Subject::Member(NEWCOMER), request.get_ref().dry_run);
        let here = async |requester: String| {
            Ok(v1::AddLearnerResponse {
                decision: self.shared.order(Order { wanted, subject, requester, is_dry_run }).await?,
            })
        };
        self.on_leader(request, async |mut leader, request| leader.add_learner(request).await, here).await
    }

    async fn promote_member(
        &self,
        request: Request<v1::PromoteMemberRequest>,
    ) -> Result<Response<v1::PromoteMemberResponse>, Status> {
        let subject = required(&request.get_ref().target)?;
        let (wanted, is_dry_run) = (Wanted::Promotion, request.get_ref().dry_run);
        let here = async |requester: String| {
            Ok(v1::PromoteMemberResponse {
                decision: self.shared.order(Order { wanted, subject, requester, is_dry_run }).await?,
            })
        };
        self.on_leader(request, async |mut leader, request| leader.promote_member(request).await, here).await
    }

    async fn update_address(
        &self,
        request: Request<v1::UpdateAddressRequest>,
    ) -> Result<Response<v1::UpdateAddressResponse>, Status> {
        let v1::UpdateAddressRequest { node, peer_url, dry_run: is_dry_run } = request.get_ref().clone();
        let subject = Subject::Node(node.parse().map_err(invalid)?);
        let expected = (!peer_url.is_empty()).then(|| peer_url.parse()).transpose().map_err(invalid)?;
        let wanted = Wanted::AddressUpdate { expected };
        let here = async |requester: String| {
            Ok(v1::UpdateAddressResponse {
                decision: self.shared.order(Order { wanted, subject, requester, is_dry_run }).await?,
            })
        };
        self.on_leader(request, async |mut leader, request| leader.update_address(request).await, here).await
    }

    async fn defragment(
        &self,
        request: Request<v1::DefragmentRequest>,
    ) -> Result<Response<v1::DefragmentResponse>, Status> {
        let (caller, asked) = (Caller::of(&request)?, request.get_ref().clone());
        let subject = asked.target.as_ref().map(Target::subject).transpose().map_err(invalid)?;
        let defrag = Defrag { subject, requester: caller.identity.to_string(), is_dry_run: asked.dry_run };
        let forward = async |mut leader: Client, request: Request<_>| leader.defragment(request).await;
        self.shared.observer.prober.refresh().await;
        if self.shared.is_out_of_space() {
            let answer = self.leaders_answer(&caller, SWEEP_REQUEST_DEADLINE, asked, forward).await;
            return answer.unwrap_or_else(|| self.shared.sweep(&defrag).map(Response::new));
        }
        self.on_leader(request, forward, async |_| self.shared.defrag(defrag).await).await
    }

    async fn disarm(&self, request: Request<v1::DisarmRequest>) -> Result<Response<v1::DisarmResponse>, Status> {
        let requester = Caller::of(&request)?.identity.to_string();
        self.shared.disarm(request.into_inner(), &requester).await.map(Response::new)
    }

    async fn compact(&self, request: Request<v1::CompactRequest>) -> Result<Response<v1::CompactResponse>, Status> {
        let requester = Caller::of(&request)?.identity.to_string();
        self.shared.compact(request.into_inner(), &requester).await.map(Response::new)
    }

    async fn set_fence(&self, request: Request<v1::SetFenceRequest>) -> Result<Response<v1::SetFenceResponse>, Status> {
        let asked = *request.get_ref();
        let here = async |requester: String| self.shared.set_fence(asked, &requester).await;
        self.on_leader(request, async |mut leader, request| leader.set_fence(request).await, here).await
    }
}

impl Service {
    pub fn new(shared: Arc<Shared>, forwarder: Arc<Forwarder>) -> Self {
        Self { shared, forwarder, watches: Arc::new(Semaphore::new(MOST_WATCHES)) }
    }

    /// Only the leader can take a request that changes something. A standby passes it on with `forward`. The leader
    /// runs `here`, which is given the caller's name.
    async fn on_leader<T, R, F: Future<Output = Result<Response<R>, Status>>, H: Future<Output = Result<R, Status>>>(
        &self,
        request: Request<T>,
        forward: impl FnOnce(Client, Request<T>) -> F,
        here: impl FnOnce(String) -> H,
    ) -> Result<Response<R>, Status> {
        let caller = Caller::of(&request)?;
        match self.shared.writer().await? {
            Leader::At(url) => self.forwarder.call(&url, &caller, request.into_inner(), forward).await,
            Leader::Here => here(caller.identity.to_string()).await.map(Response::new),
        }
    }

    /// For a request that a standby can answer too. Returns `None` if the leader is this replica, or is out of reach.
    async fn leaders_answer<T, R, F: Future<Output = Result<R, Status>>>(
        &self,
        caller: &Caller,
        deadline: Duration,
        request: T,
        forward: impl FnOnce(Client, Request<T>) -> F,
    ) -> Option<Result<R, Status>> {
        let url = self.shared.better_informed().filter(|_| !caller.forwarded)?;
        let answer = timeout(deadline, self.forwarder.call(&url, caller, request, forward)).await.ok();
        answer.filter(|answer| !answer.as_ref().is_err_and(|status| status.code() == tonic::Code::Unavailable))
    }

    async fn status(&self, caller: &Caller, request: v1::GetStatusRequest) -> v1::Status {
        let refresh = async {
            if !request.cached {
                self.shared.observer.prober.refresh().await;
            }
        };
        let from_leader = async {
            let url = self.shared.better_informed().filter(|_| !request.local)?;
            let call = self.forwarder.call(&url, caller, request, async |mut to, request| to.get_status(request).await);
            timeout(LEADER_DEADLINE, call).await.ok()?.ok()?.into_inner().status
        };
        // Both at once, or a hung leader and a hung member would add up to more than 2 s.
        let (status, ()) = tokio::join!(from_leader, refresh);
        status.unwrap_or_else(|| self.shared.own_status())
    }

    async fn next_status(&self, caller: &Caller, last: Option<&v1::Status>) -> v1::Status {
        let mut facts = self.shared.observer.facts.subscribe();
        loop {
            if last.is_some() {
                sleep(WATCH_PACE).await;
            }
            facts.mark_unchanged();
            let status = self.status(caller, v1::GetStatusRequest { local: false, cached: last.is_some() }).await;
            if last != Some(&steady(&status)) {
                return status;
            }
            let _ = timeout(Duration::from_secs(1), facts.changed()).await;
        }
    }
}

fn subjects(nodes: &[String], member_ids: &[String]) -> Result<Vec<Subject>, Status> {
    let nodes = nodes.iter().map(|name| name.parse().map(Subject::Node));
    let members = member_ids.iter().map(|id| id.parse().map(Subject::Member));
    let subjects: Vec<Subject> = nodes.chain(members).collect::<Result<_, _>>().map_err(invalid)?;
    if !(1..=MOST_SUBJECTS).contains(&subjects.len()) {
        return Err(Status::invalid_argument(format!("give from 1 to {MOST_SUBJECTS} `nodes` or `member_ids`")));
    }
    Ok(subjects)
}

fn required(target: &Option<impl Target>) -> Result<Subject, Status> {
    target.as_ref().ok_or_else(|| Status::invalid_argument("give `node` or `member_id`"))?.subject().map_err(invalid)
}
