#!/usr/bin/env bash
# Usage: tools.sh NAME...
# Makes each program available in one folder outside the tree, and prints that folder. It needs no root.
# Sources, in order: PATH, conda-forge, Debian's packages, the makers' own releases.
#   TOOLS_CACHE   the cache (default: ~/.cache/muster)
#   TOOLS_FROM    which sources to try (default: "path conda debian release")
#   TOOLS_MIRROR  a server that has each release URL under its host name and path
set -euo pipefail

cache=${TOOLS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/muster}
bin=$cache/bin

say() { echo "tools: $*" >&2; }

case $(uname -sm) in
  "Linux x86_64") arch=amd64 ;;
  "Linux aarch64")
    arch=arm64
    # Without this, etcd 3.4 does not even give its version.
    export ETCD_UNSUPPORTED_ARCH=arm64 ;;
  *) say "the test clusters need Linux on x86_64 or aarch64"; exit 1 ;;
esac

# etcd-3.5 is the program etcd, at that version. etcd-fixed is one with no fault that muster knows of: 3.5.23 or later.
program() { sed -E 's/-(1\.30|3\.[45]|fixed)$//' <<<"$1"; }

# kubectl-1.30 is from the oldest Kubernetes that muster supports.
kubernetes() { if [[ $1 == *-1.30 ]]; then echo 1.30.3; else echo 1.34.3; fi; }

# Debian's protoc can be installed without its own includes, which etcd-client's protos need.
has_includes() {
  "$1" --descriptor_set_out=/dev/null google/protobuf/descriptor.proto 2>/dev/null && return
  say "$1 lacks its includes; on Debian, install libprotobuf-dev"
  return 1
}

fits() {
  local version
  [[ -x $2 ]] || return 1
  case $1 in
    *-3.[45]) version=${1##*-}. ;;
    protoc) has_includes "$2"; return ;;
    *-1.30) [[ $("$2" --version 2>/dev/null || "$2" version --client) == *v1.30.* ]]; return ;;
    *-fixed) version='3\.5\.(2[3-9]|[3-9][0-9])' ;;
    *) return 0 ;;
  esac
  [[ $("$2" --version 2>/dev/null || "$2" version) =~ ersion:\ $version ]]
}

from_path() { PATH=${PATH//"$bin:"/} command -v "$(program "$1")"; }

from_conda() {
  local conda package prefix
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  case $1 in
    etcd | etcd-3.4 | etcdctl | etcdctl-3.4) package=etcd=3.4.16 ;;
    kubectl*) package=kubernetes-client=$(kubernetes "$1") ;;
    kube*) package=kubernetes-server=$(kubernetes "$1") ;;
    helm) package="kubernetes-helm=4.2.0" ;;
    protoc) package=libprotobuf ;;
    weed) package=seaweedfs=4.18 ;;
    buf | grpcurl | prometheus | shellcheck) package=$1 ;;
    *) return 1 ;;
  esac
  prefix=$cache/conda/${package/=/-}
  if [[ ! -e $prefix/complete ]]; then
    say "installing $package from conda-forge"
    rm -rf "$prefix"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 || return 1
    touch "$prefix/complete"
  fi
  echo "$prefix/bin/$(program "$1")"
}

