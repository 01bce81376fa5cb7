//! A member that loses its data, and starts all the same.

use std::fs;

use crate::Lab;

impl Lab {
    /// Restarts a member with no data and a member list of itself alone, as kubeadm's manifest does. It serves an
    /// empty cluster of one, which the lab ignores until [`Self::define_member`] replaces it.
    ///
    /// If it founded the cluster alone, it has the same cluster ID again.
    pub async fn wipe_member(&mut self, node: &str) {
        self.kill_member(node);
        let member = self.members.get_mut(node).unwrap();
        fs::remove_dir_all(&member.data).unwrap();
        member.is_wiped = true;
        let (listed_id, alone) = (member.id, format!("--initial-cluster={}={}", member.name, member.peer_url));
        self.start_members(&[node], &[&alone]).await;
        // The real cluster still lists it by the old one.
        self.members.get_mut(node).unwrap().id = listed_id;
    }
}
