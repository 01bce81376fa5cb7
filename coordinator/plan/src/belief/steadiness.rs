//! How long a voter that has failed must be healthy before a live member may go on the strength of it.

use std::time::Duration;

use muster_common::time::Time;

/// With the usual 10 seconds, that is 5 minutes.
const LONGEST: u32 = 30;
/// How long a member has to apply what it missed during a pause. One that takes longer has something else wrong.
const CATCHES_UP_IN: Duration = Duration::from_secs(5);
/// A probe that began during a pause can be overdue this long after it.
const LAST_PROBE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Steadiness {
    /// Zero until it has been seen to fail.
    wait: Duration,
    healthy_since: Option<Time>,
    has_lapsed: bool,
    failed_at: Option<Time>,
    /// When a pause ended that this replica itself had asked for.
    excused_at: Option<Time>,
}

impl Steadiness {
    pub fn excuse(&mut self, now: Time) {
        self.excused_at = Some(now);
        // The probe that shows it well may have come just before etcd's answer.
        if !self.has_lapsed {
            self.forgive();
        }
    }

    /// It was steady when it was asked to pause.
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
        // One that has stayed healthy for as long again as it had to is forgiven, or every reboot would count for ever.
        let is_relapse = self.healthy_since.take().is_some_and(|since| now < since + 2 * self.wait);
        self.wait = if is_relapse { (2 * self.wait).min(LONGEST * delay) } else { delay };
    }

    pub fn failed_at(self) -> Option<Time> {
        self.failed_at
    }

    /// When it counts again, if it stays healthy.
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
