#!/usr/bin/env bash
# Runs the Containerfile's build steps on the last commit, in a clean Debian root. It needs root and debootstrap.
# The root has this machine's Rust and a C compiler, which is less than the base image has.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ $# == 0 ]]; then
  root=$(mktemp -d)
  trap 'rm -rf --one-file-system "$root"' EXIT
  # The mounts end with the namespace, before anything is deleted.
  unshare --mount --pid --fork --kill-child "$PWD/integration/containerfile.sh" "$root"
  exit
fi

root=$1
suite=$(sed -n 's/^FROM .*-\([a-z]*\) AS build$/\1/p' deploy/Containerfile)
# shellcheck disable=SC2016 # apt expands it.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
debootstrap --variant=minbase --include=ca-certificates,gcc,libc6-dev,make "$suite" "$root" "$mirror" >/dev/null
cp /etc/resolv.conf /etc/hosts "$root/etc"
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs"

mkdir "$root"/{src,rust,cargo}
git archive HEAD | tar -x -C "$root/src"
cargo fetch --locked --quiet
mount --bind -o ro "$(rustc --print sysroot)" "$root/rust"
mount --bind "${CARGO_HOME:-$HOME/.cargo}" "$root/cargo"
mount -t proc proc "$root/proc"

inside() {
  chroot "$root" env -i -C /src HOME=/root PATH=/rust/bin:/usr/sbin:/usr/bin CARGO_HOME=/cargo CARGO_NET_OFFLINE=true "$@" </dev/null
}
while read -r step; do
  echo "RUN $step"
  inside sh -c "$step"
done < <(sed -n 's/^RUN //p' deploy/Containerfile)

# As in the images, the programs run with nothing beside them.
grep '^COPY --from=build' deploy/Containerfile | grep -o '/src/[^ ]*' | while read -r program; do
  chroot "$root${program%/*}" "/${program##*/}" --version
done
