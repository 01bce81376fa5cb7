//! The few fields that muster reads of a stored object. Each struct decodes from both protobuf and JSON.
//!
//! None of them has a place for a Secret's data or for annotations, so those cannot reach any output.

use std::{collections::BTreeMap, time::UNIX_EPOCH};

use muster_backup::object;
use prost::Message;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const ENCRYPTED: &[u8] = b"k8s:enc:";

/// `None` for a value that the API has encrypted, or that is in any other format.
pub fn decode<T: Message + Default + DeserializeOwned>(value: &[u8]) -> Option<T> {
    object::decode(value).or_else(|| json(value))
}

pub fn json<T: DeserializeOwned>(value: &[u8]) -> Option<T> {
    serde_json::from_slice(value).ok()
}

pub fn metadata(value: &[u8]) -> Option<Metadata> {
    decode::<Object>(value)?.metadata
}

/// Whether an APIService has the label with which kube-apiserver marks its own. Only this type's labels are wanted, so
/// no struct decodes them.
pub fn is_automanaged(value: &[u8]) -> bool {
    const LABEL: &[u8] = b"kube-aggregator.kubernetes.io/automanaged";
    value.windows(LABEL.len()).any(|bytes| bytes == LABEL)
}

/// The provider and the key that the API encrypted a value with, such as `aescbc:v1:key1`. Empty if it did not.
pub fn encryption(value: &[u8]) -> String {
    let parts = value.strip_prefix(ENCRYPTED).into_iter().flat_map(|rest| rest.split(|&byte| byte == b':').take(3));
    Vec::from_iter(parts.map(|part| String::from_utf8_lossy(&part[..part.len().min(253)]))).join(":")
}

#[derive(Message, Deserialize)]
struct Object {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[prost(string, tag = "5")]
    pub uid: String,
    #[prost(message, optional, tag = "9")]
    pub deletion_timestamp: Option<Time>,
    #[prost(message, repeated, tag = "13")]
    pub owner_references: Vec<Owner>,
    #[prost(string, repeated, tag = "14")]
    pub finalizers: Vec<String>,
    #[prost(message, repeated, tag = "17")]
    pub managed_fields: Vec<Manager>,
}

#[derive(Clone, PartialEq, Eq, Message, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub uid: String,
    #[prost(bool, tag = "6")]
    pub controller: bool,
}

#[derive(Clone, PartialEq, Eq, Message, Deserialize)]
#[serde(default)]
pub struct Manager {
    #[prost(string, tag = "1")]
    pub manager: String,
    #[prost(message, optional, tag = "4")]
    pub time: Option<Time>,
    #[prost(string, tag = "8")]
    pub subresource: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message, Deserialize)]
#[serde(from = "String")]
pub struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

impl From<String> for Time {
    fn from(text: String) -> Self {
        let since_epoch = humantime::parse_rfc3339(&text).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self { seconds: since_epoch.unwrap_or_default().as_secs().cast_signed() }
    }
}

impl Metadata {
    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn has_controller(&self) -> bool {
        self.owner_references.iter().any(|owner| owner.controller)
    }
}

/// Of several field managers, those with the latest time. The API keeps whole seconds, so there can be more than one.
pub fn latest_managers<'a>(managers: impl Iterator<Item = &'a Manager> + Clone) -> String {
    let latest = managers.clone().map(|entry| entry.time).max();
    let mut names = Vec::from_iter(managers.filter(|entry| Some(entry.time) == latest).map(|entry| &*entry.manager));
    names.dedup();
    names.join(" or ")
}

#[derive(Message, Deserialize)]
pub struct Service {
    #[prost(message, optional, tag = "2")]
    pub spec: Option<ServiceSpec>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[prost(message, repeated, tag = "1")]
    pub ports: Vec<Port>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub selector: BTreeMap<String, String>,
    #[prost(string, tag = "3")]
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
    #[prost(int32, tag = "12")]
    pub health_check_node_port: i32,
    #[prost(string, repeated, tag = "18")]
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<String>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    #[prost(int32, tag = "5")]
    pub node_port: i32,
}

#[derive(Message, Deserialize)]
pub struct Claim {
    #[prost(message, optional, tag = "2")]
    pub spec: Option<ClaimSpec>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    #[prost(string, tag = "3")]
    pub volume_name: String,
}

#[derive(Message, Deserialize)]
pub struct Volume {
    #[prost(message, optional, tag = "2")]
    pub spec: Option<VolumeSpec>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    #[prost(message, optional, tag = "4")]
    pub claim_ref: Option<Reference>,
    #[prost(string, tag = "5")]
    pub persistent_volume_reclaim_policy: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Reference {
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub uid: String,
}

#[derive(Message, Deserialize)]
pub struct Job {
    #[prost(message, optional, tag = "3")]
    pub status: Option<JobStatus>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct JobStatus {
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<Condition>,
}

#[derive(Message, Deserialize)]
pub struct Namespace {
    #[prost(message, optional, tag = "3")]
    pub status: Option<NamespaceStatus>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct NamespaceStatus {
    #[prost(message, repeated, tag = "2")]
    pub conditions: Vec<Condition>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[prost(string, tag = "1")]
    pub r#type: String,
    #[prost(string, tag = "2")]
    pub status: String,
    #[prost(string, tag = "6")]
    pub message: String,
}

/// The API stores CustomResourceDefinitions and their resources only as JSON.
#[derive(Deserialize)]
pub struct Definition {
    pub spec: DefinitionSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DefinitionSpec {
    pub names: Names,
    pub scope: String,
    pub versions: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Names {
    pub singular: String,
    pub kind: String,
    pub short_names: Vec<String>,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}
