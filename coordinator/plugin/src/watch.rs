//! Following the status through lost connections.

use std::time::Duration;

use muster_common::names::NodeName;

use muster_proto::v1::{self, CheckRemovalRequest, CheckStopRequest, Removability, Verdict, WatchStatusRequest};
use tokio::time::sleep;
use tonic::Streaming;

use crate::{
    connect::{self, Client},
    failure::{Exit, Failure, Result, TIMEOUT, within},
    flags::Global,
    print,
};

pub const PATIENCE: Duration = Duration::from_mins(5);
const RECONNECT_AFTER: Duration = Duration::from_millis(500);

pub struct Updates<'a> {
    global: &'a Global,
    client: Option<Client>,
    stream: Option<Streaming<v1::WatchStatusResponse>>,
    pub last: Option<v1::Status>,
    /// Why there is no connection, if there is none.
    pub trouble: Option<Failure>,
}

impl<'a> Updates<'a> {
    pub fn new(global: &'a Global, client: Option<Client>) -> Self {
        Self { global, client, stream: None, last: None, trouble: None }
    }

    /// The next status. It reconnects after any retryable failure, as the coordinator may be on the node that is
    /// leaving.
    pub async fn next(&mut self) -> Result<v1::Status> {
        loop {
            match self.receive().await {
                Ok(status) => {
                    (self.last, self.trouble) = (Some(status.clone()), None);
                    return Ok(status);
                }
                Err(failure) if failure.may_pass => {
                    if self.trouble.is_none() {
                        print::note(&format!("retrying: {}", failure.message));
                    }
                    (self.client, self.stream, self.trouble) = (None, None, Some(failure));
                    sleep(RECONNECT_AFTER).await;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Shows the steps of one member's change for as long as `pending` finds it in the status. Returns the first
    /// current status without it, which shows whether the change was made or cancelled.
    pub async fn follow(
        &mut self,
        pending: impl Fn(&v1::Status) -> Option<(&String, &Vec<v1::Hold>)>,
    ) -> Result<v1::Status> {
        let mut steps = Steps::default();
        loop {
            let status = self.next().await?;
            match pending(&status) {
                Some((step, holds)) => steps.show(step, holds),
                None if is_current(&status) => return Ok(status),
                None => {}
            }
        }
    }

    /// What was last known, for a message about running out of time.
    pub fn state(&self) -> String {
        let last = self.last.as_ref().map(|status| status.summary.clone());
        self.trouble.as_ref().map(|failure| failure.message.clone()).or(last).unwrap_or("no answer".to_owned())
    }

    async fn receive(&mut self) -> Result<v1::Status> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            stream => {
                let client = match &mut self.client {
                    Some(client) => client,
                    client => client.insert(connect::client(self.global, connect::READ).await?),
                };
                stream.insert(
                    within(TIMEOUT, async { Ok(client.watch_status(WatchStatusRequest {}).await?) })
                        .await?
                        .into_inner(),
                )
            }
        };
        stream
            .message()
            .await?
            .and_then(|update| update.status)
            .ok_or_else(|| Failure::passing("the coordinator hung up"))
    }

    /// Asks whether the Node could be stopped. `None` if the call went unanswered. The answer can change with time
    /// alone, so the status stream is reopened, which forces an update and so another check.
    pub async fn check_stop(&mut self, node: &NodeName) -> Result<Option<v1::CheckStopResponse>> {
        let request = CheckStopRequest { nodes: vec![node.to_string()], member_ids: Vec::new() };
        let Some(client) = &mut self.client else { return Ok(None) };
        let answer = client.check_stop(request).await.map_err(Failure::from);
        self.stream = None;
        match answer {
            Ok(check) => Ok(Some(check.into_inner())),
            Err(failure) if failure.may_pass => {
                self.client = None;
                Ok(None)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Asks the coordinator directly, because status cannot tell a Node without a member from a mistyped name.
    pub async fn is_removed(&mut self, node: &NodeName) -> Result<bool> {
        let request = CheckRemovalRequest { nodes: vec![node.to_string()], member_ids: Vec::new() };
        let Some(client) = &mut self.client else { return Ok(false) };
        match client.check_removal(request).await.map_err(Failure::from) {
            Ok(check) => return Ok(check.get_ref().removability() == Removability::NoMember),
            Err(failure) if failure.exit == Exit::Usage => return Err(failure),
            // Reconnect, so that an update comes even if nothing changes, and the question is asked again.
            Err(failure) if failure.may_pass => (self.client, self.stream) = (None, None),
            Err(_) => {}
        }
        Ok(false)
    }
}

/// Shows each step of a change once.
#[derive(Default)]
pub struct Steps(String);

impl Steps {
    pub fn show(&mut self, step: &str, holds: &[v1::Hold]) {
        let holds: String = holds.iter().map(|hold| format!("; {}: {}", hold.reason, hold.message)).collect();
        let line = format!("... {step}{holds}");
        if line != self.0 {
            print::note(&line);
            self.0 = line;
        }
    }
}

/// Whether a status shows membership as it is now, and as the leader has it.
pub fn is_current(status: &v1::Status) -> bool {
    status.stale.is_empty() && matches!(status.verdict(), Verdict::Healthy | Verdict::Degraded)
}
