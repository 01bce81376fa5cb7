//! How far a learner has got.

use std::time::Duration;

use muster_common::time::Time;

/// In raft entries. etcd's own test is 90% of the leader's index, which in an old cluster lets millions pass.
pub const NEAR: u64 = 100;
/// A learner is compared with the leader once a second, and one round may be lost.
const KEEPS_UP: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Learning {
    /// It has every entry that etcd had committed at this time.
    pub current_at: Option<Time>,
    /// The entries that it lacked when it last answered.
    pub behind: u64,
    pub keeping_up_since: Option<Time>,
    /// Since when it has been seen to make no progress, with a quorum in sight.
    pub stalled_since: Option<Time>,
}

impl Learning {
    pub fn is_near(self) -> bool {
        self.behind <= NEAR
    }

    /// In a quiet cluster, one that is cut off from its peers stays near for minutes. This shows it in seconds.
    pub fn keeps_up(self, now: Time, slack: Duration) -> bool {
        self.current_at.is_some_and(|at| now <= at + KEEPS_UP + slack)
    }
}
