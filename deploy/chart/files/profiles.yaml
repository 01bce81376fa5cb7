# What each profile sets. etcdFiles are single files, because their folders hold the CA's key.
# keyFolders are mounted only in the recorder, and only if it encrypts.
kubeadm:
  mode: enforce
  program: k3s
  hostPaths:
    - {path: /etc/kubernetes/manifests, type: DirectoryOrCreate}
  etcdFiles:
    ca: /etc/kubernetes/pki/etcd/ca.crt
    cert: /etc/kubernetes/pki/etcd/healthcheck-client.crt
    key: /etc/kubernetes/pki/etcd/healthcheck-client.key
  keyFolders: [/etc/kubernetes]
  etcdDataDir: /var/lib/etcd
kubespray:
  mode: enforce
  program: k3s
  hostPaths:
    - {path: /etc/etcd.env, type: FileOrCreate}
    - {path: /etc/kubernetes/manifests, type: DirectoryOrCreate}
  # Its certificate files are named after each host, which a Pod template cannot follow.
  etcdSecret: muster-etcd
  etcdDataDir: /var/lib/etcd
k3s:
  mode: observe
  program: k3s
  hostPaths:
    # Not db/etcd: a reset renames that folder away, and a mount would follow it.
    - {path: /var/lib/rancher/k3s/server/db, type: DirectoryOrCreate}
    - {path: /etc/rancher/k3s/config.yaml, type: FileOrCreate}
    - {path: /etc/rancher/k3s/config.yaml.d, type: DirectoryOrCreate}
  etcdFiles:
    ca: /var/lib/rancher/k3s/server/tls/etcd/server-ca.crt
    cert: /var/lib/rancher/k3s/server/tls/etcd/client.crt
    key: /var/lib/rancher/k3s/server/tls/etcd/client.key
rke2:
  mode: observe
  program: rke2
  hostPaths:
    - {path: /var/lib/rancher/rke2/server/db, type: DirectoryOrCreate}
    - {path: /etc/rancher/rke2/config.yaml, type: FileOrCreate}
    - {path: /etc/rancher/rke2/config.yaml.d, type: DirectoryOrCreate}
  etcdFiles:
    ca: /var/lib/rancher/rke2/server/tls/etcd/server-ca.crt
    cert: /var/lib/rancher/rke2/server/tls/etcd/client.crt
    key: /var/lib/rancher/rke2/server/tls/etcd/client.key
generic:
  mode: enforce
  program: k3s
  everyNode: true
  hostPaths: []
  etcdSecret: muster-etcd
