//! How full a member's database is, and when defragmenting it is worth a pause.

/// From here on a person is told, and whatever can be gained is worth having.
const LOW_PERCENT: u64 = 80;
/// NOSPACE is disarmed only below this, or the next writes would raise it again.
pub(crate) const ROOM_PERCENT: u64 = 90;
/// OpenShift's figure.
const FRAGMENTED_PERCENT: u64 = 45;
/// A file that has just been defragmented has a few free pages too.
const LEAST_GAIN_PERCENT: u64 = 5;
const LEAST_GAIN: u64 = 256 << 10;

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    /// Of the file. etcd holds this against the quota, however little of it is in use.
    pub size: u64,
    /// It includes the history that has not been compacted.
    pub in_use: u64,
    pub quota: Option<u64>,
}

/// A file's size around a defragmentation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sizes {
    pub before: u64,
    /// Absent until it is over, and afterwards if it was not seen to finish.
    pub after: Option<u64>,
}

impl Space {
    pub fn gain(self) -> u64 {
        self.size.saturating_sub(self.in_use)
    }

    pub fn percent_of_quota(self) -> Option<u64> {
        Some(percent(self.size, self.quota?))
    }

    pub(crate) fn has_gain(self) -> bool {
        self.gain() >= LEAST_GAIN && percent(self.gain(), self.size) >= LEAST_GAIN_PERCENT
    }

    pub(crate) fn is_low(self) -> bool {
        self.percent_of_quota() >= Some(LOW_PERCENT)
    }

    /// An unknown quota leaves no room: when muster is unsure, the alarm stays.
    pub(crate) fn has_room(self) -> bool {
        self.percent_of_quota().is_some_and(|percent| percent < ROOM_PERCENT)
    }

    pub(crate) fn defragmented(self) -> Self {
        Self { size: self.in_use, ..self }
    }

    pub(crate) fn is_due(self, min_size: u64) -> bool {
        let is_fragmented = self.size >= min_size && percent(self.gain(), self.size) >= FRAGMENTED_PERCENT;
        self.has_gain() && (is_fragmented || self.is_low())
    }
}

fn percent(part: u64, whole: u64) -> u64 {
    part.saturating_mul(100).checked_div(whole).unwrap_or(0)
}
