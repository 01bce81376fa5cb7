#!/usr/bin/env bash
# Installs each program outside the checkout: from the last commit by git URL, and from `cargo package` output.
set -euo pipefail
repository=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$work/target}

rm -rf "$CARGO_TARGET_DIR/package"
cargo package --quiet --no-verify --workspace --exclude muster-lab --exclude muster-fuzz
cd "$work"
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
  tar -xzf "$crate"
done
# The libraries are in no registry, so the unpacked ones stand in.
patches=()
for library in muster-{common,etcd,kube,plan,plugin,proto,status}; do
  patches+=(--config "patch.crates-io.$library.path='$(echo "$work/$library"-*)'")
done

for package in muster-agent muster-coordinator; do
  cargo install --quiet --debug --locked --root from-git --git "file://$repository" "$package"
  cargo install --quiet --debug --root from-package --path "$package"-* "${patches[@]}"
done
for program in from-{git,package}/bin/{muster-agent,muster-coordinator,kubectl-muster}; do
  echo "$program: $("$program" --version)"
  "$program" --help >/dev/null
done
