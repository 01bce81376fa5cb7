//! Static Pods, as kubeadm writes them and as people do.

use std::{collections::BTreeMap, path::Path};

use muster_common::{
    launch::Launch,
    pod::{Container, NodeFacts, Pod},
    report::Role,
};
use serde_json::Value;

use super::{
    disk::{Disk, Problem},
    facts::{Facts, PLACES, text},
};

pub const ETCD: &str = "etc/kubernetes/manifests/etcd.yaml";
const API_SERVER: &str = "etc/kubernetes/manifests/kube-apiserver.yaml";
/// The manifest extensions to try. The kubelet itself accepts any extension.
const ENDINGS: [&str; 4] = ["yaml", "yml", "json", "manifest"];
/// The name that etcd uses when it is given no `--name`.
const DEFAULT_NAME: &str = "default";

pub fn read(disk: &mut Disk, root: &Path, node: &NodeFacts) -> Result<Facts, Problem> {
    let mut facts = Facts::default();
    for path in ENDINGS.map(|ending| root.join(ETCD).with_extension(ending)) {
        if let Some(pod) = disk.yaml::<Pod>(&path)?
            && let Some((_, etcd)) = pod.container("etcd")
        {
            let launch = pod.launch(etcd, node);
            facts = match launch.setting("config-file") {
                Ok(None) => from_launch(&path, &launch)?,
                Ok(Some(file)) => from_config_file(disk, root, (&pod, etcd), Path::new(&file))?,
                Err(unknowable) => Facts::unseen(Problem::new(&path, unknowable)),
            };
            break;
        }
    }
    // Without this manifest the node may be etcd-only or mid-upgrade, so the role stays unknown.
    for path in ENDINGS.map(|ending| root.join(API_SERVER).with_extension(ending)) {
        facts.role = facts.role.or(disk.text(&path)?.map(|_| Role::ControlPlane));
    }
    Ok(facts)
}

fn from_launch(path: &Path, launch: &Launch) -> Result<Facts, Problem> {
    let default = |flag: &str| (flag == "name" && launch.starts_directly("etcd")).then(|| DEFAULT_NAME.to_owned());
    let facts = Facts::from_etcd(path, |flag| launch.setting(flag).ok()?.or_else(|| default(flag)))?;
    let unknowable = |flags: &[&str]| flags.iter().find_map(|flag| Some(launch.setting(flag).err()?.to_string()));
    let why = match (&facts.name, facts.address) {
        (None, _) => unknowable(&["name"]).or(Some("etcd is started by a script, and given no --name".to_owned())),
        (_, None) => unknowable(&PLACES),
        _ => None,
    };
    Ok(Facts { unseen: why.map(|why| Problem::new(path, why).to_string()), ..facts })
}

/// Reads etcd's `--config-file`. When etcd has one, it ignores every flag and environment variable.
fn from_config_file(
    disk: &mut Disk,
    root: &Path,
    (pod, etcd): (&Pod, &Container),
    file: &Path,
) -> Result<Facts, Problem> {
    let Some(on_host) = pod.host_path(etcd, file) else {
        return Ok(Facts::unseen(Problem::new(file, "etcd's --config-file is in no hostPath volume")));
    };
    let path = root.join(on_host.strip_prefix("/").unwrap_or(&on_host));
    let Some(mut settings) = disk.yaml::<BTreeMap<String, Value>>(&path)? else {
        return Ok(Facts::unseen(Problem::new(&on_host, "etcd's --config-file is not mounted in the agent's Pod")));
    };
    settings.entry("name".to_owned()).or_insert(DEFAULT_NAME.into());
    Facts::from_etcd(&path, |key| settings.get(key).and_then(text))
}
