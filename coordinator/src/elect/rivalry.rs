//! Two installs on one etcd. Each has its own Lease, so only etcd can tell them of each other.
//!
//! The one that finds the other's token in the leader key leaves a claim, which the owner deletes. A claim that stays shows
//! that the owner has gone, as after a move to another namespace, and only then is that key taken.

use std::time::Duration;

use muster_common::{clock, names::Namespace, time::Time};
use muster_etcd::Condition;
use muster_plan::{
    OtherInstall,
    store::{CLAIM_KEY, Revision, Writes},
};
use tokio::time::sleep;

use super::token;
use crate::observe::Observer;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const CLAIM_EVERY: Duration = Duration::from_secs(10);
/// How long a claim must stand before the owner counts as gone. Longer than the owner takes to fail over.
const UNANSWERED_FOR: Duration = Duration::from_secs(15);
/// How long the owner goes on reporting a claimant.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

pub struct Rivalry {
    observer: Observer,
    namespace: String,
    /// The revision of the claim that is waiting, and when this replica first saw it.
    standing: Option<(Revision, Time)>,
    next_claim_at: Time,
    claimant: Option<(Namespace, Time)>,
}

/// A write of the claim, provided that its key is still at this revision.
struct ClaimWrite {
    revision: Revision,
    /// The claiming install's namespace, or `None` to delete the claim.
    namespace: Option<String>,
}

impl Rivalry {
    pub fn new(observer: Observer, namespace: String) -> Self {
        Self { observer, namespace, standing: None, next_claim_at: Time::ZERO, claimant: None }
    }

    /// Never returns.
    pub async fn run(mut self) {
        loop {
            sleep(LOOK_EVERY).await;
            let (rival, write) = self.look();
            self.observer.facts.send_if_modified(|facts| std::mem::replace(&mut facts.rival, rival.clone()) != rival);
            let Some((ClaimWrite { revision, namespace }, client)) = write.zip(self.observer.writer()) else {
                continue;
            };
            let writes = Writes::from([(CLAIM_KEY.to_owned(), namespace)]);
            // A failed write is tried again at the next look.
            if let Ok(Some(written)) =
                client.write(vec![Condition::Unchanged { key: CLAIM_KEY.to_owned(), revision }], &writes).await
            {
                self.observer.note(|facts| facts.wrote(writes, written));
            }
        }
    }

    /// Returns the rival to show, and the write that is due.
    fn look(&mut self) -> (Option<OtherInstall>, Option<ClaimWrite>) {
        let (facts, now) = (self.observer.facts.borrow(), clock::time());
        let claim = facts.etcd.keys().entries.get(CLAIM_KEY);
        let may_write = facts.leadership().is_some() && facts.etcd.writer_is_checked_since(Time::ZERO);
        // Restart the claim's timer whenever this replica may not write: it could have missed the owner's answer.
        self.standing = claim.filter(|_| may_write).map(|claim| {
            self.standing.filter(|(revision, _)| *revision == claim.revision).unwrap_or((claim.revision, now))
        });
        if let Some(owner) = token::other_owner(&facts, &self.namespace) {
            let has_gone = self.standing.is_some_and(|(_, since)| now >= since + UNANSWERED_FOR);
            let must_claim = may_write && claim.is_none() && now >= self.next_claim_at;
            if must_claim {
                self.next_claim_at = now + CLAIM_EVERY;
            }
            let rival = OtherInstall { namespace: owner, leads: !has_gone };
            return (
                Some(rival),
                must_claim.then(|| ClaimWrite { revision: 0, namespace: Some(self.namespace.clone()) }),
            );
        }
        let claimant = claim.and_then(|claim| str::from_utf8(&claim.value).ok()?.parse::<Namespace>().ok());
        let claimant = claimant.filter(|namespace| namespace.as_str() != self.namespace);
        let remembered = self.claimant.take().filter(|(_, at)| now < *at + REMEMBERED_FOR);
        self.claimant = claimant.map(|namespace| (namespace, now)).or(remembered);
        let rival = self.claimant.clone().map(|(namespace, _)| OtherInstall { namespace, leads: false });
        let to_answer = claim.filter(|_| may_write && facts.holds_token());
        (rival, to_answer.map(|claim| ClaimWrite { revision: claim.revision, namespace: None }))
    }
}
