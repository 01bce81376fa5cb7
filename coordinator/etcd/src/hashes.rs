//! Asks the voters for the hashes that belief wants.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join_all;
use muster_common::{address::Endpoint, clock, names::MemberId, time::Time, tls};
use muster_plan::{
    Fingerprint,
    belief::{Belief, HashRequest, HashRound, Reading},
    store::Revision,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout_at},
};

use crate::{
    client::{Client, Error},
    prober::Prober,
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Long enough for a second round after one that failed, and short enough to leave a call time for its change.
const COMPARES_IN: Duration = Duration::from_secs(4);
const PACE: Duration = Duration::from_millis(50);
const ALL_SERVE_IN: Duration = Duration::from_secs(4);

impl<S: AsRef<Belief> + AsMut<Belief> + Send + Sync + 'static> Prober<S> {
    /// Never returns.
    pub async fn keep_comparing_hashes(self) {
        loop {
            self.compare_hashes().await;
            sleep(LOOK_EVERY).await;
        }
    }

    /// Makes each comparison that is due, and returns when none is.
    pub async fn compare_hashes(&self) {
        let _turn = self.hashing.lock().await;
        while let Some((request, restores)) = self.belief(|it| Some((it.hashes_due(clock::time())?, it.restores()))) {
            let began = clock::now();
            let round = self.hash_each(&request).await.unwrap_or(HashRound::Overtaken);
            self.state
                .send_modify(|state| state.as_mut().take_hashes((&request, restores), round, began, clock::time()));
        }
    }

    /// A round that takes longer is left to finish alone, as the member would go on hashing anyway.
    pub async fn compare_hashes_until(&self, until: Time) {
        let prober = self.clone();
        let _ = timeout_at(clock::instant(until), tokio::spawn(async move { prober.compare_hashes().await })).await;
    }

    /// For a process that has only just started. One slow first probe would otherwise leave the members uncompared.
    pub async fn compare_hashes_once_all_serve(&self) {
        self.wait_for_all(clock::time() + ALL_SERVE_IN, Reading::is_healthy).await;
        self.compare_hashes().await;
    }

    /// Under CORRUPT, gives the comparison a moment to end, so that nothing is refused for want of it. A voter may have
    /// missed a round by being slow, or this replica may have seen the alarm later than the one that gave the advice.
    pub async fn await_hashes(&self) {
        let until = clock::time() + COMPARES_IN;
        while clock::time() < until && self.belief(|belief| belief.awaits_hashes(clock::now())) {
            self.compare_hashes_until(until).await;
            sleep(PACE).await;
        }
    }

    /// `None` if some voter does not serve any longer.
    async fn hash_each(&self, request: &HashRequest) -> Option<HashRound> {
        let clients: Vec<Client> = request.voters.iter().map(|&voter| self.client_of(voter)).collect::<Option<_>>()?;
        // After a linearizable read from each, every one of them has applied the lowest of the revisions.
        let positions = try_join_all(clients.iter().map(Client::position)).await.ok()?;
        positions.iter().map(|position| &position.member).eq(&request.voters).then_some(())?;
        let revision = request.stored_at.or(positions.iter().map(|position| position.revision).min())?;
        let voters = Vec::from_iter(request.voters.iter().copied().zip(clients));
        let round = match request.stored_at {
            Some(_) => ask_each(&voters, revision, Asking::Stored).await,
            // A lone voter agrees with itself, and need not be put at risk to show it.
            None if let [(voter, _)] = voters[..] => {
                HashRound::Done { revision, fingerprints: [(voter, Fingerprint::default())].into() }
            }
            None => ask_each(&voters, revision, Asking::New).await,
        };
        // If nothing has been written since the last compaction, a member refuses that revision, or gives the hash that
        // it stored, which one that has restarted lacks. Asked for the present, each makes a new one.
        let is_idle = async || Some(voters.first()?.1.position().await.ok()?.revision == revision);
        if request.stored_at.is_none() && round.is_inconclusive() && is_idle().await? {
            return Some(ask_each(&voters, revision, Asking::Present).await);
        }
        Some(round)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Asking {
    Stored,
    New,
    Present,
}

async fn ask_each(voters: &[(MemberId, Client)], revision: Revision, asking: Asking) -> HashRound {
    let mut fingerprints: BTreeMap<MemberId, Fingerprint> = BTreeMap::new();
    for (voter, client) in voters {
        match client.hash(if asking == Asking::Present { 0 } else { revision }).await {
            Ok((_, present)) if asking == Asking::Present && present != revision => return HashRound::Overtaken,
            Ok((fingerprint, _)) => drop(fingerprints.insert(*voter, fingerprint)),
            Err(Error::AlreadyCompacted(_)) if asking == Asking::Stored => {}
            Err(Error::AlreadyCompacted(_)) => return HashRound::Overtaken,
            // Stop here. If it has crashed, the next might too.
            Err(error) => {
                tracing::warn!(member = %voter, %error, "cannot compare the members' hashes");
                return HashRound::Failed;
            }
        }
    }
    HashRound::Done { revision, fingerprints }
}

/// Whether this member's hash differs from a majority's. It is false if that cannot be found out safely and cheaply.
pub async fn has_diverged(endpoint: &Endpoint, member: MemberId, credentials: Option<tls::Source>) -> bool {
    let belief = watch::Sender::new(Belief::new(&Default::default(), vec![endpoint.clone()], Duration::ZERO));
    let prober = Prober::new(belief.clone());
    tokio::select! {
        () = prober.clone().run(credentials, None) => {}
        () = prober.compare_hashes_once_all_serve() => {}
    }
    belief.borrow().cluster().is_some_and(|it| it.members.get(&member).is_some_and(|it| it.vitals.has_diverged))
}
