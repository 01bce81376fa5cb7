//! Kubernetes objects, as kube-apiserver stores them in etcd.

use std::collections::BTreeMap;

use muster_common::text::excerpt;
use prost::Message;
use serde::Deserialize;

/// This Namespace is made with the cluster and cannot be deleted, so its UID is what tells one cluster from another.
/// etcd's own cluster ID cannot: two clusters that were built at the same addresses have the same one.
pub const KUBE_SYSTEM: &str = "/registry/namespaces/kube-system";

const PROTOBUF_PREFIX: &[u8] = b"k8s\0";

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "vec", tag = "2")]
    object: Vec<u8>,
}

#[derive(Message)]
struct Label {
    #[prost(message, optional, tag = "1")]
    type_meta: Option<TypeMeta>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TypeMeta {
    #[prost(string, tag = "1")]
    pub api_version: String,
    #[prost(string, tag = "2")]
    pub kind: String,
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
struct ConfigMap {
    #[prost(btree_map = "string, string", tag = "2")]
    data: BTreeMap<String, String>,
}

/// The fields that `T` names, of a stored object. `None` unless the value is an unencrypted object in protobuf.
pub fn decode<T: Message + Default>(value: &[u8]) -> Option<T> {
    T::decode(Envelope::decode(value.strip_prefix(PROTOBUF_PREFIX)?).ok()?.object.as_slice()).ok()
}

/// The type of an object in protobuf.
pub fn type_meta(value: &[u8]) -> Option<TypeMeta> {
    Label::decode(value.strip_prefix(PROTOBUF_PREFIX)?).ok()?.type_meta
}

/// One entry of a stored ConfigMap. `None` if the API has encrypted it.
pub fn config_map_entry(value: &[u8], name: &str) -> Option<String> {
    decode::<ConfigMap>(value)?.data.remove(name)
}

/// The UID of a stored object. `None` unless the value is an unencrypted object of a built-in type.
pub fn uid(value: &[u8]) -> Option<String> {
    let metadata = decode::<Object>(value)?.metadata?;
    (!metadata.uid.is_empty()).then(|| excerpt(&metadata.uid, 64))
}
