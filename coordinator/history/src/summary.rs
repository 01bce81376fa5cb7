//! All that an undelete needs to know of one object, in a backup or in etcd.

use std::collections::BTreeSet;

use muster_backup::{latest, object::TypeMeta};
use serde::{Deserialize, Serialize};

use crate::{
    key::Key,
    stored::{self, Claim, Condition, Definition, Job, Metadata, Namespace, Owner, Service, Volume},
    types,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Empty if the value cannot be read.
    pub uid: String,
    /// A hash of the stored bytes. It is all that shows two encrypted values to be the same.
    pub(crate) digest: u64,
    /// The provider and the key that the API encrypted it with, or nothing.
    pub encryption: String,
    pub(crate) owners: Vec<Owner>,
    /// Present once its deletion has begun: what that deletion waits for.
    pub(crate) waits_for: Option<Vec<String>>,
    pub(crate) detail: Detail,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Detail {
    #[default]
    None,
    /// Each address is in words, such as `the IP 10.96.0.7`.
    Service {
        addresses: BTreeSet<String>,
        has_selector: bool,
    },
    /// The key of its volume.
    BoundClaim {
        volume: String,
    },
    /// The key and the UID of its claim.
    Volume {
        claim: Option<(String, String)>,
        is_retained: bool,
    },
    Job {
        has_succeeded: bool,
        has_failed: bool,
    },
    Definition {
        versions: Vec<String>,
        is_namespaced: bool,
    },
    CustomResource {
        version: String,
    },
}

impl Summary {
    pub fn of(key: Key, value: &[u8]) -> Self {
        let Metadata { uid, deletion_timestamp, owner_references: owners, finalizers, .. } =
            stored::metadata(value).unwrap_or_default();
        let waits_for = deletion_timestamp.map(|_| {
            let status = stored::decode::<Namespace>(value).filter(|_| key.folder == types::NAMESPACES);
            let conditions = status.into_iter().flat_map(|it| it.status).flat_map(|status| status.conditions);
            let finalizers = finalizers.iter().map(|finalizer| format!("it has the finalizer {finalizer}"));
            finalizers.chain(conditions.filter(is_true).map(|condition| condition.message)).collect()
        });
        let (digest, encryption) = (latest::hash(&[value]) as u64, stored::encryption(value));
        Self { uid, digest, encryption, owners, waits_for, detail: Detail::of(key, value).unwrap_or_default() }
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.waits_for.is_some()
    }

    pub(crate) fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }
}

impl Detail {
    fn of(key: Key, value: &[u8]) -> Option<Self> {
        match key.folder {
            types::SERVICES => {
                let spec = stored::decode::<Service>(value)?.spec?;
                let ips =
                    spec.cluster_ips.iter().chain([&spec.cluster_ip]).filter(|ip| !["", "None"].contains(&&***ip));
                let ports = spec.ports.iter().map(|port| port.node_port).chain([spec.health_check_node_port]);
                let ports = ports.filter(|&port| port != 0).map(|port| format!("the node port {port}"));
                let addresses = ips.map(|ip| format!("the IP {ip}")).chain(ports).collect();
                Some(Self::Service { addresses, has_selector: !spec.selector.is_empty() })
            }
            types::CLAIMS => {
                let name = &stored::decode::<Claim>(value)?.spec?.volume_name;
                let volume = Key { folder: types::VOLUMES, namespace: "", name }.in_etcd();
                (!name.is_empty()).then_some(Self::BoundClaim { volume })
            }
            types::VOLUMES => {
                let spec = stored::decode::<Volume>(value)?.spec?;
                let claim = spec.claim_ref.map(|it| {
                    (Key { folder: types::CLAIMS, namespace: &it.namespace, name: &it.name }.in_etcd(), it.uid)
                });
                Some(Self::Volume { claim, is_retained: spec.persistent_volume_reclaim_policy == "Retain" })
            }
            types::JOBS => {
                let conditions = stored::decode::<Job>(value)?.status.unwrap_or_default().conditions;
                let has =
                    |name: &str| conditions.iter().any(|condition| is_true(condition) && condition.r#type == name);
                Some(Self::Job { has_succeeded: has("Complete"), has_failed: has("Failed") })
            }
            types::DEFINITIONS => {
                let spec = stored::json::<Definition>(value)?.spec;
                let versions = spec.versions.into_iter().map(|version| version.name).collect();
                Some(Self::Definition { versions, is_namespaced: spec.scope != "Cluster" })
            }
            folder if types::is_custom(folder) => {
                let version = stored::json::<TypeMeta>(value)?.api_version.rsplit('/').next()?.to_owned();
                Some(Self::CustomResource { version })
            }
            _ => None,
        }
    }
}

fn is_true(condition: &Condition) -> bool {
    condition.status == "True"
}
