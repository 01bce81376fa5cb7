//! What is asked of etcd about space, and how the answers reach belief.

use std::{ops::ControlFlow, time::Duration};

use muster_common::{address::Endpoint, clock, names::MemberId};
use muster_plan::{Outcome, SweepCall, belief::Belief, sweep::SweepStep};
use tokio::time::{sleep, timeout};

use crate::{
    client::{Client, Error},
    page,
    prober::Prober,
};

/// A quota changes only with a restart, and a quick one can pass between two probes.
const QUOTA_LASTS: Duration = Duration::from_mins(1);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10);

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
        let client = self.belief(|belief| self.client(belief.endpoint_of(call.through())?));
        let Some(client) = client else { return Outcome::OVERTAKEN };
        let result = match call {
            SweepCall::Compact { revision, .. } => client.compact(revision).await,
            SweepCall::Defragment(member) => self.defragment(&client, member).await,
            SweepCall::Disarm { owner, .. } => client.disarm_no_space(owner).await,
        };
        result.map_or_else(Outcome::from, |()| Outcome::Done)
    }

    /// Never returns.
    pub(crate) async fn keep_asking_for_quota(self, endpoint: Endpoint, client: Client) {
        loop {
            let quota = page::fetch(&client).await.map(|page| page::quota(&page));
            self.state.send_modify(|state| match quota {
                Some(quota) => state.as_mut().take_quota(&endpoint, quota),
                None => state.as_mut().miss_quota(&endpoint),
            });
            sleep(if quota.is_some() { QUOTA_LASTS } else { ASK_AGAIN_AFTER }).await;
        }
    }
}
