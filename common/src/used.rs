//! How to tell an etcd that holds a Kubernetes cluster from one that has been wiped.
//!
//! A wiped etcd does not stay empty, because the kube-apiserver beside it writes its default objects there.

/// Any of these under kube-apiserver's prefix shows a cluster that has been used. It makes none of them by itself.
pub const SIGNS: [&str; 3] = ["/configmaps/kube-system/kubeadm-config", "/deployments/", "/daemonsets/"];
/// So does any key that muster has written.
pub const MUSTERS_KEYS: &str = "muster/v1/";

/// Under any `--etcd-prefix`.
pub fn is_sign(key: &[u8]) -> bool {
    str::from_utf8(key).is_ok_and(|key| key.starts_with(MUSTERS_KEYS) || SIGNS.iter().any(|sign| key.contains(sign)))
}
