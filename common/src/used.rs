//! How to tell an etcd that holds a Kubernetes cluster from one that has been wiped.
//!
//! A wiped etcd does not stay empty, because the kube-apiserver beside it writes its default objects there.

/// Keys under kube-apiserver's prefix that show a cluster has been used. kube-apiserver never creates them unasked.
pub const SIGNS: [&str; 3] = ["/configmaps/kube-system/kubeadm-config", "/deployments/", "/daemonsets/"];
/// Any key that muster has written also shows that the cluster has been used.
pub const MUSTERS_KEYS: &str = "muster/v1/";

/// Whether this key shows that the cluster has been used, whatever kube-apiserver's `--etcd-prefix` is.
pub fn is_sign(key: &[u8]) -> bool {
    str::from_utf8(key).is_ok_and(|key| key.starts_with(MUSTERS_KEYS) || SIGNS.iter().any(|sign| key.contains(sign)))
}
