//! How long a voter that has failed must stay healthy before muster relies on it for quorum while stopping another.

use std::time::Duration;

use muster_common::time::Time;

/// The longest wait, as a multiple of `--steady-delay`. With the usual 10 seconds, that is 5 minutes.
const LONGEST: u32 = 30;
/// How long a member has to catch up after a defragmentation. If it takes longer, something else is wrong.
const CATCHES_UP_IN: Duration = Duration::from_secs(5);
/// A probe that began during a defragmentation can still be reported as failed this long after it has ended.
const LAST_PROBE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Steadiness {
    /// How long the voter must stay healthy. Zero until it has been seen to fail.
    wait: Duration,
    healthy_since: Option<Time>,
    has_lapsed: bool,
    failed_at: Option<Time>,
    /// When the last defragmentation that this replica asked for ended.
    excused_at: Option<Time>,
}

impl Steadiness {
    pub fn excuse(&mut self, now: Time) {
        self.excused_at = Some(now);
        // The probe that shows the member healthy again may have arrived just before etcd's reply to the call.
        if !self.has_lapsed {
            self.forgive();
        }
    }

    /// Clears the failure. That is safe because only a steady voter is asked to defragment.
    fn forgive(&mut self) {
        *self = Self { excused_at: self.excused_at, ..Self::default() };
    }

    pub fn healthy(&mut self, now: Time) {
        let is_from_the_pause =
            |ended: Time| self.failed_at <= Some(ended + LAST_PROBE) && now <= ended + CATCHES_UP_IN;
        if self.has_lapsed && self.excused_at.is_some_and(is_from_the_pause) {
            self.forgive();
        }
        self.healthy_since.get_or_insert(now);
        self.has_lapsed = false;
    }

    pub fn lapse(&mut self, delay: Duration, now: Time) {
        if std::mem::replace(&mut self.has_lapsed, true) {
            return;
        }
        self.failed_at = Some(now);
        // Failing again soon doubles the wait. A voter that stayed healthy for twice its wait starts afresh, or every
        // reboot would count against it for ever.
        let is_relapse = self.healthy_since.take().is_some_and(|since| now < since + 2 * self.wait);
        self.wait = if is_relapse { (2 * self.wait).min(LONGEST * delay) } else { delay };
    }

    pub fn failed_at(self) -> Option<Time> {
        self.failed_at
    }

    /// When the voter can be counted on again, if it stays healthy.
    pub fn steady_at(self) -> Time {
        if self.wait.is_zero() { Time::ZERO } else { self.healthy_since.unwrap_or_default() + self.wait }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_from_the_pause_itself_is_excused() {
        let at = Duration::from_millis;
        let steady_at = |failed: u64| {
            let mut voter = Steadiness::default();
            voter.excuse(at(10_000));
            voter.healthy(at(10_010));
            voter.lapse(at(10_000), at(failed));
            voter.healthy(at(failed + 100));
            voter.steady_at()
        };
        assert_eq!([steady_at(10_050), steady_at(12_000)], [Time::ZERO, at(22_100)]);
    }
}
