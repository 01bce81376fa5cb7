//! Whoever wants members gone: a person who answers muster's holds, or a script in place of muster.

use std::time::{Duration, Instant};

use futures::future::join_all;
use muster_common::tls::{self, Server};
use muster_lab::{
    Lab,
    etcd::PEER_PORT,
    space::{SMALL_QUOTA, had_room},
    until,
};
use muster_proto::v1::{
    AddLearnerRequest, DefragmentRequest, DisarmRequest, GetStatusRequest, RemoveMemberRequest, UpdateAddressRequest,
    cluster_client::ClusterClient, defragment_request, remove_member_request::Target,
};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use crate::history;

const CALL: Duration = Duration::from_secs(5);

/// Approves each deletion that was meant, once a replica shows it under an approval hold.
pub fn approve(lab: &Lab, history: history::Shared) -> impl Future<Output = ()> + use<> {
    let credentials = lab.muster_ca.credentials("operator/soak");
    let replicas = ["one", "two"].map(|name| ClusterClient::new(lab.channel(name, credentials.clone())));
    async move {
        let through = async |mut replica: ClusterClient<Channel>| loop {
            let _ = timeout(CALL, approve_held(&mut replica, &history)).await;
            sleep(Duration::from_millis(300)).await;
        };
        join_all(replicas.map(through)).await;
    }
}

async fn approve_held(replica: &mut ClusterClient<Channel>, history: &history::Shared) -> Option<()> {
    let status = replica.get_status(GetStatusRequest { local: true, cached: true }).await.ok()?.into_inner().status?;
    for removal in status.removals.iter().filter(|removal| removal.holds.iter().any(|hold| hold.needs_approval)) {
        let id = u64::from_str_radix(&removal.member_id, 16).unwrap();
        if history.lock().asked_at.contains_key(&id) {
            // Before the call, which may count even if it fails.
            history.lock().approved_at.entry(id).or_insert_with(Instant::now);
            let target = Some(Target::MemberId(removal.member_id.clone()));
            replica.remove_member(RemoveMemberRequest { target }).await.ok()?;
        }
    }
    Some(())
}

/// Asks again and again, since a request that is held is not recorded.
pub fn update_address(lab: &Lab, node: &'static str) -> impl Future<Output = ()> + use<> {
    let credentials = lab.muster_ca.credentials("operator/mover");
    let replicas = ["one", "two"].map(|name| ClusterClient::new(lab.channel(name, credentials.clone())));
    async move {
        for mut replica in replicas.into_iter().cycle() {
            let request = UpdateAddressRequest { node: node.to_owned(), ..UpdateAddressRequest::default() };
            let _ = timeout(CALL, replica.update_address(request)).await;
            sleep(Duration::from_millis(300)).await;
        }
    }
}

/// Asks until the learner is there, as `rejoin` does.
pub fn add_learner(lab: &Lab, history: history::Shared) -> impl Future<Output = ()> + use<> {
    let credentials = lab.muster_ca.credentials("operator/joiner");
    let replicas = ["one", "two"].map(|name| ClusterClient::new(lab.channel(name, credentials.clone())));
    let request =
        AddLearnerRequest { peer_url: format!("http://{}", lab.address("nobody", PEER_PORT)), dry_run: false };
    history.lock().wants_learner = true;
    async move {
        for mut replica in replicas.into_iter().cycle() {
            let answer = timeout(CALL, replica.add_learner(request.clone())).await.ok().and_then(Result::ok);
            if answer.and_then(|answer| answer.into_inner().decision).is_some_and(|decision| decision.already_done) {
                history.lock().has_got_learner = true;
                return;
            }
            sleep(Duration::from_millis(300)).await;
        }
    }
}

/// Asks for a defragmentation once, whether it is taken or not.
pub async fn defragment(lab: &Lab) {
    let _ = timeout(CALL, lab.operator("two").await.defragment(DefragmentRequest::default())).await;
}

/// Asks until muster has found the hashes equal, and has ended CORRUPT.
pub async fn disarm(lab: &Lab) {
    let mut replica = lab.operator("two").await;
    let request = DisarmRequest { dry_run: false, alarm: "CORRUPT".to_owned() };
    until("CORRUPT has ended", async || {
        let _ = timeout(CALL, replica.disarm(request.clone())).await;
        matches!(timeout(CALL, lab.healthy().await.put("ready", "", None)).await, Ok(Ok(_)))
    })
    .await;
}

/// Waits for NOSPACE to end. A restarted coordinator would wait a minute before it took over, so the operator asks.
pub async fn see_to_space(lab: &Lab) {
    let mut replica = lab.operator("two").await;
    until("NOSPACE has ended", async || {
        let request = |dry_run: bool| DefragmentRequest { dry_run, target: None };
        let shown = timeout(CALL, replica.defragment(request(true))).await;
        if matches!(shown, Ok(Ok(shown)) if shown.get_ref().is_recovery) {
            let _ = timeout(CALL, replica.defragment(request(false))).await;
        }
        sleep(Duration::from_millis(300)).await;
        lab.out_of_space().await.is_empty()
    })
    .await;
}

/// Creates a new member's Node. The member has replayed every earlier fill, so this write can make it raise NOSPACE.
pub async fn register(lab: &Lab, node: &str, history: &history::Shared) {
    let address = lab.ip(node).to_string();
    until("the Node is registered", async || {
        let is_registered = had_room(lab.try_create_node(node, &address, json!({})).await);
        if !is_registered {
            history.lock().wants_space = true;
            see_to_space(lab).await;
        }
        is_registered
    })
    .await;
    // Any later write can raise it too, and muster is then right to defragment.
    let is_nearly_full = lab.sizes(node).await.0 > SMALL_QUOTA / 8 * 7;
    history.lock().wants_space |= is_nearly_full;
}

/// A member that joins after etcd was full replays all of it, and on this etcd no routine run gives that back.
pub async fn heed_low_space(lab: &Lab, history: &history::Shared) {
    let mut replica = ClusterClient::new(lab.channel("two", lab.muster_ca.credentials("operator/tidier")));
    let mut heed = async || {
        let status = replica.get_status(GetStatusRequest::default()).await.ok()?.into_inner().status?;
        let low = status.findings.iter().find(|finding| finding.kind == "LowSpace" && status.changes.is_empty())?;
        history.lock().wants_space = true;
        let target = Some(defragment_request::Target::MemberId(low.member_id.clone()));
        replica.defragment(DefragmentRequest { target, dry_run: false }).await.ok()
    };
    loop {
        let _ = timeout(CALL, heed()).await;
        sleep(Duration::from_millis(500)).await;
    }
}

/// What a script does: asks until etcd agrees. It goes through the proxy, where the checker sees it.
pub fn remove_unguarded(lab: &Lab, id: u64) -> impl Future<Output = ()> + use<> {
    let credentials = lab.cluster_ca.issue("script", &[]).load();
    let channel = tls::channel(&lab.client_url("a").parse().unwrap(), Some(credentials), Server::Etcd).unwrap();
    async move {
        let mut etcd = etcd_client::Client::from_channel(etcd_client::Channel::Tonic(channel), None).await.unwrap();
        while !matches!(timeout(CALL, etcd.member_remove(id)).await, Ok(Ok(_))) {
            sleep(Duration::from_millis(500)).await;
        }
    }
}
