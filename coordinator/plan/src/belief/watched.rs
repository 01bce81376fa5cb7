//! What is kept of the pages, the certificates and the recorders' reports. `vitals` fills it and reads it.

use std::collections::BTreeMap;

use muster_common::{address::Endpoint, names::MemberId, time::Time};

use super::{disk::Disk, page::Page};
use crate::model::{Expiry, store::Revision};

#[derive(Clone, Debug, Default)]
pub(super) struct Watched {
    pub endpoints: BTreeMap<Endpoint, AtEndpoint>,
    /// Since when each pair of voters has had no link. Each pair is there both ways round.
    pub unlinked: BTreeMap<(MemberId, MemberId), Time>,
    pub free_disk: BTreeMap<MemberId, (u64, Time)>,
    /// By client URL or peer URL.
    pub certificates: BTreeMap<Endpoint, Expiry>,
    /// The last compaction and when it was first seen, and the one before it.
    pub compaction: Option<(Revision, Time)>,
    pub earlier_compaction: Option<Revision>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct AtEndpoint {
    /// A member cannot restart without this changing.
    pub connected_at: Time,
    pub asked_at: Option<Time>,
    /// The last page that came, and when it was asked for.
    pub page: Option<(Page, Time)>,
    pub disk: Disk,
}
