//! What a base and the log after it can restore, worked out from the names of the files.

use crate::{
    catalogue::Entry,
    log::Segment,
    moment::{At, Moment},
    sidecar::Sidecar,
};

/// One snapshot, and every moment that its log leads to without a gap. With no log, that is the snapshot's own.
#[derive(Clone, Debug)]
pub struct Span {
    pub base: Entry,
    pub sidecar: Sidecar,
    pub first: Moment,
    pub last: Moment,
    pub segments: Vec<Segment>,
    /// The first file of the same timeline that lies beyond a gap.
    pub beyond_gap: Option<Segment>,
}

impl Span {
    /// `segments` are in the order that [`crate::log::list`] gives. `None` for a snapshot that has no sidecar.
    pub fn of(base: &Entry, segments: &[Segment]) -> Option<Self> {
        let sidecar = base.sidecar.clone()?;
        let first = sidecar.moment();
        let mut span = Self { base: base.clone(), sidecar, first, last: first, segments: Vec::new(), beyond_gap: None };
        let own: Vec<&Segment> = segments.iter().filter(|segment| segment.extent.follows(&span.sidecar)).collect();
        for segment in own {
            let (extent, earlier) = (segment.extent, span.segments.last().map(|earlier| earlier.extent.last_frame));
            if earlier.is_some_and(|earlier| extent.last_frame <= earlier) {
                continue;
            }
            if !earlier.map_or(extent.after <= first.revision, |earlier| extent.first_frame <= earlier + 1) {
                span.beyond_gap = Some(segment.clone());
                break;
            }
            span.last = Moment { revision: extent.revision, time: extent.time.max(first.time) };
            span.segments.push(segment.clone());
        }
        Some(span)
    }

    pub fn has(&self, at: At) -> bool {
        match at {
            At::Revision(revision) => (self.first.revision..=self.last.revision).contains(&revision),
            At::Time(time) => (self.first.time..=self.last.time).contains(&time),
        }
    }

    /// Whether its log leads up to a later base.
    pub fn leads_to(&self, later: &Sidecar) -> bool {
        let is_same_recording = self.sidecar.timeline.is_some() && self.sidecar.timeline == later.timeline;
        is_same_recording && !self.segments.is_empty() && self.has(At::Revision(later.revision))
    }

    /// The files that lead to `at`, and one more, which may have the TTLs of the last changes' leases.
    pub(crate) fn segments_until(&self, at: At) -> &[Segment] {
        let is_before = |Segment { extent, .. }: &&Segment| match at {
            At::Revision(revision) => extent.revision < revision,
            At::Time(time) => extent.time < time,
        };
        &self.segments[..self.segments.len().min(self.segments.iter().take_while(is_before).count() + 2)]
    }

    /// Whether the two are recordings of one history, as two hosts make.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let overlap_in_time = self.first.time <= other.last.time && other.first.time <= self.last.time;
        // After a restore by hand a cluster keeps its ID, and uses the same revisions again for other changes.
        let (earlier, later) = if self.first.time <= other.first.time { (self, other) } else { (other, self) };
        let has_not_gone_back = earlier.last.revision <= later.first.revision;
        !self.sidecar.is_of_another_cluster(&other.sidecar) && (overlap_in_time || has_not_gone_back)
    }

    /// The base, described as if it had been saved at the span's end. Spans can then be ranked as snapshots are.
    pub(crate) fn as_snapshot(&self) -> Entry {
        if self.segments.is_empty() {
            return self.base.clone();
        }
        let (seconds, Moment { revision, .. }) = (self.last.time / 1000, self.last);
        let empty = self.sidecar.empty && revision == self.first.revision;
        let sidecar = Sidecar { revision, empty, ..self.sidecar.clone() }.taken_at(seconds);
        Entry { sidecar: Some(sidecar), modified: seconds, ..self.base.clone() }
    }
}
