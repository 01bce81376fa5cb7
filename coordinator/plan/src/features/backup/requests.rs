//! Recording a snapshot that someone has saved, for status and the alerts.

use muster_common::names::ClusterId;

use crate::{
    gate::{Accepted, Draft},
    model::{Refusal, Saved, View},
};

pub(crate) fn note_snapshot(
    view: &View,
    cluster: ClusterId,
    saved: &Saved,
    is_one_off: bool,
) -> Result<Accepted, Refusal> {
    // Refuse another cluster's snapshot. It would silence the alert, though it cannot restore this cluster.
    if cluster != view.cluster.id {
        return Err(Refusal::OtherCluster(cluster));
    }
    let mut draft = Draft::new(view.stored);
    let node_uid = saved.node.as_ref().and_then(|name| view.world.nodes.get(name)).map(|node| node.uid.clone());
    let (snapshots, saved) = (&mut draft.records.cluster.snapshots, Some(Saved { node_uid, ..saved.clone() }));
    if is_one_off {
        snapshots.one_off = saved;
    } else {
        (snapshots.last, snapshots.one_off) = (saved, None);
    }
    Ok(Accepted::storing(view, draft))
}
