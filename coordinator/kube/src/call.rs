//! One call to kube-apiserver, and how it can fail.

use std::time::Duration;

use kube::{client::UpgradeConnectionError, runtime::watcher};
use muster_common::{calls, text};
use tokio::time::timeout;

pub const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", text::excerpt(&.0.message, 400))]
    Answer(Box<kube::core::Status>),
    #[error("{0}")]
    NoAnswer(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Answer(status) => Some(status.code),
            Self::NoAnswer(_) => None,
        }
    }

    /// Whether the call failed because someone else changed, created or deleted the object first.
    pub fn is_race(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    /// Whether another kube-apiserver, or fresh credentials, might do better.
    pub fn blames_connection(&self) -> bool {
        // kube-apiserver reports a full etcd as a 500 with etcd's message, and has no reason code for it.
        let etcd_is_full = matches!(self, Self::Answer(status) if status.message.contains("space exceeded"));
        self.code().is_none_or(|code| code == 401 || code >= 500) && !etcd_is_full
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Answer(status),
            // A refused exec or port-forward has only a status code.
            kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(code)) if code.is_client_error() => {
                let message = format!("kube-apiserver answered {code}");
                Self::Answer(Box::new(kube::core::Status { code: code.as_u16(), message, ..Default::default() }))
            }
            other => {
                let root = anyhow::Error::new(other).root_cause().to_string();
                Self::NoAnswer(format!("kube-apiserver: {}", text::excerpt(&root, 400)))
            }
        }
    }
}

impl From<watcher::Error> for Error {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
        match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
            WatchError(status) => Self::Answer(status),
            NoResourceVersion => Self::NoAnswer(error.to_string()),
        }
    }
}

/// Runs one call with a deadline, and counts it.
pub async fn call<T>(
    name: &'static str,
    deadline: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    let late = || Error::NoAnswer(format!("kube-apiserver gave no answer in {deadline:?}"));
    calls::timed("kubernetes", name, async { Ok(timeout(deadline, call).await.map_err(|_| late())??) }).await
}
