//! Joins that do not finish, and members that move.

use std::time::Duration;

use tokio::time::timeout;

use crate::{Lab, until};

const CALL: Duration = Duration::from_secs(3);

impl Lab {
    /// Adds a learner that does not start. Returns the flag that it would start with.
    pub async fn add_learner(&mut self, node: &str) -> String {
        self.define_member(node, node).await;
        self.add_member(node, true).await
    }

    /// Waits until it answers.
    pub async fn start_learner(&mut self, node: &str, peers: &str) {
        self.spawn_member(node, &[peers, "--initial-cluster-state=existing"]);
        until("the learner answers", async || matches!(timeout(CALL, self.etcd(node).status()).await, Ok(Ok(_)))).await;
    }

    /// A join that gives up just before the promotion, with its Node bound.
    pub async fn join_as_learner(&mut self, node: &str) {
        let peers = self.add_learner(node).await;
        self.start_learner(node, &peers).await;
        self.register(node).await;
    }

    pub async fn votes(&self, node: &str) -> bool {
        self.listed().await.iter().any(|member| member.id() == self.members[node].id && !member.is_learner())
    }

    pub async fn promote_by_hand(&self, node: &str) {
        until("etcd promotes the learner", async || {
            let _ = timeout(CALL, self.healthy().await.member_promote(self.members[node].id)).await;
            self.votes(node).await
        })
        .await;
    }

    pub async fn peer_url(&self, node: &str) -> String {
        let listed = self.listed().await;
        listed.iter().find(|member| member.id() == self.members[node].id).unwrap().peer_urls().join(",")
    }

    pub async fn set_peer_url_by_hand(&self, node: &str, url: &str) {
        until("etcd takes the peer URL", async || {
            let _ = timeout(CALL, self.healthy().await.member_update(self.members[node].id, [url.to_owned()])).await;
            self.peer_url(node).await == url
        })
        .await;
    }

    /// Stops a member, and makes it ready to start at a host's address with the same data. etcd is not told.
    pub async fn move_member(&mut self, node: &str, host: &str) {
        let member = self.members.remove(node).unwrap();
        let kept = (member.name.clone(), member.id, member.data.clone());
        drop(member);
        self.define_member(node, host).await;
        let moved = self.members.get_mut(node).unwrap();
        (moved.name, moved.id, moved.data) = kept;
    }
}
