//! How a command ends: its exit code, and what went wrong.

use std::{fmt::Display, time::Duration};

use muster_api::refusal;
use muster_common::tls;
use muster_host::plan::Refusal;
use muster_plan::RefusalKind;
use muster_proto::v1::{Removability, Verdict};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tonic::{Code, Status};

/// The default timeout of a command that only asks. Commands that wait for something have their own.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// The default timeout of a command that moves a whole database.
pub const LONG_TIMEOUT: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Done = 0,
    Unknown = 1,
    Usage = 2,
    Held = 3,
    Refused = 4,
    NoQuorum = 5,
    TimedOut = 6,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    /// Trying again could help.
    pub may_pass: bool,
}

pub type Result<T> = std::result::Result<T, Failure>;

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = format!("no answer in {}; see `kubectl muster status`", humantime::format_duration(limit));
    timeout(limit, work).await.map_err(|_| Failure::passing(late))?
}

impl Failure {
    pub fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self { exit, message: message.into(), may_pass: false }
    }

    pub fn passing(message: impl Into<String>) -> Self {
        Self { exit: Exit::Unknown, message: message.into(), may_pass: true }
    }

    /// Adds a line to the message.
    pub fn and(self, line: &str) -> Self {
        Self { message: format!("{}\n{line}", self.message), ..self }
    }

    /// For when no coordinator can be reached.
    pub fn out_of_reach(why: impl Display) -> Self {
        Self::passing(format!(
            "{why}.\nTo ask etcd alone, run this on a control-plane host:\n$ kubectl muster status --direct"
        ))
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Exit::Unknown, muster_common::text::causes(error.as_ref()))
    }
}

impl From<muster_backup::Error> for Failure {
    fn from(error: muster_backup::Error) -> Self {
        match error {
            muster_backup::Error::Usage(message) => Self::new(Exit::Usage, message),
            muster_backup::Error::Damaged(why) => {
                Self::new(Exit::Refused, format!("this snapshot cannot be restored, as {why}. Try an earlier one"))
            }
            muster_backup::Error::Refused(message) => Self::new(Exit::Refused, message),
            muster_backup::Error::Other(error) => error.into(),
        }
    }
}

impl From<muster_host::machine::Error> for Failure {
    fn from(error: muster_host::machine::Error) -> Self {
        match error {
            muster_host::machine::Error::Refused(message) => Self::new(Exit::Refused, message),
            muster_host::machine::Error::Usage(message) => Self::new(Exit::Usage, message),
            muster_host::machine::Error::Other(error) => error.into(),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let is_lost = matches!(&refusal, Refusal::NoQuorum { asked, .. } if !asked.is_empty());
        Self::new(if is_lost { Exit::NoQuorum } else { Exit::Refused }, refusal.to_string())
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let message = tls::describe(&status);
        match status.code() {
            Code::NotFound | Code::InvalidArgument => Self::new(Exit::Usage, message),
            Code::FailedPrecondition | Code::PermissionDenied => Self::new(Exit::Refused, message),
            _ if refusal::kind_of(&status) == Some(RefusalKind::NoQuorum) => {
                Self { exit: Exit::NoQuorum, ..Self::passing(message) }
            }
            _ if std::error::Error::source(&status).is_some() => {
                Self::passing(format!("lost the coordinator: {message}"))
            }
            _ => Self::passing(message),
        }
    }
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Healthy => Self::Done,
            Verdict::Degraded => Self::Held,
            Verdict::NoQuorum => Self::NoQuorum,
            Verdict::Unspecified => Self::Unknown,
        }
    }
}

impl From<Removability> for Exit {
    fn from(removability: Removability) -> Self {
        match removability {
            Removability::Safe | Removability::NoMember => Self::Done,
            Removability::Held => Self::Held,
            Removability::NeedsApproval | Removability::Refused => Self::Refused,
            Removability::NoQuorum => Self::NoQuorum,
            Removability::Unspecified => Self::Unknown,
        }
    }
}

impl From<muster_kube::Error> for Failure {
    fn from(error: muster_kube::Error) -> Self {
        match error.code() {
            Some(401) => Self::new(Exit::Unknown, "kube-apiserver refused the kubeconfig's credentials; renew them"),
            Some(403) => Self::new(
                Exit::Unknown,
                format!("{error}. Ask to be bound to the Role muster-operator or muster-viewer"),
            ),
            Some(..500) => Self::new(Exit::Unknown, error.to_string()),
            _ => Self::out_of_reach(error),
        }
    }
}
