//! The calls that change etcd, and the loop that makes a change that has no entry in the ledger.

use std::time::Duration;

use muster_common::{clock, names::MemberId};
use muster_plan::{Action, Alarm, Kind, Outcome, Policy, Refusal, Unrecorded, World, belief::Belief, store::Revision};
use tokio::time::sleep;

use crate::{
    client::{Client, Error},
    prober::Prober,
};

const PACE: Duration = Duration::from_millis(50);

impl<S: AsRef<Belief> + AsMut<Belief> + Send + Sync + 'static> Prober<S> {
    /// Returns once the change is made or refused. The caller sets the deadline, and can then ask `change` what failed.
    pub async fn make_unrecorded(
        &self,
        change: &mut Unrecorded,
        policy: &Policy,
        world: impl Fn(&S) -> World,
    ) -> Result<(), Refusal> {
        loop {
            self.refresh().await;
            let next = change.next(world(&self.state.borrow()), policy, clock::now());
            let Some(action) = next? else { return Ok(()) };
            let result = match &action {
                Action::MoveLeader { from, to } if let Some(client) = self.client_of(*from) => {
                    client.move_leader(*to).await
                }
                Action::Send { kind, member, through } if let Some(client) = self.client_of(*through) => {
                    self.send(&client, kind, *member).await
                }
                _ => {
                    sleep(PACE).await;
                    continue;
                }
            };
            change.finish(&action, &result.map_or_else(Outcome::from, |()| Outcome::Done), clock::time());
        }
    }

    /// The one call that makes a change. For a defragmentation `client` must be the member's own.
    pub async fn send(&self, client: &Client, kind: &Kind, member: MemberId) -> Result<(), Error> {
        match kind {
            Kind::Defragmentation => self.defragment(client, member).await,
            Kind::Removal => client.remove(member).await,
            Kind::LearnerRemoval => client.remove_learner(member).await,
            Kind::LearnerAddition { peer_url } => client.add_learner(peer_url).await,
            Kind::Promotion => client.promote(member).await,
            Kind::AddressUpdate { peer_url } => client.set_peer_url(member, peer_url).await,
        }
    }

    /// Clears each of these alarms, and returns once the probes can show that.
    pub async fn disarm(&self, alarms: &[(MemberId, Alarm)]) -> Result<(), Error> {
        for (owner, alarm) in alarms {
            self.any_with_quorum()?.disarm(*owner, alarm).await?;
        }
        self.refresh().await;
        Ok(())
    }

    pub async fn compact(&self, revision: Revision) -> Result<(), Error> {
        self.any_with_quorum()?.begin_compaction(revision).await
    }

    fn any_with_quorum(&self) -> Result<Client, Error> {
        self.writer().ok_or_else(|| Error::Refused("no member has quorum".to_owned()))
    }
}
