//! What to do instead, on a host that kubeadm did not set up.

use std::path::Path;

const RANCHER: [(&str, &str); 2] = [("k3s", "k3s"), ("rke2", "rke2-server")];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Recover,
    Rejoin,
}

pub fn is_another(root: &Path) -> bool {
    rancher(root).is_some() || is_kubespray(root)
}

fn rancher(root: &Path) -> Option<(&'static str, &'static str)> {
    RANCHER.into_iter().find(|(program, _)| root.join("var/lib/rancher").join(program).join("server").is_dir())
}

fn is_kubespray(root: &Path) -> bool {
    root.join("etc/etcd.env").is_file()
}

pub fn own_steps(root: &Path, purpose: Purpose) -> String {
    match rancher(root) {
        Some((program, unit)) if purpose == Purpose::Recover => format!(
            "this is a {program} server, which has a way of its own. Nothing was changed. Stop {unit} on every server. \
             Then on the one with the latest data, adding --cluster-reset-restore-path=FILE to go back to a snapshot:\n\
             $ {program} server --cluster-reset\n\
             $ systemctl start {unit}\n\
             Then run `kubectl muster rejoin` on each other server, which prints the steps for it."
        ),
        Some((program, unit)) => format!(
            "this is a {program} server, which joins again by itself once its data is out of the way. Nothing was \
             changed. Make sure that the other servers have quorum, and that this one's `server` setting names one of \
             them. If status still lists this server's member, remove that first. Then:\n\
             $ systemctl stop {unit}\n\
             $ mv /var/lib/rancher/{program}/server/db /var/lib/rancher/{program}/server/db-$(date +%s)\n\
             $ systemctl start {unit}"
        ),
        None if is_kubespray(root) => {
            "kubespray runs this host's etcd. Nothing was changed. Put the broken hosts in the inventory groups \
             broken_etcd and broken_kube_control_plane, after the working ones, and from kubespray's folder run:\n\
             $ ansible-playbook -i INVENTORY -b recover-control-plane.yml --limit etcd,kube_control_plane -e etcd_retries=10"
                .to_owned()
        }
        None => format!(
            "there is no {}, so this is not a kubeadm control-plane host with an etcd of its own. If you moved that \
             file away, put it back. Otherwise see \"By hand\" in muster's docs/recovery.md",
            root.join("etc/kubernetes/manifests/etcd.yaml").display()
        ),
    }
}
