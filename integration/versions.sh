#!/usr/bin/env bash
# Usage: versions.sh [FILTER...]
# Runs the end-to-end tests on each pair of Kubernetes and etcd, and prints a table. Run it through make.
#   PAIRS   which to run, such as "1.30:etcd-3.4 1.34:etcd-fixed" (default: all six)
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work"/{1.30,1.34}
for program in kube-apiserver kubectl; do
  ln -s "$(command -v "$program-1.30")" "$work/1.30/$program"
done

# These choose their own etcd, so once for each Kubernetes is enough.
pinned=(--skip={defrag::,nospace::,on_etcd_3_})

rows=() status=0
for pair in ${PAIRS:-$(echo {1.30,1.34}:etcd-{3.4,3.5,fixed})}; do
  path=$work/${pair%:*}:$PATH etcd=${pair#*:}
  filters=("$@")
  [[ $etcd == etcd-3.5 ]] || filters+=("${pinned[@]}")
  PATH=$path LAB_ETCD=$etcd cargo test --locked --workspace --test e2e --test faults --no-fail-fast -- "${filters[@]}" | tee "$work/log" || status=1
  kubernetes=$(PATH=$path kube-apiserver --version | grep -oE '[0-9]+\.[0-9]+\.[0-9]+')
  version=$("$etcd" --version 2>&1 | sed -n 's/^etcd Version: //p')
  counts=$(awk '/^test result:/ { passed += $4; failed += $6 } END { print passed + 0 " passed; " failed + 0 " failed" }' "$work/log")
  rows+=("| $kubernetes | ${version:-$etcd} | $counts |")
done
printf '%s\n' '| Kubernetes | etcd | Tests |' '|---|---|---|' "${rows[@]}"
exit $status
