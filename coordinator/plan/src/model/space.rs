//! How full a member's database is, and when defragmenting it is worth a pause.

use std::fmt;

use bytesize::ByteSize;

/// From this share of the quota, status warns, and even a small gain is worth a defragmentation.
const LOW_PERCENT: u64 = 80;
/// NOSPACE is disarmed only below this, or the next writes would raise it again.
pub(crate) const ROOM_PERCENT: u64 = 90;
/// The share of free space at which a file is due for defragmenting. OpenShift uses the same figure.
const FRAGMENTED_PERCENT: u64 = 45;
/// A smaller gain is ignored, because even a file that has just been defragmented has a few free pages.
const LEAST_GAIN_PERCENT: u64 = 5;
const LEAST_GAIN: u64 = 256 << 10;

/// A member's database sizes, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    /// The file's size. etcd compares this with the quota, however little of it is in use.
    pub size: u64,
    /// The part in use, including history that has not been compacted.
    pub in_use: u64,
    pub quota: Option<u64>,
}

/// A file's size around a defragmentation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sizes {
    pub before: u64,
    /// `None` until the defragmentation is over, and afterwards if it was not seen to finish.
    pub after: Option<u64>,
    /// It failed because the disk had no room for the copy.
    pub disk_was_full: bool,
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

    /// Whether NOSPACE could be disarmed. An unknown quota counts as no room, so the alarm stays when muster is unsure.
    pub(crate) fn has_room(self) -> bool {
        self.percent_of_quota().is_some_and(|percent| percent < ROOM_PERCENT)
    }

    /// The free disk that a defragmentation needs. It writes a second file before it deletes the first.
    pub(crate) fn needed_for_a_copy(self) -> u64 {
        self.in_use.saturating_add(self.in_use / 10)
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

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, in_use) = (ByteSize(self.size), ByteSize(self.in_use));
        match self.quota.zip(self.percent_of_quota()) {
            Some((quota, percent)) => {
                write!(f, "{percent}% of its quota ({size} of {}, {in_use} in use)", ByteSize(quota))
            }
            None => write!(f, "{size} ({in_use} in use)"),
        }
    }
}

/// Worded to follow "has been" in a sentence.
impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.after {
            Some(after) => write!(f, "defragmented from {} to {}", ByteSize(self.before), ByteSize(after)),
            None if self.disk_was_full => write!(f, "asked to defragment, and its disk had no room for that"),
            None => write!(f, "asked to defragment, and was not seen to finish"),
        }
    }
}
