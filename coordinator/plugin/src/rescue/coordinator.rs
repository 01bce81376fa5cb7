//! What `rejoin` asks of the coordinator. Each call can be repeated, and gives a retryable failure until it is done.

use muster_api::refusal;
use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId},
};
use muster_plan::{RefusalKind, SafetyReason, Subject};
use muster_proto::v1::{self, Decision, Removability, promote_member_request, remove_member_request};
use tonic::Status;

use crate::{
    check,
    connect::{self, Client},
    failure::{Exit, Failure, Result, TIMEOUT, within},
    flags::Global,
    watch::is_current,
};

pub struct Coordinator {
    /// Connection flags for each working member's kube-apiserver. The next to try is first.
    ways: Vec<Global>,
    cluster: ClusterId,
    client: Option<Client>,
}

impl Coordinator {
    pub fn new(ways: Vec<Global>, cluster: ClusterId) -> Self {
        Self { ways, cluster, client: None }
    }

    /// Fetches the status, trying each kube-apiserver at most once.
    pub async fn first_status(&mut self) -> Result<v1::Status> {
        let mut status = self.status().await;
        for _ in 1..self.ways.len() {
            if status.is_err() {
                status = self.status().await;
            }
        }
        status
    }

    pub async fn status(&mut self) -> Result<v1::Status> {
        let answer = self.call(async |mut client| client.get_status(v1::GetStatusRequest::default()).await).await?;
        let status = answer.status.unwrap_or_default();
        if !is_current(&status) {
            self.client = None;
            return Err(Failure::passing(format!("the coordinator has no current view yet: {}", status.summary)));
        }
        // Check the cluster ID. A kube-apiserver of the old cluster may lead to a coordinator that still serves that
        // one.
        if status.cluster_id != self.cluster.to_string() {
            self.client = None;
            return Err(Failure::passing(format!(
                "the coordinator serves cluster {}, and not {}",
                status.cluster_id, self.cluster
            )));
        }
        Ok(status)
    }

    /// Checks with dry runs that the coordinator would remove the `stale` members and add a learner at `peer_url`.
    pub async fn rehearse(&mut self, stale: &[MemberId], peer_url: &Endpoint) -> Result<()> {
        let mut holds: Vec<v1::Hold> = Vec::new();
        if !stale.is_empty() {
            let request = check::request(stale.iter().copied().map(Subject::Member));
            let check = self.call(async |mut client| client.check_removal(request).await).await?;
            if !matches!(
                check.removability(),
                Removability::Safe | Removability::NeedsApproval | Removability::NoMember
            ) {
                holds.extend(
                    check.members.into_iter().flat_map(|member| member.holds).filter(|hold| !hold.needs_approval),
                );
            }
        }
        let request = v1::AddLearnerRequest { peer_url: peer_url.to_string(), dry_run: true };
        let addition = self.call(async |mut client| match client.add_learner(request).await {
            // The peer URL belongs to this host's old member, which is about to be removed.
            Err(status) if refusal::kind_of(&status) == Some(RefusalKind::PeerUrlTaken) => {
                Ok(tonic::Response::new(Default::default()))
            }
            answer => answer,
        });
        // Ignore these two holds. They end by themselves, as when several hosts rejoin at once.
        let will_last =
            |hold: &v1::Hold| !matches!(hold.reason.parse(), Ok(SafetyReason::OtherLearner | SafetyReason::QuorumRisk));
        holds.extend(addition.await?.decision.into_iter().flat_map(|decision| decision.holds).filter(will_last));
        match holds.first() {
            Some(hold) => Err(Failure::new(Exit::Held, format!("{}: {}.\n{}", hold.reason, hold.message, hold.remedy))),
            None => Ok(()),
        }
    }

    pub async fn remove(&mut self, member: MemberId) -> Result<()> {
        let (status, id) = (self.status().await?, member.to_string());
        match status.removals.iter().find(|removal| removal.member_id == id) {
            Some(removal) if !removal.requester.is_empty() => Err(waiting(&removal.step, &removal.holds)),
            None if status.members.iter().all(|listed| listed.id != id) => Ok(()),
            _ => {
                let request = v1::RemoveMemberRequest { target: Some(remove_member_request::Target::MemberId(id)) };
                self.call(async |mut client| client.remove_member(request).await).await?;
                Err(waiting("asked for", &[]))
            }
        }
    }

    pub async fn add(&mut self, peer_url: &Endpoint) -> Result<MemberId> {
        let request = v1::AddLearnerRequest { peer_url: peer_url.to_string(), dry_run: false };
        self.wait_out(|change| change.peer_url == request.peer_url).await?;
        let decision = done(self.call(async |mut client| client.add_learner(request).await).await?.decision)?;
        decision.member_id.parse().map_err(|_| Failure::new(Exit::Unknown, "the coordinator's answer is malformed"))
    }

    pub async fn promote(&mut self, learner: MemberId) -> Result<()> {
        let id = learner.to_string();
        self.wait_out(|change| change.member_id == id).await?;
        let request =
            v1::PromoteMemberRequest { target: Some(promote_member_request::Target::MemberId(id)), dry_run: false };
        done(self.call(async |mut client| client.promote_member(request).await).await?.decision).map(drop)
    }

    /// Gives a retryable failure while our change is pending, so that it is not asked for twice.
    async fn wait_out(&mut self, is_ours: impl Fn(&v1::Change) -> bool) -> Result<()> {
        let status = self.status().await?;
        status
            .changes
            .iter()
            .find(|change| is_ours(change))
            .map_or(Ok(()), |change| Err(waiting(&change.step, &change.holds)))
    }

    async fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(Client) -> std::result::Result<tonic::Response<T>, Status>,
    ) -> Result<T> {
        let client = match self.client.take() {
            Some(client) => client,
            None => {
                self.ways.rotate_left(1);
                let way = self.ways.last().ok_or_else(|| Failure::new(Exit::NoQuorum, "no member has quorum"))?;
                within(TIMEOUT, connect::client(way, connect::WRITE)).await?
            }
        };
        let answer = within(TIMEOUT, async { Ok(call(client.clone()).await?.into_inner()) }).await;
        self.client = answer.is_ok().then_some(client);
        answer
    }
}

fn done(decision: Option<Decision>) -> Result<Decision> {
    let decision = decision.unwrap_or_default();
    if decision.already_done {
        Ok(decision)
    } else {
        Err(waiting(if decision.recorded { "asked for" } else { "held" }, &decision.holds))
    }
}

/// A retryable failure that names the step and its holds. A learner's lag is left out, as it keeps changing.
fn waiting(step: &str, holds: &[v1::Hold]) -> Failure {
    let words = |hold: &v1::Hold| match hold.reason.parse() == Ok(SafetyReason::NotCaughtUp) && !hold.numbers.is_empty()
    {
        true => format!("; {}", hold.reason),
        false => format!("; {}: {}", hold.reason, hold.message),
    };
    Failure::passing(step.to_owned() + &holds.iter().map(words).collect::<String>())
}
