//! Telling the coordinator of a snapshot that has been stored, for status and the alerts.

use std::{env, time::Duration};

use muster_backup::{Place, Sidecar};
use muster_proto::v1::{RecordSnapshotRequest, SavedSnapshot, snapshots_client::SnapshotsClient};
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use crate::{
    connect,
    failure::{Failure, Result, TIMEOUT},
    flags::{Global, Save},
};

const TELL_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub fn of(flags: &Save, sidecar: &Sidecar, place: &str) -> RecordSnapshotRequest {
    let is_local = matches!(flags.place, Place::Local(_));
    let host = host_name().filter(|_| is_local);
    let snapshot = SavedSnapshot {
        saved_at: None,
        revision: sidecar.revision,
        size_bytes: sidecar.size_bytes,
        place: place.to_owned(),
        node: muster_api::wire::text(flags.on_node.as_ref()),
        host: host.unwrap_or_default(),
        // A copy on someone's laptop must not silence the alert for a schedule that has stopped.
        one_off: is_local && flags.keep.is_none() && flags.on_node.is_none(),
    };
    RecordSnapshotRequest { cluster_id: sidecar.cluster_id.to_string(), snapshot: Some(snapshot) }
}

/// `None` in a Pod, whose own name says nothing about where its volume is.
pub fn host_name() -> Option<String> {
    let is_in_a_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    (!is_in_a_pod).then(|| rustix::system::uname().nodename().to_string_lossy().into_owned())
}

/// Tells the coordinator, reconnecting as needed: an upload can outlast a coordinator, or its leadership.
pub async fn tell(global: &Global, client: SnapshotsClient<Channel>, notice: RecordSnapshotRequest) -> Result<()> {
    let (mut client, mut last) = (Some(client), Failure::passing("the coordinator did not answer"));
    let mut once = async || {
        let mut client = match client.take() {
            Some(client) => client,
            None => SnapshotsClient::new(connect::channel(global, connect::BACKUP).await?),
        };
        Result::Ok(client.record_snapshot(notice.clone()).await.map(drop)?)
    };
    let keep_trying = async {
        loop {
            match once().await {
                Err(failure) if failure.may_pass => last = failure,
                ended => return ended,
            }
            sleep(TELL_AGAIN_AFTER).await;
        }
    };
    timeout(TIMEOUT, keep_trying).await.unwrap_or(Err(last))
}
