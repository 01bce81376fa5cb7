# `make help` lists the targets. Each fetches the programs that it needs; see integration/tools.sh.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
HOST := $(shell rustc -vV | sed -n 's/^host: //p')
TARGET := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
STATIC := $(TARGET)/static
DIST := $(TARGET)/dist
IMAGE_PREFIX ?= localhost
PROGRAMS := muster-agent muster-coordinator kubectl-muster
IMAGES := $(DIST)/muster-agent-$(VERSION).tar $(DIST)/muster-coordinator-$(VERSION).tar

# Puts the named programs on PATH, for the rest of the recipe's line.
tools = bin=$$(integration/tools.sh protoc $(1)) && export PATH="$$bin:$$PATH" &&
LOOPBACK := etcd kube-apiserver kube-controller-manager kubectl grpcurl
SUITE := $(LOOPBACK) etcd-3.4 etcd-3.5 etcd-fixed etcdctl-3.4 etcdutl-3.5 helm prometheus promtool weed
KUBEADM := $(LOOPBACK) etcd-3.5 etcdctl etcdutl-3.5 weed helm prometheus kubeadm kubelet kube-scheduler kube-proxy
# Naming the target keeps build scripts and macros out of the static link.
static = RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target $(HOST) --workspace
RELEASE := $(TARGET)/$(HOST)/release
# The tests often wait, so they can outnumber the cores. With more than this, members miss real deadlines.
export RUST_TEST_THREADS ?= $(shell echo $$(($$(nproc) + 1)))

.PHONY: help demo test test-loopback test-kubeadm test-sizes test-drains test-joins test-recovery test-backup test-undelete test-faults test-upgrade test-install test-versions test-containerfile lint model soak bench fuzz compile-static compile-released binaries images dist manifests

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 20

demo: ## Watch muster work on a loopback cluster; KEEP=1 leaves it running
	@$(call tools,$(LOOPBACK)) cargo build --locked --workspace --bins && exec $(TARGET)/debug/demo $(if $(KEEP),--keep)

test: test-loopback ## Run every test; ONLY=WORD picks some of the loopback ones
ifndef ONLY
	@if why=$$(integration/kubeadm/requirements.sh); then $(MAKE) --no-print-directory test-kubeadm; \
	else echo "The kubeadm suite did NOT run: $$why"; [[ -z $${CI:-} ]]; fi
endif

test-loopback: ## Run the unit and end-to-end tests that need no root
	@$(call tools,$(SUITE)) cargo build --locked --workspace --all-targets && cargo test --locked --workspace -- $(ONLY)

test-kubeadm: images ## Install the chart on a real kubeadm cluster, as root
	@integration/kubeadm/requirements.sh
	@$(call tools,$(KUBEADM)) cargo build --locked --workspace --all-targets && \
	PATH="$(STATIC):$$PATH" integration/kubeadm/sandbox.sh $(TARGET)/debug/kubeadm-suite $(IMAGES)

test-sizes: ## Install with no values on one, two, three and five such nodes, and wait out a real death, as root
	@CASES=sizes $(MAKE) --no-print-directory test-kubeadm

test-drains: ## Drain and reboot that cluster's nodes under the drain guard, as root
	@CASES=drains $(MAKE) --no-print-directory test-kubeadm

test-joins: ## Fail joins on that cluster and move a node to a new address, as root
	@CASES=joins $(MAKE) --no-print-directory test-kubeadm

test-recovery: ## Lose that cluster's quorum and its data, and bring it back with recover and rejoin, as root
	@CASES=recovery $(MAKE) --no-print-directory test-kubeadm
	@CASES=no-balancer $(MAKE) --no-print-directory test-kubeadm

test-backup: ## Destroy that cluster's data and PKI, and recover it from a bucket, also on a blank machine, as root
	@CASES=backup $(MAKE) --no-print-directory test-kubeadm

test-undelete: ## Delete a Namespace, a CRD and a Deployment on that cluster, and bring them back, as root
	@CASES=undelete $(MAKE) --no-print-directory test-kubeadm

test-faults: ## Run the end-to-end tests that make test has no time for
	@$(call tools,$(SUITE)) cargo build --locked --workspace --all-targets && cargo test --locked --workspace --test faults -- $(ONLY)

test-upgrade: ## Upgrade from the last release, follow the changelog's steps, and check that nothing else has gone
	@$(call tools,$(LOOPBACK) etcd-3.5 etcdutl-3.5 helm buf weed) RELEASED=$$(integration/released.sh) && export RELEASED && \
	buf breaking proto --against "$$RELEASED/tree/proto" && \
	cargo build --locked --workspace --all-targets && cargo test --locked --workspace --test upgrade -- $(ONLY)

test-install: ## Run the main job with programs installed from a git URL, and from `cargo package` output
	@$(call tools,$(LOOPBACK) etcd-3.5) integration/install.sh

test-versions: ## Run the end-to-end tests on Kubernetes 1.30 and 1.34 with each etcd; PAIRS and ONLY pick some
	@$(call tools,$(SUITE) kube-apiserver-1.30 kubectl-1.30) cargo build --locked --workspace --all-targets && integration/versions.sh $(ONLY)

