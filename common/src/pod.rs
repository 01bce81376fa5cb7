//! The parts of a static Pod's manifest that say how a control-plane program is set up.

use std::path::{Path, PathBuf};

use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
pub struct Pod {
    spec: Spec,
}

#[derive(Clone, Default, Deserialize)]
struct Spec {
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
struct Variable {
    name: String,
    value: Option<String>,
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

impl Container {
    /// Whether the setting is given at all, as a switch is.
    pub fn has(&self, flag: &str) -> bool {
        let is_given = self.command.iter().chain(&self.args).flatten().any(|word| after_flag(word, flag).is_some());
        is_given || self.setting(flag).is_some()
    }

    /// As etcd reads it: from the command line, and otherwise from the environment.
    pub fn setting(&self, flag: &str) -> Option<String> {
        let words: Vec<&str> = self.command.iter().chain(&self.args).flatten().map(String::as_str).collect();
        let variable = variable_for(flag);
        let from_environment = || self.env.iter().flatten().rfind(|set| set.name == variable)?.value.clone();
        flag_value(&words, flag).map(str::to_owned).or_else(from_environment)
    }
}

/// As Go reads it: one dash or two, `=` or a space, and the last one wins.
pub fn flag_value<'a>(words: &[&'a str], flag: &str) -> Option<&'a str> {
    words.iter().enumerate().rev().find_map(|(at, word)| match after_flag(word, flag)? {
        "" => words.get(at + 1).map(|next| next.trim()),
        rest => rest.strip_prefix('='),
    })
}

/// If the word is this flag, the rest of it: nothing, or `=` and the value.
pub fn after_flag<'a>(word: &'a str, flag: &str) -> Option<&'a str> {
    let rest = word.trim().strip_prefix('-')?.trim_start_matches('-').strip_prefix(flag)?;
    (rest.is_empty() || rest.starts_with('=')).then_some(rest)
}

/// The environment variable that etcd reads for a flag.
pub fn variable_for(flag: &str) -> String {
    format!("ETCD_{}", flag.to_ascii_uppercase().replace('-', "_"))
}