# Works on any machine whose apt uses Debian's archive, and leaves its own apt state alone.
from_debian() {
  local package mirror suite=trixie keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  case $1 in
    etcd | etcd-3.5 | etcdutl-3.5) package=etcd-server ;;
    etcd-fixed) package=etcd-server suite=forky ;;
    promtool) package=promtool ;;
    *) return 1 ;;
  esac
  local dir=$cache/debian/$suite
  mirror=$(grep -rhvs '^#' /etc/apt/sources.list /etc/apt/sources.list.d | grep -oE 'https?://[^ ]+/debian/?( |$)' | head -n 1) || true
  [[ -n $mirror && -e $keyring ]] || return 1
  say "fetching $package from Debian $suite"
  mkdir -p "$dir/lists/partial" "$dir/parts"
  echo "deb [signed-by=$keyring] $mirror $suite main" >"$dir/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$dir/sources.list" -o "Dir::Etc::SourceParts=$dir/parts"
    -o "Dir::State::Lists=$dir/lists" -o "Dir::Cache=$dir" -o "APT::Sandbox::User=$(id -un)")
  (cd "$dir" && "${apt[@]}" update && "${apt[@]}" download "$package" && dpkg-deb -x "$package"_*.deb . && rm ./*.deb) >&2 || return 1
  echo "$dir/usr/bin/$(program "$1")"
}

fetch() {
  local url=https://$1
  [[ -z ${TOOLS_MIRROR:-} ]] || url=$TOOLS_MIRROR/$1
  curl --fail --location --connect-timeout 20 --max-time 900 "${@:2}" "$url"
}

from_release() {
  local url sums expected='' version machine
  machine=$(uname -m)
  case $1 in
    etcd*)
      case $1 in
        *-3.4) version=v3.4.37 ;;
        *-fixed) version=v3.5.30 ;;
        *) version=v3.5.21 ;;
      esac
      url=github.com/etcd-io/etcd/releases/download/$version/etcd-$version-linux-$arch.tar.gz sums=${url%/*}/SHA256SUMS ;;
    kube*) url=dl.k8s.io/release/v$(kubernetes "$1")/bin/linux/$arch/$(program "$1") sums=$url.sha256 ;;
    grpcurl)
      url=github.com/fullstorydev/grpcurl/releases/download/v1.9.3/grpcurl_1.9.3_linux_${arch/amd64/x86_64}.tar.gz
      sums=${url%/*}/grpcurl_1.9.3_checksums.txt ;;
    helm) url=get.helm.sh/helm-v4.2.0-linux-$arch.tar.gz sums=$url.sha256sum ;;
    buf) url=github.com/bufbuild/buf/releases/download/v1.66.0/buf-Linux-$machine.tar.gz sums=${url%/*}/sha256.txt ;;
    prom*)
      url=github.com/prometheus/prometheus/releases/download/v2.53.3/prometheus-2.53.3.linux-$arch.tar.gz
      sums=${url%/*}/sha256sums.txt ;;
    protoc)
      # Its makers publish no checksum file.
      url=github.com/protocolbuffers/protobuf/releases/download/v25.1/protoc-25.1-linux-${machine/aarch64/aarch_64}.zip
      expected=ed8fca87a11c888fed329d6a59c34c7d436165f662a2c875246ddb1ac2b6dd50
      [[ $arch == amd64 ]] || expected=99975a8c11b83cd65c3e1151ae1714bf959abc0521acb659bf720524276ab0c8 ;;
    *) return 1 ;;
  esac

  local name=${url##*/}
  local dir=$cache/release/$name
  if [[ ! -e $dir/complete ]]; then
    say "downloading $name"
    rm -rf "$dir" && mkdir -p "$dir"
    fetch "$url" --progress-bar --output "$dir/$name" || return 1
    [[ -n $expected ]] ||
      expected=$(fetch "$sums" --silent --show-error | awk -v name="$name" 'NF == 1 || $2 == name { print $1; exit }')
    if [[ $(sha256sum <"$dir/$name") != "$expected  -" ]]; then
      say "$name does not match its checksum, and was deleted"
      rm -rf "$dir"
      return 1
    fi
    case $name in
      *.tar.gz) tar -xzf "$dir/$name" -C "$dir" --no-same-owner || return 1 ;;
      *.zip) unzip -q "$dir/$name" -d "$dir" || python3 -m zipfile -e "$dir/$name" "$dir" || return 1 ;;
    esac
    touch "$dir/complete"
  fi
  find "$dir" -type f -name "$(program "$1")" -not -path '*completion*' -exec chmod +x {} \; -print -quit
}

mkdir -p "$bin"
for tool in "$@"; do
  fits "$tool" "$bin/$tool" && continue
  for source in ${TOOLS_FROM:-path conda debian release}; do
    if found=$("from_$source" "$tool") && fits "$tool" "$found"; then
      ln -sfn "$found" "$bin/$tool"
      continue 2
    fi
  done
  say "cannot get $tool; install it, and put it on PATH"
  exit 1
done
echo "$bin"
