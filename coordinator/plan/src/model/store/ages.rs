//! How long ago the things in the records happened, by this replica's monotonic clock.
//!
//! The times in the records are from wall clocks, which can jump, and differ between replicas. So each age counts from
//! when this replica first saw the entry, and is never too high. `View::age` raises it where several clocks agree.

use std::{collections::BTreeMap, time::Duration};

use muster_common::{names::MemberId, time::Time};

use crate::model::{Change, Past, Records};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ages(BTreeMap<Happening, Time>);

/// Something in the records. Its stored time is used only to tell it from a later one of the same kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Peak { voters: usize, unix: u64 },
    Request { member: MemberId, unix: u64 },
    Ending { member: MemberId, unix: u64 },
}

impl Ages {
    pub(crate) fn updated(&self, records: &Records, now: Time) -> Self {
        let peaks = records.cluster.peaks.iter().map(|(&voters, &unix)| Happening::Peak { voters, unix });
        let requests = records.ledger().pending().iter().map(|(&member, change)| request(member, change));
        let all = peaks.chain(requests).chain(records.ledger().history().iter().map(ending));
        Self(all.map(|happening| (happening, self.0.get(&happening).copied().unwrap_or(now))).collect())
    }

    pub(crate) fn of_peak(&self, voters: usize, unix: u64, now: Time) -> Duration {
        self.of(Happening::Peak { voters, unix }, now)
    }

    pub(crate) fn of_past(&self, past: &Past, now: Time) -> Duration {
        self.of(ending(past), now)
    }

    pub(crate) fn asked_at(&self, member: MemberId, change: &Change, now: Time) -> Time {
        now.saturating_sub(self.of(request(member, change), now))
    }

    /// Anything that is not stored yet has age zero.
    fn of(&self, happening: Happening, now: Time) -> Duration {
        self.0.get(&happening).map_or(Duration::ZERO, |&seen_at| now.saturating_sub(seen_at))
    }
}

fn request(member: MemberId, change: &Change) -> Happening {
    Happening::Request { member, unix: change.asked_at }
}

fn ending(past: &Past) -> Happening {
    Happening::Ending { member: past.member, unix: past.finished_at }
}
