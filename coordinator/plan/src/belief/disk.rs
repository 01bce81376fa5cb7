//! Whether a member's disk is slow. etcd's histograms count from its start, so this compares them over a window.

use std::{collections::VecDeque, time::Duration};

use muster_common::time::Time;

use super::page::{Histogram, Page};
use crate::model::{DiskLatency, Slowness};

const WINDOW: Duration = Duration::from_mins(2);
/// A shorter interval has too few flushes to judge.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(3);
/// One spike is no finding: this many intervals must be slow, and the first and the last this far apart.
const SLOW_INTERVALS: usize = 4;
const SLOW_FOR: Duration = Duration::from_secs(25);
/// The bounds for an fsync and for a commit. The first pair is etcd's guidance of 10 and 25 ms, rounded up to its
/// buckets. The second is the last bucket within the usual heartbeat of 100 ms, and twice that.
const BOUNDS: [(Slowness, [Duration; 2]); 2] = [
    (Slowness::AboveGuidance, [Duration::from_millis(16), Duration::from_millis(32)]),
    (Slowness::RisksElections, [Duration::from_millis(64), Duration::from_millis(128)]),
];

#[derive(Clone, Debug, Default)]
pub(super) struct Disk {
    samples: VecDeque<Sample>,
    pub latency: DiskLatency,
    /// The last interval was slower than the disk is known to be, so the page is worth reading more often.
    pub is_suspect: bool,
}

#[derive(Clone, Debug)]
struct Sample {
    at: Time,
    histograms: [Histogram; 2],
    leader_changes: u64,
}

impl Disk {
    pub fn take(&mut self, page: &Page, at: Time) {
        let new =
            Sample { at, histograms: [page.fsync.clone(), page.commit.clone()], leader_changes: page.leader_changes };
        match self.samples.back() {
            // The counts start again with the process.
            Some(last) if page.fsync.count() < last.histograms[0].count() => self.samples.clear(),
            Some(last) if at < last.at + SHORTEST_INTERVAL => return,
            _ => {}
        }
        self.samples.retain(|sample| at <= sample.at + WINDOW);
        self.samples.push_back(new.clone());
        let first = self.samples.front().unwrap_or(&new);
        let [fsync, commit] = new.since(first).map(|histogram| histogram.p99());
        let lasts = |bounds: [Duration; 2]| {
            let slow = self.slow_intervals(bounds);
            let is_spread =
                slow.first().zip(slow.last()).is_some_and(|((_, end), (start, _))| *end + SLOW_FOR <= *start);
            slow.len() >= SLOW_INTERVALS && is_spread && new.was_slow_since(first, bounds)
        };
        let slowness = BOUNDS.into_iter().rfind(|(_, bounds)| lasts(*bounds)).map(|(it, _)| it).unwrap_or_default();
        let leader_changes = new.leader_changes.saturating_sub(first.leader_changes);
        let previous = self.samples.iter().nth_back(1).unwrap_or(&new);
        self.is_suspect =
            BOUNDS.into_iter().any(|(level, bounds)| level > slowness && new.was_slow_since(previous, bounds));
        self.latency = DiskLatency { fsync, commit, slowness, leader_changes, window: at.saturating_sub(first.at) };
    }

    /// The start and the end of each.
    fn slow_intervals(&self, bounds: [Duration; 2]) -> Vec<(Time, Time)> {
        let intervals = self.samples.iter().zip(self.samples.iter().skip(1));
        intervals
            .filter(|(start, end)| end.was_slow_since(start, bounds))
            .map(|(start, end)| (start.at, end.at))
            .collect()
    }
}

impl Sample {
    fn since(&self, earlier: &Self) -> [Histogram; 2] {
        [0, 1].map(|which| self.histograms[which].since(&earlier.histograms[which]))
    }

    /// Whether a 99th percentile was over its bound. A single slow operation does not count, however few there were.
    fn was_slow_since(&self, earlier: &Self, bounds: [Duration; 2]) -> bool {
        self.since(earlier).iter().zip(bounds).any(|(histogram, bound)| {
            let slow = histogram.slower_than(bound);
            slow > 1 && slow.saturating_mul(100) > histogram.count()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes one page for each 5 seconds, in which 50 flushes took so many milliseconds each.
    fn after(intervals: &[u64]) -> Disk {
        let bounds = (0..14).map(|power| Duration::from_millis(1 << power)).chain([Duration::MAX]);
        let mut page = Page { fsync: Histogram(bounds.map(|bound| (bound, 0)).collect()), ..Page::default() };
        let mut disk = Disk::default();
        disk.take(&page, Time::ZERO);
        for (number, &milliseconds) in (1..).zip(intervals) {
            page.fsync.0.range_mut(Duration::from_millis(milliseconds)..).for_each(|(_, count)| *count += 50);
            disk.take(&page, Duration::from_secs(5 * number));
        }
        disk
    }

    #[test]
    fn only_slowness_that_lasts_counts_and_it_passes() {
        let slowness = |intervals: &[&[u64]]| after(&intervals.concat()).latency.slowness;
        assert_eq!(slowness(&[&[10; 20]]), Slowness::None);
        assert_eq!(slowness(&[&[1; 5], &[20_000; 5], &[1; 5]]), Slowness::None);
        assert_eq!(slowness(&[&[500, 1, 1, 1, 1, 1, 1, 1, 500]]), Slowness::None);
        assert_eq!(slowness(&[&[20; 7]]), Slowness::AboveGuidance);
        assert_eq!(slowness(&[&[100; 7]]), Slowness::RisksElections);
        assert_eq!(slowness(&[&[100; 7], &[1; 24]]), Slowness::None);
    }

    #[test]
    fn a_disk_is_watched_closely_only_while_that_could_bring_news() {
        let is_suspect = |intervals: &[&[u64]]| after(&intervals.concat()).is_suspect;
        assert!(is_suspect(&[&[1, 500]]) && is_suspect(&[&[20; 7], &[100]]));
        assert!(!is_suspect(&[&[1, 500, 1]]), "the spike is over");
        assert!(!is_suspect(&[&[20; 7]]) && !is_suspect(&[&[100; 7]]), "it is known to be slow");
    }

    #[test]
    fn the_figure_is_of_the_window_alone() {
        let milliseconds = |intervals: &[u64]| after(intervals).latency.fsync.map(|p99| p99.as_millis());
        assert_eq!([milliseconds(&[]), milliseconds(&[100]), milliseconds(&[20_000])], [None, Some(127), Some(8192)]);
        assert_eq!(milliseconds(&[&[100; 5][..], &[3; 24]].concat()), Some(3));
    }
}
