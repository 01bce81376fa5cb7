//! The parts of a static Pod's manifest that say how a control-plane program is set up.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use crate::launch::{self, Launch};

#[derive(Clone, Default, Deserialize)]
pub struct Pod {
    metadata: Option<Metadata>,
    spec: Spec,
}

/// What the kubelet knows of its node, and the manifest can refer to.
#[derive(Clone, Debug, Default)]
pub struct NodeFacts {
    pub node_name: Option<String>,
    pub host_name: Option<String>,
    pub host_ip: Option<String>,
}

#[derive(Clone, Deserialize)]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    host_network: Option<bool>,
    containers: Vec<Container>,
    volumes: Option<Vec<Volume>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    name: Option<String>,
    pub image: Option<String>,
    pub command: Option<Vec<String>>,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    volume_mounts: Option<Vec<Mount>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Variable {
    name: String,
    value: Option<String>,
    value_from: Option<Reference>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    field_ref: Option<Field>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Field {
    field_path: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    name: String,
    mount_path: PathBuf,
    sub_path: Option<PathBuf>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    host_path: Option<HostPath>,
}

#[derive(Clone, Deserialize)]
struct HostPath {
    path: PathBuf,
}

impl Pod {
    /// The container of that name, or else the first, and its place in the list.
    pub fn container(&self, name: &str) -> Option<(usize, &Container)> {
        let all = || self.spec.containers.iter().enumerate();
        all().find(|(_, container)| container.name.as_deref() == Some(name)).or(all().next())
    }

    /// The container's command and variables, as the kubelet would give them. What cannot be known stays `$(NAME)`.
    pub fn launch(&self, container: &Container, node: &NodeFacts) -> Launch {
        let mut variables: BTreeMap<String, String> = BTreeMap::new();
        for Variable { name, value, value_from } in container.env.iter().flatten() {
            let value = match value_from {
                Some(from) => from.field_ref.as_ref().and_then(|field| self.field(&field.field_path, node)),
                None => Some(launch::expand(value.as_deref().unwrap_or_default(), &variables)),
            };
            variables.insert(name.clone(), value.unwrap_or_else(|| format!("$({name})")));
        }
        let words = container.command.iter().chain(&container.args).flatten();
        let words = words.map(|word| launch::expand(word, &variables)).collect();
        // The container runtime sets HOSTNAME, so a shell can expand it but the kubelet's `$(NAME)` cannot.
        if let Some(name) = node.host_name.clone().filter(|_| self.is_on_host_network()) {
            variables.entry("HOSTNAME".to_owned()).or_insert(name);
        }
        Launch::new(words, variables)
    }

    fn field(&self, path: &str, node: &NodeFacts) -> Option<String> {
        match path {
            "spec.nodeName" => node.node_name.clone(),
            // The kubelet adds the node's name to a static Pod's.
            "metadata.name" => Some(format!("{}-{}", self.metadata.as_ref()?.name.as_ref()?, node.node_name.as_ref()?)),
            "metadata.namespace" => self.metadata.as_ref()?.namespace.clone(),
            "status.hostIP" => node.host_ip.clone(),
            "status.podIP" if self.is_on_host_network() => node.host_ip.clone(),
            _ => None,
        }
    }

    fn is_on_host_network(&self) -> bool {
        self.spec.host_network == Some(true)
    }

    /// Where a path in a container lies on the host, if it does.
    pub fn host_path(&self, container: &Container, inside: &Path) -> Option<PathBuf> {
        let mounts = container.volume_mounts.iter().flatten();
        let covering = mounts.filter_map(|mount| Some((mount, inside.strip_prefix(&mount.mount_path).ok()?)));
        let (mount, rest) = covering.min_by_key(|(_, rest)| rest.components().count())?;
        let volume = self.spec.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
        let parts =
            [volume.host_path.as_ref()?.path.as_path(), mount.sub_path.as_deref().unwrap_or(Path::new("")), rest];
        Some(parts.into_iter().flat_map(Path::components).collect())
    }
}
