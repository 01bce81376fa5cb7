//! The loop for the leader's work on muster's own Pods and Jobs. None of that work touches etcd or a Node.

use std::time::Duration;

use muster_kube::Error;
use tokio::time::sleep;

use crate::observe::Observer;

const LOOK_EVERY: Duration = Duration::from_secs(5);

pub trait Task {
    /// What the task does, worded to follow "cannot" in a log line.
    const PURPOSE: &str;

    /// Takes one step, if one is due. The step must be safe to repeat, since an outgoing leader may take it too.
    fn look(&mut self) -> impl Future<Output = Result<(), Error>> + Send;
}

/// Never returns.
pub async fn while_leading<T: Task>(observer: Observer, mut task: T) {
    let mut is_failing = false;
    loop {
        sleep(LOOK_EVERY).await;
        if observer.facts.borrow().leadership().is_none() {
            continue;
        }
        let error = task.look().await.err();
        if let Some(error) = error.as_ref().filter(|_| !is_failing) {
            tracing::warn!(%error, "cannot {}", T::PURPOSE);
        }
        is_failing = error.is_some();
    }
}
