//! The stored form of a change that is not a person's removal: its kind, and the fields that a removal has too.

use muster_common::address::Endpoint;
use serde::{Deserialize, Serialize};

use crate::change;

#[derive(Serialize, Deserialize)]
pub(super) struct Other<T> {
    kind: Kind,
    details: T,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    LearnerRemoval,
    Promotion,
    AddressUpdate(Endpoint),
    Defragmentation,
    LearnerAddition(Endpoint),
}

impl<T> Other<T> {
    /// Nothing for a person's removal.
    pub fn new(kind: &change::Kind, details: T) -> Option<Self> {
        let kind = match kind {
            change::Kind::Removal => return None,
            change::Kind::LearnerRemoval => Kind::LearnerRemoval,
            change::Kind::Promotion => Kind::Promotion,
            change::Kind::Defragmentation => Kind::Defragmentation,
            change::Kind::AddressUpdate { peer_url } => Kind::AddressUpdate(peer_url.clone()),
            change::Kind::LearnerAddition { peer_url } => Kind::LearnerAddition(peer_url.clone()),
        };
        Some(Self { kind, details })
    }

    pub fn into_parts(self) -> (change::Kind, T) {
        let kind = match self.kind {
            Kind::LearnerRemoval => change::Kind::LearnerRemoval,
            Kind::Promotion => change::Kind::Promotion,
            Kind::Defragmentation => change::Kind::Defragmentation,
            Kind::AddressUpdate(peer_url) => change::Kind::AddressUpdate { peer_url },
            Kind::LearnerAddition(peer_url) => change::Kind::LearnerAddition { peer_url },
        };
        (kind, self.details)
    }
}
