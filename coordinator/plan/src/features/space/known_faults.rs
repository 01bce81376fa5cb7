//! etcd's own faults that can lose or corrupt data, by version.

use std::ops::Range;

use crate::model::{Version, version_of};

#[derive(Debug, PartialEq, Eq)]
pub struct Flaw {
    pub what: &'static str,
    pub source: &'static str,
    /// The affected versions. Each range ends at the release that fixes the flaw.
    versions: &'static [Range<Version>],
    is_of_defragmenting: bool,
}

const FLAWS: [Flaw; 4] = [
    Flaw {
        what: "a crash under load can leave a member without some committed writes",
        source: "https://github.com/etcd-io/etcd/issues/13766",
        versions: &[(3, 5, 0)..(3, 5, 3)],
        is_of_defragmenting: false,
    },
    Flaw {
        what: "a cluster of one can lose an acknowledged write in a crash",
        source: "https://github.com/etcd-io/etcd/issues/14370",
        versions: &[(3, 0, 0)..(3, 4, 21), (3, 5, 0)..(3, 5, 5)],
        is_of_defragmenting: false,
    },
    Flaw {
        what: "a crash during a defragmentation can leave a member with other data than the rest",
        source: "https://github.com/etcd-io/etcd/pull/14685",
        versions: &[(3, 5, 0)..(3, 5, 6)],
        is_of_defragmenting: true,
    },
    Flaw {
        what: "a member that falls far behind during a defragmentation can be corrupted",
        source: "https://github.com/etcd-io/etcd/pull/20653",
        versions: &[(3, 0, 0)..(3, 4, 38), (3, 5, 0)..(3, 5, 23), (3, 6, 0)..(3, 6, 5)],
        is_of_defragmenting: true,
    },
];

/// Each flaw of a version, with the release that fixes it.
pub(crate) fn of(version: &str) -> impl Iterator<Item = (&'static Flaw, Version)> + use<> {
    let version = version_of(version);
    FLAWS.iter().filter_map(move |flaw| {
        let version = version?;
        Some((flaw, flaw.versions.iter().find(|affected| affected.contains(&version))?.end))
    })
}

/// A version that cannot be read is not known to be safe.
pub(crate) fn is_safe_to_defragment(version: &str) -> bool {
    version_of(version).is_some() && !of(version).any(|(flaw, _)| flaw.is_of_defragmenting)
}
