#!/usr/bin/env bash
# Builds the last release from git history, once, and prints a folder with its source in tree/ and its programs in bin/.
set -euo pipefail
commit=15a12b0e50e93bd9b74339c476b5ac4aadf4949f
cd "$(dirname "$0")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
released=$target/released/$commit

if [[ ! -d $released/bin ]]; then
  if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "The released commit $commit is not in this checkout's history. In a shallow clone, run: git fetch --unshallow" >&2
    exit 1
  fi
  rm -rf "$released"
  mkdir -p "$released/tree"
  # With the commit's own times, cargo would take another release's build for a current one.
  git archive "$commit" | tar --extract --touch --directory "$released/tree"
  cd "$released/tree"
  # A shared build folder saves compiling the dependencies again. Two copies of a workspace would share their own crates
  # there too, but cargo keeps apart what a workspace wrapper has built. The target folder keeps the programs apart.
  # Building any one test gives the dependencies the features that they have in `make test`.
  RUSTC_WORKSPACE_WRAPPER=$(command -v env) CARGO_BUILD_BUILD_DIR=$target \
    cargo build --locked --workspace --target-dir "$released/target" \
    --bin muster-agent --bin muster-coordinator --bin kubectl-muster --test parsing >&2
  mv "$released/target/debug" "$released/bin"
fi
echo "$released"
