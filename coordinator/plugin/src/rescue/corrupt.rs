//! What `rejoin` does by itself under CORRUPT. No coordinator can lead until that alarm has ended.

use muster_common::{
    address::Endpoint,
    clock,
    names::{ClusterId, MemberId},
    tls,
};
use muster_plan::{Alarm, FindingKind, Kind, Policy, Subject, Unrecorded, belief::Belief};
use muster_proto::v1;

use crate::{
    alarms, alone,
    direct::Etcd,
    failure::{Exit, Failure, Result},
};

pub struct Corrupt(Etcd);

impl Corrupt {
    pub fn new(members: Vec<Endpoint>, credentials: Option<tls::Source>) -> Self {
        Self(Etcd::start(Belief::new(&Default::default(), members, Policy::default().steady_delay), credentials))
    }

    /// `None` once the alarm has ended.
    pub async fn status(&self, cluster: ClusterId) -> Result<Option<v1::Status>> {
        let status = self.0.status().await;
        match self.0.world().cluster.filter(|found| found.id == cluster && found.has_quorum(clock::now())) {
            Some(found) => Ok(found.has_alarm(&Alarm::Corrupt).then_some(status)),
            None => Err(Failure::passing(format!("cluster {cluster} does not answer: {}", status.summary))),
        }
    }

    /// Fails unless the other voters hold the same data, and are a majority without this host's members.
    pub async fn rehearse(&self, stale: &[MemberId]) -> Result<()> {
        let status = self.0.status().await;
        let mut is_safe = self.0.world().cluster.is_some_and(|cluster| cluster.sound_majority().is_some());
        for &member in stale {
            let target = alone::preview(&self.0, &Subject::Member(member), &Kind::Removal).await?;
            is_safe &= target.is_none_or(|target| target.holds.is_empty());
        }
        let alarms = status.findings.iter().filter(|finding| finding.kind.parse() == Ok(FindingKind::Alarm));
        let said: String = alarms.map(|alarm| format!("\n{}.\n{}", alarm.message, alarm.remedy)).collect();
        let refusal = format!("etcd has raised CORRUPT, and it is not safe to replace this host's member now.{said}");
        if is_safe { Ok(()) } else { Err(Failure::new(Exit::Held, refusal)) }
    }

    /// A hold may pass here, as when the member has only just been stopped.
    pub async fn remove(&self, member: MemberId) -> Result<()> {
        self.0.status().await;
        alone::make(&self.0, &mut Unrecorded::new(member, Kind::Removal, clock::time())).await.map_err(passing)
    }

    /// A refusal may pass too: another host's member may be in the middle of its own `rejoin`.
    pub async fn disarm(&self) -> Result<()> {
        let request = v1::DisarmRequest { dry_run: false, alarm: Alarm::Corrupt.to_string() };
        alarms::disarm(&self.0, &request).await.map(drop).map_err(passing)
    }
}

fn passing(failure: Failure) -> Failure {
    Failure::passing(failure.message)
}
