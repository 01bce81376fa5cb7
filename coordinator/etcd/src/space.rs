//! What is asked of etcd about space, and how the answers reach belief.

use std::{ops::ControlFlow, time::Duration};

use muster_common::{clock, names::MemberId};
use muster_plan::{Alarm, Cluster, Outcome, SweepCall, belief::Belief, sweep::SweepStep};
use tokio::time::timeout;

use crate::{
    client::{Client, Error},
    page,
    prober::Prober,
};

const SWEEP_TICK: Duration = Duration::from_secs(1);

/// Whoever keeps a sweep's state: a coordinator, or `defrag --direct`.
pub trait SweepOwner {
    type End;

    /// Brings the sweep up to date. Returns its end, or its next step if there is one to take.
    fn decide(&mut self) -> ControlFlow<Self::End, Option<SweepStep>>;

    fn finish(&mut self, call: SweepCall, outcome: &Outcome);
}

impl<S: AsRef<Belief> + AsMut<Belief> + Send + Sync + 'static> Prober<S> {
    /// `client` must be the member's own.
    pub async fn defragment(&self, client: &Client, member: MemberId) -> Result<(), Error> {
        // etcd would wait for the stream to end, and serve nothing until it had. This sees anyone's, not only muster's.
        if page::read(client).await.is_some_and(|page| page.open_snapshots > 0) {
            return Err(Error::SnapshotOpen);
        }
        // That look can take seconds. If a voter has failed meanwhile, pausing another could cost the quorum.
        let all_serve = |cluster: Cluster| cluster.voters().all(|voter| voter.is_healthy(clock::now()));
        if !self.belief(Belief::cluster).is_some_and(all_serve) {
            return Err(Error::Refused("a voter stopped answering just before the call".to_owned()));
        }
        client.defragment().await?;
        self.state.send_modify(|state| state.as_mut().excuse(member, clock::time()));
        Ok(())
    }

    /// Makes the calls and the probes that a sweep asks for, until its owner says that it has ended.
    pub async fn sweep<Owner: SweepOwner>(&self, owner: &mut Owner) -> Owner::End {
        let mut state = self.state.subscribe();
        loop {
            state.mark_unchanged();
            match owner.decide() {
                ControlFlow::Break(end) => return end,
                ControlFlow::Continue(Some(SweepStep::Call(call))) => {
                    // Status streams show the call from now on, and it may take minutes.
                    self.state.send_modify(|_| {});
                    let outcome = self.carry_out(call).await;
                    owner.finish(call, &outcome);
                    continue;
                }
                ControlFlow::Continue(Some(SweepStep::Probing { since })) => self.probe(since),
                ControlFlow::Continue(_) => {}
            }
            let _ = timeout(SWEEP_TICK, state.changed()).await;
        }
    }

    async fn carry_out(&self, call: SweepCall) -> Outcome {
        let Some(client) = self.client_of(call.through()) else { return Outcome::OVERTAKEN };
        let result = match call {
            SweepCall::Compact { revision, .. } => client.compact(revision).await,
            SweepCall::Defragment(member) => self.defragment(&client, member).await,
            SweepCall::Disarm { owner, .. } => client.disarm(owner, &Alarm::NoSpace).await,
        };
        result.map_or_else(Outcome::from, |()| Outcome::Done)
    }
}