test-containerfile: ## Run the Containerfile's steps in a clean Debian root, as root
	integration/containerfile.sh

lint: ## Check formatting, lints, protos, scripts and the rendered manifests
	cargo fmt --all --check
	$(call tools) cargo check --locked --workspace && cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	$(call tools) cargo clippy --locked --workspace --test upgrade --test faults --all-features -- -D warnings
	$(call tools,buf) buf lint proto && buf format --diff --exit-code proto
	$(call tools,shellcheck) shellcheck .ci/run integration/kubeadm/systemd/systemctl $$(git ls-files '*.sh')
	$(call tools,helm) helm lint --strict --quiet deploy/chart && deploy/render.sh $(TARGET)/manifests
	diff -r deploy/manifests $(TARGET)/manifests || { echo "The manifests have drifted: run make manifests"; exit 1; }

model: ## Run the models deeper than make test does
	$(call tools) DEEP=1 cargo test --locked --workspace --test model -- --nocapture
	$(call tools) DEEP=1 cargo test --locked --workspace --test planner -- --nocapture model identity

soak: ## Run the fault soak; ARGS=--help lists its options
	@$(call tools,$(LOOPBACK) etcd-3.5 etcdctl-3.4 etcdutl-3.5) \
	cargo build --locked --workspace --all-targets && exec $(TARGET)/debug/soak $(ARGS)

bench: binaries ## Measure release builds against their baselines; ARGS=--help lists its options
	@$(call tools,$(LOOPBACK) etcd-3.5 etcd-fixed etcdctl-3.4 etcdutl-3.5 kube-scheduler weed) $(static) --bin bench && exec $(RELEASE)/bench $(ARGS)

COVERAGE := level=4 inline-8bit-counters pc-table trace-compares
fuzz: ## Fuzz muster's own parsers for FUZZ_SECONDS; it needs a C++ compiler
	RUSTFLAGS="-C passes=sancov-module $(addprefix -C llvm-args=-sanitizer-coverage-,$(COVERAGE))" \
	  cargo build --locked --target $(HOST) --package muster-fuzz --features fuzz
	integration/fuzz/seeds.sh $(TARGET)/fuzz/corpus
	cd $(TARGET)/fuzz && $(TARGET)/$(HOST)/debug/parsers -max_total_time=$(or $(FUZZ_SECONDS),60) -max_len=2048 corpus
	mkdir -p $(TARGET)/fuzz/databases && cd $(TARGET)/fuzz && $(TARGET)/$(HOST)/debug/database \
	  -max_total_time=$(or $(FUZZ_SECONDS),60) -malloc_limit_mb=16 -timeout=5 databases $(CURDIR)/coordinator/backup/tests/samples
	mkdir -p $(TARGET)/fuzz/logs && cd $(TARGET)/fuzz && $(TARGET)/$(HOST)/debug/wal \
	  -max_total_time=$(or $(FUZZ_SECONDS),60) -malloc_limit_mb=16 -timeout=5 logs $(CURDIR)/coordinator/backup/tests/samples
	mkdir -p $(TARGET)/fuzz/changes && cd $(TARGET)/fuzz && $(TARGET)/$(HOST)/debug/changes \
	  -max_total_time=$(or $(FUZZ_SECONDS),60) -malloc_limit_mb=16 -timeout=5 changes $(CURDIR)/coordinator/backup/tests/samples/recording/log

compile-static:
	$(call tools) $(static) $(addprefix --bin ,$(PROGRAMS))

compile-released:
	$(call tools) integration/released.sh

binaries: compile-static ## Build static programs in target/static
	install -D -t $(STATIC) $(addprefix $(RELEASE)/,$(PROGRAMS))

images: binaries ## Build image archives in target/dist, without a container engine
	rm -rf $(TARGET)/roots && mkdir -p $(DIST)
	install -D -t $(TARGET)/roots/agent $(STATIC)/muster-agent
	install -D -t $(TARGET)/roots/coordinator $(STATIC)/muster-coordinator $(STATIC)/kubectl-muster
	for part in agent coordinator; do \
	  deploy/image.sh $(IMAGE_PREFIX)/muster-$$part:$(VERSION) $(TARGET)/roots/$$part /muster-$$part $(DIST)/muster-$$part-$(VERSION).tar; \
	done

dist: images ## Build the release archives, the chart and their checksums in target/dist
	ln -sf kubectl-muster $(STATIC)/kubectl_complete-muster
	tar --owner=0 --group=0 -czf $(DIST)/muster-$(VERSION)-$(HOST).tar.gz -C $(STATIC) $(PROGRAMS) kubectl_complete-muster
	$(call tools,helm) helm package deploy/chart --destination $(DIST)
	cd $(DIST) && sha256sum muster-*$(VERSION)* >SHA256SUMS

manifests: ## Render deploy/manifests from the chart
	$(call tools,helm) deploy/render.sh deploy/manifests
