#!/usr/bin/env bash
# Usage: images.sh DIR VERSION
# Writes the images that kubeadm needs, from the programs on PATH.
set -euo pipefail
out=$1 version=$2

# Takes an image, the program's name in it, the program, and perhaps an etcdutl to put beside it.
image() {
  local root=$out/root
  install -D "$3" "$root/usr/local/bin/$2"
  [[ -z ${4:-} ]] || install -D "$4" "$root/usr/local/bin/etcdutl"
  # Even the programs that call themselves static need the loader.
  for library in $(ldd /bin/sh "$3" 2>/dev/null | grep -o '/lib[^ ]*' | sort -u); do
    install -D "$library" "$root$library"
  done
  IMAGE_USER=0 "$(dirname "$0")/../../deploy/image.sh" "localhost/$1" "$root" "/usr/local/bin/$2" "$out/$2.tar"
  rm -r "$root"
}

for program in kube-apiserver kube-controller-manager kube-scheduler; do
  image "$program:$version" "$program" "$(command -v "$program")"
done
image etcd:3.5.16-0 etcd "$(command -v etcd-3.5)" "$(command -v etcdutl-3.5)"
echo 'int pause(void); int main(void) { for (;;) pause(); }' | cc -x c -o "$out/pause" -
image pause:1 pause "$out/pause"
image true:1 true "$(type -P true)"
