//! The members and keys of the one cluster that muster follows, put together from answers that overlap in time.

use std::collections::BTreeMap;

use muster_common::{
    names::{ClusterId, MemberId, Program},
    time::Time,
};

use super::{
    keyspace::Keyspace,
    reading::{Answer, Content},
};
use crate::model::{
    Member,
    store::{CLUSTER_KEY, Revision},
};

#[derive(Clone, Debug, Default)]
pub(super) struct Followed {
    pub id: Option<ClusterId>,
    /// The member whose answer made muster choose this cluster.
    pub source: Option<MemberId>,
    pub members: BTreeMap<MemberId, Member>,
    /// `None` while `members` is only one member's local copy, read without quorum.
    pub listing: Option<Listing>,
    pub keyspace: Keyspace,
    /// The Lease has proved that this is the API's etcd. Where the Lease cannot be seen, muster's keys prove it.
    pub is_confirmed: bool,
    /// The Lease's revision at the last full read, and when that read ended.
    lease: (Revision, Time),
    /// The cluster record's revision when etcd last went back in time.
    rewound_to: Option<Revision>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Listing {
    /// When the last linearizable listing began.
    pub began: Time,
    /// When the last listing that changed the members ended.
    pub changed: Time,
}

/// The result of taking in a linearizable answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Taken {
    Whole,
    WentBack,
    /// The answer was ignored, and another probe is needed.
    InDoubt,
}

impl Followed {
    pub fn chosen_by(answer: &Answer) -> Self {
        Self { id: Some(answer.cluster), source: Some(answer.member), ..Self::default() }
    }

    /// Whether the records are still as a restore left them.
    pub fn is_rewound(&self) -> bool {
        self.rewound_to == Some(self.keyspace.keys().revision_of(CLUSTER_KEY))
    }

    /// Whether a linearizable answer, to a probe begun at `started`, lacks writes that were known to be in etcd by
    /// then.
    pub fn was_undone_in(&self, answer: &Answer, started: Time) -> bool {
        let keys = answer.content.as_ref().and_then(|content| content.keys.as_ref().ok());
        // The Lease is written every 2 seconds, so it shows a restore that no record of muster's would.
        let (known, known_at) = self.lease;
        let lease_is_older = answer.lease.is_some_and(|read| read > 0 && read < known) && started >= known_at;
        // A copy read without quorum may have held uncommitted writes, so losing those is no sign of a restore.
        self.listing.is_some() && keys.is_some_and(|keys| lease_is_older || self.keyspace.was_undone_in(keys, started))
    }

    /// Takes a member's local copy, read without quorum. It never replaces anything that was read with quorum.
    pub fn take_own_copy(&mut self, content: Content, program: &Program, now: Time) {
        if let Ok(keys) = content.keys
            && self.listing.is_none()
            && !self.keyspace.is_newer_than(&keys)
        {
            self.members = content.members;
            self.keyspace.take_read(keys, program, now);
        }
    }

    pub fn take_linearizable(&mut self, answer: Answer, program: &Program, started: Time, now: Time) -> Taken {
        let went_back = self.was_undone_in(&answer, started);
        let Some(Content { members, keys }) = answer.content else { return Taken::Whole };
        let listing = match self.listing {
            Some(last) if members == self.members => Listing { began: last.began.max(started), ..last },
            // Member lists carry no revision, so of two that overlap in time either could be the newer.
            Some(last) if started < last.changed.max(last.began) => return Taken::InDoubt,
            _ => Listing { began: started, changed: now },
        };
        match keys {
            Err(problem) => self.keyspace.take_refusal(problem),
            Ok(keys) if self.listing.is_none() || went_back || !self.keyspace.is_newer_than(&keys) => {
                self.rewound_to = went_back.then(|| keys.revision_of(CLUSTER_KEY)).or(self.rewound_to);
                if let Some(read) = answer.lease.filter(|&read| went_back || read > self.lease.0) {
                    self.lease = (read, now);
                }
                self.keyspace.take_read(keys, program, now);
            }
            Ok(_) => {}
        }
        (self.members, self.listing) = (members, Some(listing));
        if went_back { Taken::WentBack } else { Taken::Whole }
    }
}
