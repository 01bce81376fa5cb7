//! The leader's peer traffic counters: the bytes received from each follower. A rising count shows that a follower is
//! alive even when muster cannot reach it.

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
    /// When the leader was first asked. A follower that it has never heard from has no count, and is taken to have been
    /// quiet since this time.
    began: Time,
    /// A time after which each follower was certainly heard from.
    heard_after: BTreeMap<MemberId, Time>,
}

pub(super) enum PeerActivity {
    /// Too early to say: it takes two samples to see whether a counter moves.
    Pending,
    Unavailable,
    HeardAfter(Time),
    /// At this time, the leader had not heard from the member for longer than a heartbeat.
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
            // A first sample, a failed one or a new leader: start again, as each leader has its own counters.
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
