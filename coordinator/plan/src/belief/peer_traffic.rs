//! What etcd's leader has heard from its followers. It can vouch for a member that muster itself cannot reach.

use std::{collections::BTreeMap, time::Duration};

use muster_common::{names::MemberId, time::Time};

use super::reading::TrafficSample;

/// A live follower answers every heartbeat, and those are at most half a second apart on any usual setting.
const LONGER_THAN_A_HEARTBEAT: Duration = Duration::from_millis(600);

#[derive(Clone, Debug, Default)]
pub(super) struct PeerTraffic {
    last: Option<TrafficSample>,
    /// By when each follower's count had reached its present value.
    quiet_since: BTreeMap<MemberId, Time>,
    /// When the leader was first asked. A follower that it has never heard from has no count.
    began: Time,
    /// A time after which each follower was certainly heard from.
    heard_after: BTreeMap<MemberId, Time>,
}

pub(super) enum PeerActivity {
    /// It is being asked, and one count alone says nothing.
    Pending,
    Unavailable,
    HeardAfter(Time),
    /// It had not heard from the member for a while when it was asked at this time.
    QuietAt(Time),
}

impl PeerTraffic {
    pub fn take(&mut self, sample: TrafficSample) {
        let last = self.last.take().filter(|last| last.leader == sample.leader);
        match last.as_ref().and_then(|last| Some((last.started, last.received.as_ref()?))).zip(sample.received.as_ref())
        {
            Some(((asked_before, before), now)) => {
                for (&member, _) in now.iter().filter(|&(member, bytes)| before.get(member) != Some(bytes)) {
                    self.quiet_since.insert(member, sample.finished);
                    self.heard_after.insert(member, asked_before);
                }
            }
            // Each leader has counts of its own.
            None => *self = Self { began: sample.finished, ..Self::default() },
        }
        self.last = Some(sample);
    }

    pub fn activity_of(&self, member: MemberId, leader: MemberId) -> PeerActivity {
        let Some(last) = self.last.as_ref().filter(|last| last.leader == leader) else { return PeerActivity::Pending };
        let quiet_since = self.quiet_since.get(&member).copied().unwrap_or(self.began);
        match last.received {
            None => PeerActivity::Unavailable,
            Some(_) if last.started >= quiet_since + LONGER_THAN_A_HEARTBEAT => PeerActivity::QuietAt(last.started),
            Some(_) => {
                self.heard_after.get(&member).map_or(PeerActivity::Pending, |&time| PeerActivity::HeardAfter(time))
            }
        }
    }
}
