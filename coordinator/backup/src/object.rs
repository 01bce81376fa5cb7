//! Kubernetes objects, as kube-apiserver stores them in etcd.

use std::collections::BTreeMap;

use muster_common::text::excerpt;
use prost::Message;

/// This Namespace is made with the cluster and cannot be deleted, so its UID is what tells one cluster from another.
/// etcd's own cluster ID cannot: two clusters that were built at the same addresses have the same one.
pub const KUBE_SYSTEM: &str = "/registry/namespaces/kube-system";

const PROTOBUF_PREFIX: &[u8] = b"k8s\0";

#[derive(Message)]
struct Envelope {
    #[prost(message, optional, tag = "2")]
    object: Option<Object>,
}

/// Every built-in type has its metadata in this field.
#[derive(Message)]
struct Object {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "5")]
    uid: String,
}

#[derive(Message)]
struct ConfigMapEnvelope {
    #[prost(message, optional, tag = "2")]
    object: Option<ConfigMap>,
}

#[derive(Message)]
struct ConfigMap {
    #[prost(btree_map = "string, string", tag = "2")]
    data: BTreeMap<String, String>,
}

/// One entry of a stored ConfigMap. `None` if the API has encrypted it.
pub fn config_map_entry(value: &[u8], name: &str) -> Option<String> {
    ConfigMapEnvelope::decode(value.strip_prefix(PROTOBUF_PREFIX)?).ok()?.object?.data.remove(name)
}

/// The UID of a stored object. `None` unless the value is an unencrypted object of a built-in type.
pub fn uid(value: &[u8]) -> Option<String> {
    let metadata = Envelope::decode(value.strip_prefix(PROTOBUF_PREFIX)?).ok()?.object?.metadata?;
    (!metadata.uid.is_empty()).then(|| excerpt(&metadata.uid, 64))
}
