//! Watches for the cluster that a recovery replaced, and fences it. Every replica watches, and only the leader acts.

use std::{sync::Arc, time::Duration};

use muster_common::{clock, lineage::Lineage, tls};
use muster_etcd::{Error, fence::Admin};
use muster_plan::{
    Policy, World,
    fence::{self, Access, OldCluster},
};
use tokio::{sync::Mutex, time::sleep};

use crate::observe::Observer;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Nothing is urgent then, and each look costs the old cluster a few raft entries.
const LOOK_AT_FENCED_EVERY: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Fencing {
    observer: Observer,
    credentials: Option<tls::Source>,
    /// Held from a look to the change that rests on it, so that a fence cannot land just after a person's `unfence`.
    turn: Arc<Mutex<()>>,
}

impl Fencing {
    pub fn new(observer: Observer, credentials: Option<tls::Source>) -> Self {
        Self { observer, credentials, turn: Arc::default() }
    }

    /// Never returns.
    pub async fn run(self, policy: Policy) {
        let (mut facts, mut has_failed) = (self.observer.facts.subscribe(), false);
        loop {
            let _ = facts.wait_for(|facts| facts.etcd.store().is_some_and(|store| store.lineage.is_some())).await;
            let turn = self.turn.lock().await;
            let world = self.look().await;
            let leads = facts.borrow().leadership().is_some() && facts.borrow().holds_token();
            if let Some((old, lineage)) = fence::due(&world, &policy, clock::now()).zip(fence::lineage(&world))
                && leads
            {
                match self.change(lineage, old, true).await {
                    Ok(()) => tracing::warn!("{old}, came back with quorum, and is now fenced"),
                    Err(error) if !std::mem::replace(&mut has_failed, true) => {
                        tracing::warn!(%error, "cannot fence {old}; retrying");
                    }
                    Err(_) => {}
                }
            }
            drop(turn);
            let is_fenced = world.old_cluster.is_some_and(|old| old.access == Access::Fenced);
            sleep(if is_fenced { LOOK_AT_FENCED_EVERY } else { LOOK_EVERY }).await;
        }
    }

    /// For a person's request. Returns the old cluster as it was found, or nothing if none has quorum.
    pub async fn set(&self, is_fenced: bool, is_dry_run: bool) -> Result<Option<OldCluster>, Error> {
        let _turn = self.turn.lock().await;
        let world = self.look().await;
        let Some((lineage, old)) = fence::sides(&world) else { return Ok(None) };
        if !is_dry_run && old.access != Access::OwnUsers {
            self.change(lineage, old, is_fenced).await?;
        }
        Ok(Some(old.clone()))
    }

    async fn look(&self) -> World {
        let world = self.observer.facts.borrow().etcd.world();
        let old_cluster = match fence::lineage(&world) {
            Some(lineage) => muster_etcd::fence::find(lineage, &fence::places_to_look(&world), &self.credentials).await,
            None => None,
        };
        self.observer.note(|facts| facts.old_cluster.clone_from(&old_cluster));
        // Taken again, because muster may have come to follow another cluster during the look.
        World { old_cluster, ..self.observer.facts.borrow().etcd.world() }
    }

    async fn change(&self, lineage: &Lineage, old: &OldCluster, is_fenced: bool) -> Result<(), Error> {
        let gone = || Error::Failed("the old cluster no longer answers there".to_owned());
        let endpoint = old.members.keys().next().ok_or_else(gone)?;
        let admin = Admin::connect(endpoint, self.credentials.clone(), Some(&lineage.fence)).await?;
        // That host may have rejoined since the look, and its member is then one of this cluster's own.
        if admin.cluster != old.id {
            return Err(gone());
        }
        if is_fenced {
            admin.fence(&lineage.fence).await?
        } else {
            admin.unfence().await?
        }
        let access = if is_fenced { Access::Fenced } else { Access::Unfenced };
        self.observer.note(|facts| facts.old_cluster = Some(OldCluster { access, ..old.clone() }));
        Ok(())
    }
}
