//! What a plan has to know of etcd as it is now.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::found::Found;
use crate::{
    key::Key,
    summary::{Detail, Summary},
};

/// What to read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    pub keys: BTreeSet<String>,
    /// Whether to read every Service too, for the addresses that are taken.
    pub all_services: bool,
    /// For each folder, the encryptions to look for among its values. See [`Summary::encryption`].
    pub encryptions: BTreeMap<String, BTreeSet<String>>,
}

/// What was read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Live {
    pub objects: BTreeMap<String, Present>,
    /// For each folder, the encryptions that were seen before all that were looked for had been.
    pub encryptions: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Present {
    /// The revision at which its key was created.
    pub created: i64,
    pub summary: Summary,
}

impl Needs {
    pub fn of(found: &Found) -> Self {
        let mut needs = Self { keys: found.other_owners.values().cloned().collect(), ..Self::default() };
        for (key, object) in &found.objects {
            needs.keys.extend(Key::of(key).containers().chain([key.clone()]));
            let encryptions = needs.encryptions.entry(Key::of(key).folder.to_owned()).or_default();
            encryptions.insert(object.summary.encryption.clone());
            match &object.summary.detail {
                Detail::Service { addresses, .. } => needs.all_services |= !addresses.is_empty(),
                Detail::BoundClaim { volume: other } | Detail::Volume { claim: Some((other, _)), .. } => {
                    needs.keys.insert(other.clone());
                }
                _ => {}
            }
        }
        needs
    }
}

impl Live {
    pub(super) fn summary(&self, key: &str) -> Option<&Summary> {
        self.objects.get(key).map(|present| &present.summary)
    }
}
