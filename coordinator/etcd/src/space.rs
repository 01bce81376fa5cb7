//! What is asked of etcd about space, and how the answers reach belief.

use std::time::Duration;

use muster_common::{address::Endpoint, clock, names::MemberId};
use muster_plan::{Outcome, SweepCall, belief::Belief};
use tokio::time::sleep;

use crate::{
    client::{Client, Error},
    page,
    prober::Prober,
};

/// A quota changes only with a restart, and a quick one can pass between two probes.
const QUOTA_LASTS: Duration = Duration::from_mins(1);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10);

impl<S: AsRef<Belief> + AsMut<Belief> + Send + Sync + 'static> Prober<S> {
    /// `client` must be the member's own.
    pub async fn defragment(&self, client: &Client, member: MemberId) -> Result<(), Error> {
        client.defragment().await?;
        self.state.send_modify(|state| state.as_mut().excuse(member, clock::time()));
        Ok(())
    }

    pub async fn carry_out(&self, call: SweepCall) -> Outcome {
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
