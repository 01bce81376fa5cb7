//! The requests that any replica carries out by itself, because under an alarm there is no leader and no ledger.

use std::time::Duration;

use muster_api::{refusal::to_status as refused, space, wire};
use muster_common::{clock, names::NodeName};
use muster_plan::{Kind, Subject, Unrecorded, World, sweep};
use muster_proto::v1;
use tokio::time::timeout;
use tonic::Status;

use super::shared::Shared;
use crate::{metrics, observe::Facts};

/// Shorter than the deadline of a call, so that the caller is told why.
const PATIENCE: Duration = Duration::from_secs(7);

impl Shared {
    pub(super) fn is_read_only(&self) -> bool {
        self.observer.facts.borrow().etcd.cluster().is_some_and(|cluster| cluster.is_read_only())
    }

    pub(super) async fn remove_under_alarm(
        &self,
        subject: &Subject,
        requester: &str,
    ) -> Result<v1::RemoveMemberResponse, Status> {
        let named = Vec::from_iter(subject.node().cloned());
        let world = |facts: &Facts| facts.world(&named);
        let wanted = (subject, Kind::Removal);
        let target =
            muster_plan::preview_unrecorded(&world(&self.observer.facts.borrow()), &self.policy, clock::now(), wanted);
        let Some(member) = target.map_err(refused)?.and_then(|target| target.member) else {
            return Ok(v1::RemoveMemberResponse { already_gone: true, ..Default::default() });
        };
        let mut change = Unrecorded::new(member.id, Kind::Removal, clock::time()).only_under_alarm();
        let make = async {
            self.observer.prober.await_hashes().await;
            self.observer.prober.make_unrecorded(&mut change, &self.policy, world).await
        };
        let Ok(made) = timeout(PATIENCE, make).await else {
            let why = change.fault().map_or("the members do not answer in time".to_owned(), ToString::to_string);
            return Err(Status::unavailable(format!(
                "the member may or may not be removed ({why}); it is safe to repeat"
            )));
        };
        made.map_err(refused)?;
        tracing::warn!(member = %member.id, requester, "removed under an alarm");
        metrics::made_unrecorded(&Kind::Removal);
        // Under NOSPACE the member was removed to make the recovery possible, so begin that.
        self.observer.facts.send_modify(|facts| {
            if facts.etcd.is_full() == Some(true) {
                facts.sweep = Some(sweep::asked_for(&world(facts), &self.policy, clock::now(), None));
            }
        });
        Ok(v1::RemoveMemberResponse {
            member_id: wire::text(Some(member.id)),
            already_gone: false,
            removed_under_alarm: true,
        })
    }

    pub(super) async fn disarm(
        &self,
        request: v1::DisarmRequest,
        requester: &str,
    ) -> Result<v1::DisarmResponse, Status> {
        let raised =
            muster_plan::disarming(&self.fresh_world(&[]).await, &self.policy, clock::now()).map_err(refused)?;
        let (alarms, answer) = space::disarming(raised, &request);
        if !request.dry_run && !alarms.is_empty() {
            self.observer.prober.disarm(&alarms).await.map_err(unsure)?;
            tracing::warn!(requester, "disarmed {}", answer.alarm);
        }
        Ok(answer)
    }

    pub(super) async fn compact(
        &self,
        request: v1::CompactRequest,
        requester: &str,
    ) -> Result<v1::CompactResponse, Status> {
        let revision =
            muster_plan::compaction(&self.fresh_world(&[]).await, &self.policy, clock::now()).map_err(refused)?;
        if !request.dry_run {
            self.observer.prober.compact(revision).await.map_err(unsure)?;
            tracing::warn!(requester, revision, "compacted");
        }
        Ok(v1::CompactResponse { revision })
    }

    /// The world after new probes, and under CORRUPT after the comparison that every answer then depends on.
    pub(super) async fn fresh_world(&self, subjects: &[Subject]) -> World {
        self.observer.prober.refresh().await;
        self.observer.prober.await_hashes().await;
        let named: Vec<NodeName> = subjects.iter().filter_map(Subject::node).cloned().collect();
        self.observer.facts.borrow().world(&named)
    }
}

fn unsure(error: muster_etcd::Error) -> Status {
    Status::unavailable(format!("etcd said: {error}; it is safe to repeat"))
}
