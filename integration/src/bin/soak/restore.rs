//! A snapshot that holds a removal which is then cancelled, and the restore that brings it back.

use std::{collections::BTreeSet, path::PathBuf};

use muster_lab::{ledger::Ledger, shown::hold, *};
use muster_proto::v1::GetStatusRequest;

use crate::schedule::NODES;

/// A restore gives each member the ID that it would have had as a founder. Only this one is sure to keep its own,
/// which the old request needs in order to fit it again.
const SPARED: &str = NODES[0];

pub struct Snapshot {
    file: PathBuf,
    /// The writes that a restore must not lose.
    pub acknowledged: BTreeSet<String>,
}

/// The removal is approved, so that after the restore nothing but muster's noticing stands in its way.
pub async fn cancel_a_removal(lab: &mut Lab, ledger: &Ledger) -> Snapshot {
    let (paused, id) = (&NODES[3..], lab.hex(SPARED));
    lab.make_etcd_leader(SPARED).await;
    paused.iter().for_each(|node| lab.member(node).pause());
    lab.delete_node(SPARED).await;
    lab.annotate(SPARED, REMOVE, "true").await;
    lab.settled_when("only quorum holds the removal", |status| {
        hold(status, &id, "QuorumRisk").is_some() && hold(status, &id, "MemberAlive").is_none()
    })
    .await;
    let snapshot = snapshot(lab, ledger).await;
    keep(lab).await;
    paused.iter().for_each(|node| lab.member(node).resume());
    lab.register(SPARED).await;
    snapshot
}

pub async fn snapshot(lab: &mut Lab, ledger: &Ledger) -> Snapshot {
    let acknowledged = ledger.acknowledged();
    // After a linearizable read this member has all of them.
    lab.serving(SPARED).await;
    Snapshot { file: lab.snapshot(SPARED).await, acknowledged }
}

/// Leaves the members stopped, with the snapshot's data.
pub async fn go_back(lab: &mut Lab, snapshot: &Snapshot) {
    // Either replica may lead afterwards, and it can only miss what it has seen.
    for name in lab.coordinators.keys() {
        let replica = lab.operator(name).await;
        until("each replica has seen the cancellation", async || {
            let answer = replica.clone().get_status(GetStatusRequest { local: true, cached: false }).await;
            let status = answer.ok().and_then(|answer| answer.into_inner().status);
            status.is_some_and(|status| !status.members.is_empty() && status.removals.is_empty())
        })
        .await;
    }
    lab.api_server = None;
    lab.restore(&NODES, &snapshot.file).await;
}

/// Gives muster the time to act on the revived request, and then cancels it again.
pub async fn cancel_again(lab: &mut Lab) {
    lab.renewals(2).await;
    lab.settled().await;
    keep(lab).await;
    lab.register(SPARED).await;
}

async fn keep(lab: &Lab) {
    until("the Node goes without its member", async || {
        lab.cli(&["keep", SPARED]).await;
        matches!(lab.nodes().get_opt(SPARED).await, Ok(None))
    })
    .await;
}
