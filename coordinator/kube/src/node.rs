//! Nodes as the API has them, to and from the planner's values.

use std::collections::BTreeMap;

use k8s_openapi::{
    ClusterResourceScope,
    api::core::v1::NodeAddress,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use muster_common::{address::parse_ip, clock, launch::after_flag, limits, names::Program, text::tidy};
use muster_plan::{CONTROL_PLANE_LABEL as CONTROL_PLANE, ETCD_LABEL as ETCD, MASTER_LABEL as MASTER, Marks, Node};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

pub const FINALIZER: &str = "etcd-muster.dev/member";
const KEEP: &str = "etcd-muster.dev/keep-member";

/// The little of a Node that muster reads. Images, conditions and managed fields are never allocated.
#[derive(Clone, Debug, Deserialize)]
pub struct Slim {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Spec {
    unschedulable: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Status {
    addresses: Option<Vec<NodeAddress>>,
}

fn slim_metadata<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Kept {
        name: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        deletion_timestamp: Option<Time>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
        finalizers: Option<Vec<String>>,
    }
    let Kept { name, uid, resource_version, deletion_timestamp, labels, annotations, finalizers } =
        Kept::deserialize(from)?;
    Ok(ObjectMeta {
        name,
        uid,
        resource_version,
        deletion_timestamp,
        labels,
        annotations,
        finalizers,
        ..ObjectMeta::default()
    })
}

impl k8s_openapi::Resource for Slim {
    const API_VERSION: &str = "v1";
    const GROUP: &str = "";
    const KIND: &str = "Node";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "nodes";
    type Scope = ClusterResourceScope;
}

impl k8s_openapi::Metadata for Slim {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// The annotations whose names depend on `--program`.
#[derive(Clone, Debug)]
pub struct Keys {
    name: String,
    address: String,
    remove: String,
    removed: String,
    args: String,
}

impl Keys {
    pub fn new(program: &Program) -> Self {
        let key = |name: &str| format!("etcd.{program}.cattle.io/{name}");
        Self {
            name: key("node-name"),
            address: key("node-address"),
            remove: key("remove"),
            removed: key("removed-node-name"),
            args: format!("{program}.io/node-args"),
        }
    }

    /// Converts a Node for the planner. Its times are set to now, as if it had not been seen before.
    pub fn read(&self, slim: Slim) -> Option<Node> {
        let metadata = slim.metadata;
        let (mut labels, mut notes) = (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let addresses = slim.status.addresses.into_iter().flatten().filter(|entry| entry.type_.ends_with("IP"));
        let now = clock::time();
        Some(Node {
            name: metadata.name?.parse().ok()?,
            uid: metadata.uid?.parse().ok()?,
            version: metadata.resource_version?,
            addresses: addresses.filter_map(|entry| parse_ip(&entry.address).ok()).take(limits::ADDRESSES).collect(),
            marks: Marks {
                etcd: labels.remove(ETCD),
                control_plane: labels.remove(CONTROL_PLANE),
                master: labels.remove(MASTER),
                name: notes.remove(&self.name),
                address: notes.remove(&self.address),
                remove: notes.remove(&self.remove),
                removed: notes.remove(&self.removed),
                finalizer: metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER),
            },
            marked_at: now,
            deleted_at: metadata.deletion_timestamp.map(|_| now),
            keep: notes.get(KEEP).into_iter().chain(labels.get(KEEP)).any(|value| !is_plain_no(value)),
            cordoned: slim.spec.unschedulable == Some(true),
            managed_by_distribution: notes.contains_key(&self.args),
            apiserver_disabled: notes.get(&self.args).is_some_and(|args| has_switch(args, "disable-apiserver")),
            etcd_disabled: notes.get(&self.args).is_some_and(|args| has_switch(args, "disable-etcd")),
        })
    }

    /// A strategic merge patch of only what differs, which fails unless the UID and version still hold.
    pub fn patch(&self, uid: &str, version: &str, from: &Marks, to: &Marks) -> Value {
        let changed = |fields: &[(&str, &Option<String>, &Option<String>)]| -> Map<String, Value> {
            fields.iter().filter(|(_, from, to)| from != to).map(|&(key, _, to)| (key.to_owned(), json!(to))).collect()
        };
        let mut metadata = json!({
            "uid": uid,
            "resourceVersion": version,
            "labels": changed(&[
                (ETCD, &from.etcd, &to.etcd),
                (CONTROL_PLANE, &from.control_plane, &to.control_plane),
                (MASTER, &from.master, &to.master),
            ]),
            "annotations": changed(&[
                (&self.name, &from.name, &to.name),
                (&self.address, &from.address, &to.address),
                (&self.remove, &from.remove, &to.remove),
                (&self.removed, &from.removed, &to.removed),
            ]),
        });
        if from.finalizer != to.finalizer {
            metadata[if to.finalizer { "finalizers" } else { DROP_FINALIZERS }] = json!([FINALIZER]);
        }
        json!({ "metadata": metadata })
    }
}

pub const DROP_FINALIZERS: &str = "$deleteFromPrimitiveList/finalizers";

/// Only a clear "no" turns `keep-member` off. Keeping is the safe guess, since a kept member can still be removed.
fn is_plain_no(value: &str) -> bool {
    ["false", "no", "off", "0"].iter().any(|no| tidy(value).eq_ignore_ascii_case(no))
}

/// k3s stores its arguments as a JSON list, and splits `--flag=value` in two.
fn has_switch(args: &str, switch: &str) -> bool {
    let args: Vec<String> = serde_json::from_str(args).unwrap_or_default();
    let words: Vec<&str> = args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
    let is_off = |value: &&str| ["false", "f", "0"].iter().any(|off| value.eq_ignore_ascii_case(off));
    let last = words.iter().rposition(|word| after_flag(word, switch).is_some());
    last.is_some_and(|at| !words.get(at + 1).is_some_and(is_off))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn node_args_are_read_as_k3s_writes_them() {
        for (args, disabled) in [
            (r#"["server","--disable-apiserver"]"#, true),
            (r#"["server","--disable-apiserver","--disable-scheduler"]"#, true),
            (r#"["server","--disable-apiserver","true"]"#, true),
            (r#"["server","--disable-apiserver=true"]"#, true),
            (r#"["server","--disable-apiserver","false"]"#, false),
            (r#"["--disable-apiserver","true","--disable-apiserver=false"]"#, false),
            (r#"["agent","--disable-apiserver-lb"]"#, false),
            ("--disable-apiserver", false),
        ] {
            assert_eq!(has_switch(args, "disable-apiserver"), disabled, "{args}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_a_kubelet_writes_the_node_is_read_and_bounded(note: String, addresses in prop::collection::vec(".*|10\\.0\\.[0-9]\\.[0-9]{2}", 0..300)) {
            let addresses: Vec<_> = addresses.iter().map(|address| json!({"type": "InternalIP", "address": address})).collect();
            let slim = json!({
                "metadata": {"name": "a", "uid": "u", "resourceVersion": "1", "annotations": {"k3s.io/node-args": note, KEEP: note}},
                "status": {"addresses": addresses},
            });
            let node = Keys::new(&"k3s".parse().unwrap()).read(serde_json::from_value(slim).unwrap()).unwrap();
            prop_assert!(node.addresses.len() <= limits::ADDRESSES);
            prop_assert_eq!(node.marks, Marks::default());
        }
    }
}
