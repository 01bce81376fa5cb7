#!/usr/bin/env bash
# Installs each program outside the checkout: from the last commit by git URL, and from `cargo package` output.
# Then the main job is run with each set. Run it through make.
set -euo pipefail
repository=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
own_target=${CARGO_TARGET_DIR:-$repository/target}
export CARGO_TARGET_DIR=$own_target/install

rm -rf "$CARGO_TARGET_DIR/package"
cargo package --quiet --no-verify --workspace --exclude muster-lab --exclude muster-fuzz
cd "$work"
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
  tar -xzf "$crate"
done
# The libraries are in no registry, so the unpacked ones stand in.
patches=()
for library in muster-{api,backup,common,etcd,history,host,kube,plan,plugin,proto,recorder}; do
  patches+=(--config "patch.crates-io.$library.path='$(echo "$work/$library"-*)'")
done

for package in muster-agent muster-coordinator; do
  cargo install --quiet --debug --locked --root from-git --git "file://$repository" "$package"
  cargo install --quiet --debug --root from-package --path "$package"-* "${patches[@]}"
done
cd "$repository"
for source in from-git from-package; do
  echo "The main job, with the programs $source:"
  CARGO_TARGET_DIR=$own_target LAB_PROGRAMS=$work/$source/bin \
    cargo test --quiet --locked --workspace --test e2e -- --exact main_job::on_etcd_3_5 | tee "$work/log"
  # A name that matches no test would pass too.
  grep -qF 'ok. 1 passed' "$work/log"
done
