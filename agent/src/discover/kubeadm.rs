//! kubeadm's static Pods.

use std::path::Path;

use muster_common::{pod::Pod, report::Role};

use super::{
    disk::{Disk, Problem},
    facts::Facts,
};

pub const ETCD: &str = "etc/kubernetes/manifests/etcd.yaml";
const API_SERVER: &str = "etc/kubernetes/manifests/kube-apiserver.yaml";

pub fn read(disk: &mut Disk, root: &Path) -> Result<Facts, Problem> {
    let path = root.join(ETCD);
    let pod = disk.yaml::<Pod>(&path)?.unwrap_or_default();
    let facts = Facts::from_etcd(&path, |flag| pod.container("etcd")?.1.setting(flag))?;
    // Without this manifest the node may be etcd-only or mid-upgrade, so the role stays unknown.
    Ok(Facts { role: disk.text(&root.join(API_SERVER))?.map(|_| Role::ControlPlane), ..facts })
}
