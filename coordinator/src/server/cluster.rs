//! The operator's API.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use muster_api::{refusal::to_status as refused, steady, wire};
use muster_common::{address::Endpoint, clock, names::NodeName};
use muster_plan::{
    NEWCOMER, Subject, World,
    command::{self, Accepted, Defrag, Order, Wanted},
};
use muster_proto::v1::{
    self, cluster_server::Cluster, defragment_request, keep_member_request, promote_member_request,
    remove_member_request,
};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tonic::{Request, Response, Status};

use super::{
    forward::Forwarder,
    layers::Caller,
    shared::{Leader, Shared, invalid},
};

/// How long a standby waits for the leader's status before it gives its own.
const LEADER_DEADLINE: Duration = Duration::from_millis(1500);
/// Longer, because giving up on a replica that did take the request would make two sweeps.
const SWEEPER_DEADLINE: Duration = Duration::from_secs(4);
const MOST_WATCHES: usize = 256;
const WATCH_PACE: Duration = Duration::from_millis(50);
const MOST_SUBJECTS: usize = 64;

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
        let forward = async |url: Endpoint| {
            self.forwarder.call(&url, &caller, request, async |mut to, request| to.check_removal(request).await).await
        };
        if let Some(answer) = self.leaders_answer(&caller, LEADER_DEADLINE, forward).await {
            return answer;
        }
        let (world, policy, now) = (self.fresh_world(&subjects).await, &self.shared.policy, clock::now());
        let removal = command::check(&world, policy, now, &subjects).map_err(refused)?;
        let stop = command::check_stop(&world, policy, now, &subjects).map_err(refused)?;
        Ok(Response::new(wire::check(&removal, &stop)))
    }

    async fn check_stop(
        &self,
        request: Request<v1::CheckStopRequest>,
    ) -> Result<Response<v1::CheckStopResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let subjects = subjects(&request.nodes, &request.member_ids)?;
        let forward = async |url: Endpoint| {
            self.forwarder.call(&url, &caller, request, async |mut to, request| to.check_stop(request).await).await
        };
        if let Some(answer) = self.leaders_answer(&caller, LEADER_DEADLINE, forward).await {
            return answer;
        }
        let world = self.fresh_world(&subjects).await;
        let stop = command::check_stop(&world, &self.shared.policy, clock::now(), &subjects).map_err(refused)?;
        Ok(Response::new(wire::check_stop(&stop)))
    }

    async fn remove_member(
        &self,
        request: Request<v1::RemoveMemberRequest>,
    ) -> Result<Response<v1::RemoveMemberResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let subject = match request.target.as_ref().ok_or_else(no_target)? {
            remove_member_request::Target::Node(name) => name.parse().map(Subject::Node),
            remove_member_request::Target::MemberId(id) => id.parse().map(Subject::Member),
        };
        let subject = subject.map_err(invalid)?;
        if let Leader::At(url) = self.shared.writer().await? {
            return self
                .forwarder
                .call(&url, &caller, request, async |mut to, request| to.remove_member(request).await)
                .await;
        }
        let accepted = self
            .shared
            .command(command::Request::Remove { subject: subject.clone(), requester: caller.identity.to_string() })
            .await?;
        tracing::info!(%subject, requester = %caller.identity, "asked to remove");
        Ok(Response::new(v1::RemoveMemberResponse {
            member_id: wire::text(accepted.member),
            already_gone: accepted.member.is_none(),
        }))
    }

    async fn keep_member(
        &self,
        request: Request<v1::KeepMemberRequest>,
    ) -> Result<Response<v1::KeepMemberResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let subject = match request.target.as_ref().ok_or_else(no_target)? {
            keep_member_request::Target::Node(name) => name.parse().map(Subject::Node),
            keep_member_request::Target::MemberId(id) => id.parse().map(Subject::Member),
        };
        let subject = subject.map_err(invalid)?;
        if let Leader::At(url) = self.shared.writer().await? {
            return self
                .forwarder
                .call(&url, &caller, request, async |mut to, request| to.keep_member(request).await)
                .await;
        }
        let Accepted { member, cancelled, node_released, .. } = self.shared.keep(subject.clone()).await?;
        tracing::info!(%subject, requester = %caller.identity, "asked to keep");
        let (member_id, kind) = (wire::text(member), wire::text(cancelled.as_ref().map(<&str>::from)));
        Ok(Response::new(v1::KeepMemberResponse { member_id, cancelled: cancelled.is_some(), node_released, kind }))
    }

    async fn add_learner(
        &self,
        request: Request<v1::AddLearnerRequest>,
    ) -> Result<Response<v1::AddLearnerResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let wanted = Wanted::Learner { peer_url: request.peer_url.parse().map_err(invalid)? };
        if let Leader::At(url) = self.shared.writer().await? {
            return self
                .forwarder
                .call(&url, &caller, request, async |mut to, request| to.add_learner(request).await)
                .await;
        }
        let (subject, requester) = (Subject::Member(NEWCOMER), caller.identity.to_string());
        let order = Order { wanted, subject, requester, is_dry_run: request.dry_run };
        Ok(Response::new(v1::AddLearnerResponse { decision: self.shared.order(order).await? }))
    }

    async fn promote_member(
        &self,
        request: Request<v1::PromoteMemberRequest>,
    ) -> Result<Response<v1::PromoteMemberResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let subject = match request.target.as_ref().ok_or_else(no_target)? {
            promote_member_request::Target::Node(name) => name.parse().map(Subject::Node),
            promote_member_request::Target::MemberId(id) => id.parse().map(Subject::Member),
        };
        let (subject, requester) = (subject.map_err(invalid)?, caller.identity.to_string());
        if let Leader::At(url) = self.shared.writer().await? {
            return self
                .forwarder
                .call(&url, &caller, request, async |mut to, request| to.promote_member(request).await)
                .await;
        }
        let order = Order { wanted: Wanted::Promotion, subject, requester, is_dry_run: request.dry_run };
        Ok(Response::new(v1::PromoteMemberResponse { decision: self.shared.order(order).await? }))
    }

    async fn update_address(
        &self,
        request: Request<v1::UpdateAddressRequest>,
    ) -> Result<Response<v1::UpdateAddressResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let (subject, requester) = (Subject::Node(request.node.parse().map_err(invalid)?), caller.identity.to_string());
        let expected = Some(&request.peer_url).filter(|url| !url.is_empty()).map(|url| url.parse());
        let wanted = Wanted::AddressUpdate { expected: expected.transpose().map_err(invalid)? };
        if let Leader::At(url) = self.shared.writer().await? {
            return self
                .forwarder
                .call(&url, &caller, request, async |mut to, request| to.update_address(request).await)
                .await;
        }
        let order = Order { wanted, subject, requester, is_dry_run: request.dry_run };
        Ok(Response::new(v1::UpdateAddressResponse { decision: self.shared.order(order).await? }))
    }

    async fn defragment(
        &self,
        request: Request<v1::DefragmentRequest>,
    ) -> Result<Response<v1::DefragmentResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let subject = request.target.as_ref().map(|target| match target {
            defragment_request::Target::Node(name) => name.parse().map(Subject::Node),
            defragment_request::Target::MemberId(id) => id.parse().map(Subject::Member),
        });
        let (subject, requester) = (subject.transpose().map_err(invalid)?, caller.identity.to_string());
        let defrag = Defrag { subject, requester, is_dry_run: request.dry_run };
        let forward = async |url: Endpoint| {
            self.forwarder.call(&url, &caller, request, async |mut to, request| to.defragment(request).await).await
        };
        self.shared.observer.prober.refresh().await;
        if self.shared.is_out_of_space() {
            let answer = self.leaders_answer(&caller, SWEEPER_DEADLINE, forward).await;
            return answer.unwrap_or_else(|| self.shared.sweep(&defrag).map(Response::new));
        }
        match self.shared.writer().await? {
            Leader::At(url) => forward(url).await,
            Leader::Here => self.shared.defrag(defrag).await.map(Response::new),
        }
    }

    async fn set_fence(&self, request: Request<v1::SetFenceRequest>) -> Result<Response<v1::SetFenceResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        match self.shared.writer().await? {
            Leader::At(url) => {
                self.forwarder.call(&url, &caller, request, async |mut to, request| to.set_fence(request).await).await
            }
            Leader::Here => self.shared.set_fence(request, &caller.identity.to_string()).await.map(Response::new),
        }
    }
}

impl Service {
    pub fn new(shared: Arc<Shared>, forwarder: Arc<Forwarder>) -> Self {
        Self { shared, forwarder, watches: Arc::new(Semaphore::new(MOST_WATCHES)) }
    }

    /// Nothing if this replica is to answer itself.
    async fn leaders_answer<T, F: Future<Output = Result<T, Status>>>(
        &self,
        caller: &Caller,
        deadline: Duration,
        forward: impl FnOnce(Endpoint) -> F,
    ) -> Option<Result<T, Status>> {
        let url = self.shared.better_informed().filter(|_| !caller.forwarded)?;
        let answer = timeout(deadline, forward(url)).await.ok();
        answer.filter(|answer| !answer.as_ref().is_err_and(|status| status.code() == tonic::Code::Unavailable))
    }

    async fn fresh_world(&self, subjects: &[Subject]) -> World {
        self.shared.observer.prober.refresh().await;
        let named: Vec<NodeName> = subjects.iter().filter_map(Subject::node).cloned().collect();
        self.shared.observer.facts.borrow().world(&named)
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

fn no_target() -> Status {
    Status::invalid_argument("give `node` or `member_id`")
}
