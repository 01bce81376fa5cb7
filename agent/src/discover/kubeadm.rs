//! kubeadm's static Pods.

use std::path::Path;

use muster_common::report::Role;
use serde::Deserialize;

use super::{
    disk::{Disk, Problem},
    facts::Facts,
    kubespray::variable_for,
};

pub const ETCD: &str = "etc/kubernetes/manifests/etcd.yaml";
const API_SERVER: &str = "etc/kubernetes/manifests/kube-apiserver.yaml";

#[derive(Deserialize)]
struct Pod {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    name: Option<String>,
    command: Option<Vec<String>>,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: Option<String>,
}

pub fn read(disk: &mut Disk, root: &Path) -> Result<Facts, Problem> {
    let path = root.join(ETCD);
    let containers = disk.yaml::<Pod>(&path)?.map(|pod| pod.spec.containers).unwrap_or_default();
    let etcd = containers.iter().find(|container| container.name.as_deref() == Some("etcd")).or(containers.first());
    let facts = Facts::from_etcd(&path, |flag| etcd?.setting(flag))?;
    // Without this manifest the node may be etcd-only or mid-upgrade, so the role stays unknown.
    Ok(Facts { role: disk.text(&root.join(API_SERVER))?.map(|_| Role::ControlPlane), ..facts })
}

impl Container {
    /// As etcd reads it: one dash or two, `=` or a space, the last one wins, and the environment otherwise.
    fn setting(&self, flag: &str) -> Option<String> {
        let words: Vec<&str> = self.command.iter().chain(&self.args).flatten().map(|word| word.trim()).collect();
        let given = words.iter().enumerate().rev().find_map(|(at, word)| {
            match word.strip_prefix('-')?.trim_start_matches('-').strip_prefix(flag)? {
                "" => words.get(at + 1).copied(),
                rest => rest.strip_prefix('='),
            }
        });
        let variable = variable_for(flag);
        given.map(str::to_owned).or_else(|| self.env.iter().flatten().rfind(|set| set.name == variable)?.value.clone())
    }
}
