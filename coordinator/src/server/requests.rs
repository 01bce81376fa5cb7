//! Hands an operator's request to the leader's loop, and waits for its answer.

use std::time::Duration;

use muster_api::{refusal::to_status as refused, space, wire};
use muster_common::clock;
use muster_plan::{
    Accepted, Access, Defrag, Fault, Mode, Order, Outcome, Refusal, Request, Subject, fence::Doubt, sweep,
};
use muster_proto::v1;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};
use tonic::Status;

use super::shared::{Leader, Shared};
use crate::{
    control::{Command, Reply},
    kubernetes,
};

/// How long a request waits out a new leader's first look at etcd.
const SETTLING: Duration = Duration::from_secs(2);
const PACE: Duration = Duration::from_millis(50);

impl Shared {
    /// Lost quorum also means no leader, and is the more useful thing to be told.
    pub(super) async fn writer(&self) -> Result<Leader, Status> {
        self.leader().await.map_err(|no_leader| {
            let cluster = self.observer.facts.borrow().etcd.cluster();
            if cluster.is_some_and(|cluster| !cluster.has_quorum(clock::now())) {
                refused(Refusal::NoQuorum)
            } else {
                no_leader
            }
        })
    }

    /// Cancels what is known first, since a delay may be running, and then makes sure that there was no more.
    pub(super) async fn keep(&self, mut subject: Subject) -> Result<Accepted, Status> {
        let program = self.observer.facts.borrow().etcd.program().clone();
        let (give_up, mut kept) = (Instant::now() + SETTLING, Accepted::default());
        loop {
            let last = self.command(Request::Keep { subject: subject.clone() }).await?;
            let (cancelled, node_released) =
                (kept.cancelled.or(last.cancelled.clone()), last.node_released || kept.node_released);
            kept = Accepted { cancelled, node_released, ..last };
            let why = match kubernetes::confirm(self.kubernetes.client(), &program, &kept.rests_on).await {
                Outcome::Done => return Ok(kept),
                Outcome::Refused(_) => "muster's watch of the Nodes is behind".to_owned(),
                Outcome::Unknown(fault) => fault.to_string(),
            };
            if Instant::now() > give_up {
                return Err(Status::unavailable(format!(
                    "a deletion or an annotation that muster has yet to see may still stand ({why}); repeat this"
                )));
            }
            // Its Node may have gone by the next round.
            subject = kept.member.map_or(subject, Subject::Member);
            sleep(PACE).await;
        }
    }

    pub(super) async fn command(&self, request: Request) -> Result<Accepted, Status> {
        let give_up = Instant::now() + SETTLING;
        // Keeping is a race against a delay, so it does not wait for a probe.
        let mut must_probe = !matches!(request, Request::Keep { .. });
        loop {
            if std::mem::replace(&mut must_probe, true) {
                self.observer.prober.refresh().await;
            }
            let (reply, answer) = oneshot::channel();
            let command = Command { request: request.clone(), reply };
            self.commands
                .try_send(command)
                .map_err(|_| Status::resource_exhausted("too many requests are waiting; try again"))?;
            let unsure = |why: &str| {
                Status::unavailable(format!("the request may or may not be recorded ({why}); it is safe to repeat"))
            };
            let failure = match answer.await.map_err(|_| unsure("the leader changed"))? {
                Ok(Reply { accepted, outcome: Outcome::Done }) => return Ok(accepted),
                Ok(Reply { outcome: Outcome::Refused(Fault::Overtaken), .. }) => Refusal::NotCurrent,
                Ok(Reply { outcome: Outcome::Refused(why) | Outcome::Unknown(why), .. }) => {
                    return Err(unsure(&why.to_string()));
                }
                Err(refusal) => refusal,
            };
            if failure != Refusal::NotCurrent || Instant::now() > give_up {
                return Err(refused(failure));
            }
            sleep(PACE).await;
        }
    }

    pub(super) async fn order(&self, order: Order) -> Result<Option<v1::Decision>, Status> {
        let Accepted { mut preview, write, .. } = self.command(Request::Order(order.clone())).await?;
        let target = preview.targets.pop();
        if let Some(kind) = target.as_ref().and_then(|target| target.change.as_ref()).filter(|_| write.is_some()) {
            tracing::info!(subject = %order.subject, requester = order.requester, "{kind} asked for");
        }
        Ok(target.map(|target| wire::decision(&target, write.is_some())))
    }

    pub(super) async fn defrag(&self, defrag: Defrag) -> Result<v1::DefragmentResponse, Status> {
        let accepted = self.command(Request::Defrag(defrag.clone())).await?;
        if accepted.write.is_some() {
            tracing::info!(requester = defrag.requester, "defragmentation asked for");
        }
        Ok(space::preview(&accepted.preview, accepted.write.is_some(), accepted.asked_at()))
    }

    pub(super) async fn set_fence(
        &self,
        v1::SetFenceRequest { fenced, dry_run }: v1::SetFenceRequest,
        requester: &str,
    ) -> Result<v1::SetFenceResponse, Status> {
        if self.policy.mode != Mode::Enforce {
            let mode = self.policy.mode;
            return Err(Status::failed_precondition(format!("muster is in {mode} mode, and changes nothing in etcd")));
        }
        let old = self.fencing.set(fenced, dry_run).await;
        let old =
            old.map_err(|error| Status::unavailable(format!("the old cluster said: {error}; it is safe to repeat")))?;
        let old = old.ok_or_else(|| {
            Status::failed_precondition("no cluster that `recover` replaced with this one answers with quorum now")
        })?;
        if old.access == Access::OwnUsers {
            return Err(Status::failed_precondition(format!(
                "{old}, cannot be fenced or unfenced, because {}. See `kubectl muster status`",
                Doubt::OwnUsers
            )));
        }
        if !dry_run {
            tracing::warn!(requester, "{old}, is now {}", if fenced { "fenced" } else { "unfenced" });
        }
        Ok(v1::SetFenceResponse {
            cluster_id: old.id.to_string(),
            client_urls: old.members.keys().map(ToString::to_string).collect(),
            revision: old.revision,
            was_fenced: old.access == Access::Fenced,
        })
    }

    /// A full etcd can record nothing, so this request lasts only as long as the process.
    pub(super) fn sweep(&self, defrag: &Defrag) -> Result<v1::DefragmentResponse, Status> {
        let named = defrag.subject.as_ref().and_then(Subject::node).cloned();
        let mut answer = Err(Refusal::NotCurrent);
        self.observer.facts.send_modify(|facts| {
            let (world, now) = (facts.world(named.as_slice()), clock::now());
            answer = defrag.preview(&world, &self.policy, now).map(|preview| {
                let is_accepted = preview.is_sweep && preview.holds().is_empty() && !defrag.is_dry_run;
                if is_accepted {
                    tracing::warn!(requester = defrag.requester, "recovery from NOSPACE asked for");
                    facts.sweep = Some(sweep::asked_for(&world, &self.policy, now, defrag.only(&preview)));
                }
                space::preview(&preview, is_accepted, None)
            });
        });
        answer.map_err(refused)
    }
}
