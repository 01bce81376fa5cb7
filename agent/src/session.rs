//! Keeps this node's latest report with the leading coordinator.

use std::{sync::Arc, time::Duration};

use muster_common::{
    address::Endpoint,
    names::NodeName,
    report::Report,
    retry::Retry,
    tls::{self, Server},
};
use muster_proto::v1::{ReportResponse, agent_client::AgentClient, report_response::Outcome};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tonic::{Code, Status, Streaming, transport::Channel};

const DEADLINE: Duration = Duration::from_secs(10);
/// Redirects are limited because two replicas can briefly each name the other as the leader.
const MOST_REDIRECTS: usize = 3;
/// This pause stops two agents on one node from replacing each other's report in a tight loop.
const PAUSE_WHEN_REPLACED: Duration = Duration::from_secs(5);
const SPREAD: Duration = Duration::from_secs(4);

pub struct Session {
    pub node: NodeName,
    pub coordinators: Vec<Endpoint>,
    pub credentials: tls::Source,
    pub reports: watch::Receiver<Report>,
    /// Notified when a coordinator says that the certificate is no longer good.
    pub rejected: Arc<Notify>,
}

/// Why a connection ended without an error.
enum Next {
    Redirect(Endpoint),
    Reconnect,
}

impl Session {
    pub async fn run(mut self) {
        let mut retry = Retry::new("report to the coordinator", Duration::from_millis(50), Duration::from_secs(2));
        for mut target in self.coordinators.clone().into_iter().cycle() {
            for _ in 0..=MOST_REDIRECTS {
                match self.connect(&target, &mut retry).await {
                    Ok(Next::Redirect(leader)) => target = leader,
                    Ok(Next::Reconnect) => {}
                    Err(status) => {
                        retry.failed(format!("{target}: {}", tls::describe(&status)));
                        match status.code() {
                            Code::Unauthenticated => self.rejected.notify_one(),
                            Code::Aborted => sleep(PAUSE_WHEN_REPLACED).await,
                            _ => {}
                        }
                        break;
                    }
                }
            }
            // After a failover thousands of workers call at once. Nothing waits on them, so they spread out.
            let spread =
                if self.reports.borrow().claims_anything() { Duration::ZERO } else { SPREAD.mul_f32(fastrand::f32()) };
            let mut reports = self.reports.clone();
            reports.mark_unchanged();
            tokio::select! {
                () = sleep(retry.pause() + spread) => {}
                Ok(()) = reports.changed() => {}
            }
        }
    }

    async fn connect(&mut self, target: &Endpoint, retry: &mut Retry) -> Result<Next, Status> {
        self.credentials.mark_unchanged();
        // Workers ping less often: there may be thousands of them, and nothing waits on their reports.
        let ping = Duration::from_secs(if self.reports.borrow().claims_anything() { 3 } else { 8 });
        let channel = tls::channel(target, Some(self.credentials.clone()), Server::Coordinator { ping })?;
        let mut stream = self.send(&channel).await?;
        loop {
            tokio::select! {
                // The old stream is dropped after the new one opens, so the report is never absent.
                Ok(()) = self.reports.changed() => stream = self.send(&channel).await?,
                Ok(()) = self.credentials.changed() => return Ok(Next::Reconnect),
                answer = stream.message() => match answer?.and_then(|answer| answer.outcome) {
                    Some(Outcome::AcceptedBy(leader)) => {
                        retry.succeeded();
                        tracing::info!(%leader, "reported");
                    }
                    Some(Outcome::LeaderUrl(url)) => {
                        return Endpoint::parse_https(&url).map(Next::Redirect).map_err(|e| Status::internal(e.to_string()));
                    }
                    None => return Ok(Next::Reconnect),
                },
            }
        }
    }

    async fn send(&mut self, channel: &Channel) -> Result<Streaming<ReportResponse>, Status> {
        let request = self.reports.borrow_and_update().to_request(&self.node);
        let response = timeout(DEADLINE, AgentClient::new(channel.clone()).report(request)).await;
        Ok(response.map_err(|_| Status::deadline_exceeded("no answer in 10s"))??.into_inner())
    }
}
