//! What muster's Lease says about its holder.

use std::{fmt::Display, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use muster_common::{address::Endpoint, text};
use muster_plan::{EnforcePeriod, Mode, store::Revision};

pub const NAME: &str = "muster";
pub const DURATION: Duration = Duration::from_secs(6);
const URL: &str = "etcd-muster.dev/address";
const VERSION: &str = "etcd-muster.dev/version";
const MODE: &str = "etcd-muster.dev/mode";
/// Names the current enforce period: the previous mode (or `new`), and the time when the period began.
const ENFORCING_SINCE: &str = "etcd-muster.dev/enforcing-since";
const HAD_THREE_VOTERS: &str = "etcd-muster.dev/had-three-voters";

/// Where kube-apiserver keeps the Lease, under its usual `--etcd-prefix`.
pub fn key(namespace: &str) -> String {
    format!("/registry/leases/{namespace}/{NAME}")
}

/// On etcd, an object's resource version is the revision of its key.
pub fn revision(lease: &Lease) -> Option<Revision> {
    lease.resource_version()?.parse().ok()
}

pub fn enforce_period(lease: &Lease) -> EnforcePeriod {
    let name = text::excerpt(lease.annotations().get(ENFORCING_SINCE).map_or("", String::as_str), 80);
    EnforcePeriod { follows: name.split(' ').next().and_then(|mode| mode.parse().ok()), name }
}

/// Call before writing the Lease in enforce mode. Only the Lease shows that observe mode has run in between.
pub fn begin_enforce_period_if_due(lease: &mut Lease, now: impl Display) {
    let follows = match lease.annotations().get(MODE).and_then(|mode| mode.parse::<Mode>().ok()) {
        Some(Mode::Enforce) => return,
        Some(other) => other.to_string(),
        None => "new".to_owned(),
    };
    lease.annotations_mut().insert(ENFORCING_SINCE.to_owned(), format!("{follows} {now}"));
}

pub fn had_three_voters(lease: &Lease) -> bool {
    lease.annotations().get(HAD_THREE_VOTERS).is_some_and(|value| value == "true")
}

/// Stores this fact in the Lease, for the next leader. Observe mode stores no records, and the loss of a node often
/// changes the leader, so the fact would otherwise be forgotten just when it is needed.
pub fn note_had_three_voters(lease: &mut Lease, had_three: bool) {
    lease.annotations_mut().insert(HAD_THREE_VOTERS.to_owned(), had_three.to_string());
}

/// A coordinator, as it describes itself in the Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    pub identity: String,
    pub url: Option<Endpoint>,
    pub version: String,
    pub mode: Option<Mode>,
}

impl Replica {
    pub fn holding(lease: &Lease) -> Option<Self> {
        let identity = lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())?;
        let note = |key: &str| lease.annotations().get(key).map_or("", String::as_str);
        Some(Self {
            identity: text::excerpt(identity, 253),
            url: Endpoint::parse_https(note(URL)).ok(),
            version: text::excerpt(note(VERSION), 40),
            mode: note(MODE).parse().ok(),
        })
    }

    pub fn annotations(&self) -> [(String, String); 3] {
        let (url, mode) = (self.url.as_ref().map(ToString::to_string), self.mode.map(|mode| mode.to_string()));
        [(URL, url), (VERSION, Some(self.version.clone())), (MODE, mode)]
            .map(|(key, value)| (key.to_owned(), value.unwrap_or_default()))
    }

    /// Compares the URL too, so that two replicas that were given one identity by mistake still differ.
    pub fn is(&self, other: &Self) -> bool {
        self.identity == other.identity && self.url == other.url
    }
}
