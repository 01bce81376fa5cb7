//! The stored form of a change that is not a person's removal: its kind, and the fields that a removal has too.

use muster_common::address::Endpoint;
use serde::{Deserialize, Serialize};

use crate::model;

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
    /// `None` for a person's removal, which is stored without this wrapper.
    pub fn new(kind: &model::Kind, details: T) -> Option<Self> {
        let kind = match kind {
            model::Kind::Removal => return None,
            model::Kind::LearnerRemoval => Kind::LearnerRemoval,
            model::Kind::Promotion => Kind::Promotion,
            model::Kind::Defragmentation => Kind::Defragmentation,
            model::Kind::AddressUpdate { peer_url } => Kind::AddressUpdate(peer_url.clone()),
            model::Kind::LearnerAddition { peer_url } => Kind::LearnerAddition(peer_url.clone()),
        };
        Some(Self { kind, details })
    }

    pub fn into_parts(self) -> (model::Kind, T) {
        let kind = match self.kind {
            Kind::LearnerRemoval => model::Kind::LearnerRemoval,
            Kind::Promotion => model::Kind::Promotion,
            Kind::Defragmentation => model::Kind::Defragmentation,
            Kind::AddressUpdate(peer_url) => model::Kind::AddressUpdate { peer_url },
            Kind::LearnerAddition(peer_url) => model::Kind::LearnerAddition { peer_url },
        };
        (kind, self.details)
    }
}
