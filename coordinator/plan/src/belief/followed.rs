//! The members and keys of the one cluster that muster follows, put together from answers that overlap in time.

use std::collections::BTreeMap;

use muster_common::{
    names::{ClusterId, MemberId, Program},
    time::Time,
};

use super::{keyspace::Keyspace, reading::Content};
use crate::{
    cluster::Member,
    store::{CLUSTER_KEY, Revision},
};

#[derive(Clone, Debug, Default)]
pub(super) struct Followed {
    pub id: Option<ClusterId>,
    pub members: BTreeMap<MemberId, Member>,
    /// Absent while `members` is only one member's own copy.
    pub listing: Option<Listing>,
    pub keyspace: Keyspace,
    /// The cluster record's revision when etcd last went back in time.
    rewound_to: Option<Revision>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Listing {
    /// When the last linearizable listing began.
    pub began: Time,
    /// When the last one that changed anything ended.
    pub changed: Time,
}

/// What became of a linearizable answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Taken {
    Whole,
    WentBack,
    /// Nothing was taken from it, and another probe is needed.
    InDoubt,
}

impl Followed {
    pub fn new(id: ClusterId) -> Self {
        Self { id: Some(id), ..Self::default() }
    }

    /// Whether the records are still as a restore left them.
    pub fn is_rewound(&self) -> bool {
        self.rewound_to == Some(self.keyspace.keys().revision_of(CLUSTER_KEY))
    }

    /// One member's own copy is better than nothing, and worse than anything that had quorum.
    pub fn take_own_copy(&mut self, content: Content, program: &Program, now: Time) {
        if self.listing.is_none() && !self.keyspace.is_newer_than(&content.keys) {
            self.members = content.members;
            self.keyspace.take_read(content.keys, program, now);
        }
    }

    pub fn take_linearizable(&mut self, content: Content, program: &Program, started: Time, now: Time) -> Taken {
        let Content { members, keys } = content;
        let listing = match self.listing {
            Some(last) if members == self.members => Listing { began: last.began.max(started), ..last },
            // Member lists carry no revision, so of two that overlap in time either could be the newer.
            Some(last) if started < last.changed.max(last.began) => return Taken::InDoubt,
            _ => Listing { began: started, changed: now },
        };
        // A member's own copy may have had writes that never committed, so nothing is concluded from losing those.
        let is_first = self.listing.is_none();
        let went_back = !is_first && self.keyspace.was_undone_in(&keys, started);
        if went_back {
            self.rewound_to = Some(keys.revision_of(CLUSTER_KEY));
        }
        if is_first || went_back || !self.keyspace.is_newer_than(&keys) {
            self.keyspace.take_read(keys, program, now);
        }
        (self.members, self.listing) = (members, Some(listing));
        if went_back { Taken::WentBack } else { Taken::Whole }
    }
}
