//! Watches for the cluster that a recovery replaced, and fences it. Every replica watches, and only the leader acts.

use std::{sync::Arc, time::Duration};

use muster_common::{clock, lineage::Lineage, retry::Retry, time::Time, tls};
use muster_etcd::{Condition, Error, fence::Admin};
use muster_plan::{Access, OldCluster, Policy, World, fence, store::SPLIT_BRAIN_KEY};
use tokio::{sync::Mutex, time::sleep};

use crate::observe::Observer;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Look less often at a fenced cluster. Nothing is urgent, and each look costs that cluster a few raft entries.
const LOOK_AT_FENCED_EVERY: Duration = Duration::from_secs(3);
/// How long a doubt must last before a split brain is recorded. A shorter one may be just one slow member.
const LASTING: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Fencing {
    observer: Observer,
    credentials: Option<tls::Source>,
    /// Held from a look until the change based on it, so that a fence cannot land just after a person's `unfence`.
    turn: Arc<Mutex<()>>,
}

impl Fencing {
    pub fn new(observer: Observer, credentials: Option<tls::Source>) -> Self {
        Self { observer, credentials, turn: Arc::default() }
    }

    /// Never returns.
    pub async fn run(self, policy: Policy) {
        let (mut facts, mut retry) = (self.observer.facts.subscribe(), Retry::unpaced("see to the old cluster"));
        let mut in_doubt_since: Option<Time> = None;
        loop {
            let _ = facts.wait_for(|facts| facts.etcd.store().is_some_and(|store| store.lineage.is_some())).await;
            let turn = self.turn.lock().await;
            let world = self.look().await;
            let is_open = fence::sides(&world).is_some_and(|(_, old)| old.access != Access::Fenced);
            let doubt = fence::sides(&world)
                .and_then(|(lineage, old)| fence::doubt(&world, lineage, old, policy.mode, clock::now()));
            in_doubt_since = (is_open && doubt.is_some()).then(|| in_doubt_since.unwrap_or(clock::time()));
            let is_lasting = in_doubt_since.is_some_and(|since| clock::time() > since + LASTING);
            match self.act(&world, &policy, is_lasting).await {
                Ok(()) => retry.succeeded(),
                Err(error) => _ = retry.failed(error),
            }
            drop(turn);
            sleep(if world.old_cluster.is_some() && !is_open { LOOK_AT_FENCED_EVERY } else { LOOK_EVERY }).await;
        }
    }

    async fn act(&self, world: &World, policy: &Policy, is_lasting: bool) -> Result<(), Error> {
        let token = {
            let facts = self.observer.facts.borrow();
            facts.leadership().filter(|_| facts.holds_token()).map(|leadership| leadership.token.clone())
        };
        let Some(((lineage, old), token)) = fence::sides(world).zip(token) else { return Ok(()) };
        if fence::due(world, policy, clock::now()).is_some() {
            self.change(lineage, old, true).await?;
            tracing::warn!("{old}, came back with quorum, and is now fenced");
        } else if is_lasting
            && !fence::was_left_to_a_person(world, old)
            && let Some(etcd) = self.observer.writer()
        {
            let writes = [(SPLIT_BRAIN_KEY.to_owned(), Some(old.id.to_string()))].into();
            etcd.write(vec![Condition::HasToken(token)], &writes).await?;
        }
        Ok(())
    }

    /// Fences or unfences at a person's request. Returns the old cluster as found, or `None` if none has quorum.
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
        // Read the world again, because muster may have switched to another cluster during the look.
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
