#!/usr/bin/env bash
# Usage: machine.sh NUMBER IMAGES
# Boots one machine. It runs as process 1 of new network, mount, UTS and PID namespaces.
set -euo pipefail
number=$1 images=$2
[[ $$ == 1 ]] || { echo "machine.sh must be process 1 of its own namespaces" >&2; exit 1; }

hostname "n$number"
mount --make-rprivate /
mount --make-rshared /
for folder in /run /var/lib /var/log /tmp /opt; do
  # The checkout or the tools may be under one of the last two, and then it is left as it is.
  [[ :$PATH:$0 == *:$folder/* ]] || mount -t tmpfs tmpfs "$folder"
done
for folder in /etc /usr/libexec; do
  mkdir -p "/run$folder/upper" "/run$folder/work"
  mount -t overlay -o "lowerdir=$folder,upperdir=/run$folder/upper,workdir=/run$folder/work" overlay "$folder"
done
rm -rf /etc/kubernetes /etc/cni /etc/resolv.conf
# Nothing answers there, so lookups fail at once.
echo "nameserver 127.0.0.1" >/etc/resolv.conf

# The kubelet sets these, and they are the real machine's.
for folder in /proc/sys/vm /proc/sys/kernel; do
  mount --bind -o ro "$folder" "$folder"
done
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
  echo "${setting#*=}" >"/run/${setting//\//-}"
  mount --bind "/run/${setting//\//-}" "/proc/sys/${setting%=*}"
done

until ip link show eth0 &>/dev/null; do sleep 0.1; done
ip link set lo up
ip address add "10.200.0.1$number/24" dev eth0
ip link set eth0 up
ip route add default via 10.200.0.1
echo 1 >/proc/sys/net/ipv4/ip_forward

mkdir -p /etc/cni/net.d /etc/containerd
cat >/etc/cni/net.d/lab.conflist <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{
  "type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$number.0/24"}
}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
disable_apparmor = true
sandbox_image = "localhost/pause:1"
cni.bin_dir = "/usr/lib/cni"
END
# What systemd would do: run a program whenever its files exist.
supervise() {
  while true; do
    [[ ! -e $1 ]] || "${@:2}" &>>"/var/log/$2.log" || true
    sleep 0.5
  done
}
# A power cut kills every other process, and the machine starts again once /run/power exists.
while true; do
  containerd &>>/var/log/containerd.log &
  until ctr version &>/dev/null; do sleep 0.1; done
  for archive in "$images"/*.tar; do
    [[ -e /run/power ]] || ctr -n k8s.io images import "$archive" >/dev/null
  done
  rm -f /run/power
  echo booted
  supervise /var/lib/kubelet/config.yaml kubelet --config=/var/lib/kubelet/config.yaml \
    --kubeconfig=/etc/kubernetes/kubelet.conf --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf &
  supervise /etc/kubernetes/admin.conf kube-proxy --kubeconfig=/etc/kubernetes/admin.conf --proxy-mode=nftables \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0 &
  wait
  until [[ -e /run/power ]]; do sleep 0.1 || true; done
done
