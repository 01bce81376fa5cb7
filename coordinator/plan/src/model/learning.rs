//! How far a learner has got.

use std::time::Duration;

use muster_common::time::Time;

/// The most raft entries that a caught-up learner may lack. etcd's own test, 90% of the leader's index, would let a
/// learner of an old cluster lack millions.
pub const NEAR: u64 = 100;
/// A learner is compared with the leader once a second, and one round may be lost.
const KEEPS_UP: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Learning {
    /// The learner has every entry that etcd had committed at this time.
    pub current_at: Option<Time>,
    /// How many entries the learner lacked when it last answered.
    pub behind: u64,
    pub keeping_up_since: Option<Time>,
    /// Since when it has been seen to make no progress, with a quorum in sight.
    pub stalled_since: Option<Time>,
}

impl Learning {
    pub fn is_near(self) -> bool {
        self.behind <= NEAR
    }

    /// Whether the learner has the entries that were committed a moment ago. This shows within seconds that it is cut
    /// off from its peers. In a quiet cluster, `is_near` would take minutes to show that.
    pub fn keeps_up(self, now: Time, slack: Duration) -> bool {
        self.current_at.is_some_and(|at| now <= at + KEEPS_UP + slack)
    }
}
