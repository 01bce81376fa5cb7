//! What each concern wants done to etcd. A concern only reads: it says what it wants, and the gate decides.

use strum::IntoEnumIterator;

use crate::{change::Kind, records::Records, view::View};

mod proposal;
pub(crate) mod removal;

pub(crate) use proposal::{Proposal, Stage, Urgency, Wish};

/// `records` are the draft's, with the bindings as they are about to be.
pub(crate) fn all(view: &View, records: &Records) -> Vec<Proposal> {
    let proposals = Kind::iter().flat_map(|kind| match kind {
        Kind::Removal => removal::propose(view, records),
    });
    proposals.collect()
}
