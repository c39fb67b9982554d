CARGO ?= cargo
export CARGO

# The tests run the binary that was built with them, so that nothing is compiled twice.
DEBUG_BINARY = $(abspath $(or $(CARGO_TARGET_DIR),target))/debug/holdfast
PLANTED = $(abspath $(or $(CARGO_TARGET_DIR),target))/planted
OUTAGES = $(or $(CARGO_TARGET_DIR),target)/tmp/upgrade-outages
SEEDS = 1000
SECONDS = 600
# Dependencies are optimised already, so this compiles the workspace alone.
OPTIMISED = CARGO_PROFILE_DEV_OPT_LEVEL=2
WITH_DOCKER = HOLDFAST_BIN=$(DEBUG_BINARY) scripts/with-docker
OR_SKIP = || [ $$? = 77 ]
SHELL_SCRIPTS = $(shell grep -rlIE '^\#(!.*\b(ba)?sh$$| shellcheck shell=)' . \
	--exclude-dir=target --exclude-dir=.git --exclude-dir=node_modules)

.NOTPARALLEL:
.PHONY: help setup stock-clients fault-tools jepsen sim fuzz upgrade compare demo example test quick lint dist bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-8s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

setup: ## Install what a build needs
	@scripts/setup

stock-clients: setup
	@for install in $(wildcard tests/stock/*/install); do $$install || exit; done

# The faults that use these need root too. Without either, they are reported as not run.
fault-tools:
	@[ "$$(id -u)" != 0 ] || scripts/need --packages e2fsprogs iproute2 libfaketime nftables strace xfsprogs || true

demo: setup ## Watch three nodes carry messages through the death of their leader
	@scripts/need curl
	$(CARGO) build --locked --workspace --bin holdfast
	@HOLDFAST_BIN=$(DEBUG_BINARY) scripts/demo

example: setup ## Run the order pipeline in examples/, whose services are in Python and Go
	@scripts/need go golang-go
	@tests/stock/grpc/install python
	$(CARGO) build --locked --workspace --bin holdfast
	@HOLDFAST_BIN=$(DEBUG_BINARY) scripts/loopback-only examples/order-pipeline/run

test: lint fault-tools ## Run every check and test, as CI does
	@scripts/need curl
	$(CARGO) build --locked --workspace --all-targets
	HOLDFAST_BIN=$(DEBUG_BINARY) $(CARGO) test --locked --workspace --no-fail-fast
	HOLDFAST_BIN=$(DEBUG_BINARY) scripts/demo
	HOLDFAST_BIN=$(DEBUG_BINARY) scripts/loopback-only examples/order-pipeline/run
	$(WITH_DOCKER) tests/compose $(OR_SKIP)
	$(WITH_DOCKER) tests/stock/classic/compose $(OR_SKIP)
	$(WITH_DOCKER) tests/stock/grpc/compose $(OR_SKIP)
	rm -rf $(dir $(DEBUG_BINARY))jepsen-compose
	$(WITH_DOCKER) $(DEBUG_BINARY)-jepsen run --compose docker-compose.yml --faults kill,pause,partition \
		--duration 20s --seed 5 --out $(dir $(DEBUG_BINARY))jepsen-compose $(OR_SKIP)
	tests/kubernetes/chart $(OR_SKIP)
	scripts/with-kubernetes --no-node tests/kubernetes/api $(OR_SKIP)
	HOLDFAST_BIN=$(DEBUG_BINARY) scripts/with-kubernetes tests/kubernetes/pods $(OR_SKIP)

quick: setup ## Run the format check and the unit tests alone
	$(CARGO) fmt --all --check
	scripts/plant --check
	$(CARGO) test --locked --workspace --lib --bins

lint: stock-clients ## Run the format check, the linters and rustdoc
	@scripts/need shellcheck
	$(CARGO) fmt --all --check
	shellcheck --external-sources --source-path=SCRIPTDIR $(SHELL_SCRIPTS)
	@for lint in $(wildcard tests/stock/*/lint); do echo $$lint; $$lint || exit; done
	scripts/lint-console
	scripts/plant --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	RUSTDOCFLAGS='--deny warnings' $(CARGO) doc --locked --workspace --no-deps

bench: setup ## Measure Holdfast beside its peers; for options, BENCH=--help
	@scripts/need ip iproute2
	@scripts/need mvn maven default-jdk-headless
	$(CARGO) build --locked --release --workspace --bin holdfast --bin holdfast-bench
	$(or $(CARGO_TARGET_DIR),target)/release/holdfast-bench $(BENCH)

jepsen: setup fault-tools ## Inject every fault, and check that the planted bugs are caught (slow)
	$(CARGO) build --locked --workspace --bins
	scripts/plant --bin holdfast
	$(DEBUG_BINARY)-jepsen planted --binary $(PLANTED)/debug/holdfast
	$(DEBUG_BINARY)-jepsen matrix

sim: setup ## Simulate many clusters, and check that the planted bugs are caught (slow); SEEDS='1000 --from 5000'
	$(CARGO) build --locked --release --workspace --bin holdfast-sim
	$(or $(CARGO_TARGET_DIR),target)/release/holdfast-sim seeds $(SEEDS)
	$(OPTIMISED) scripts/plant --bin holdfast-sim
	$(PLANTED)/debug/holdfast-sim planted

fuzz: setup ## Fuzz each parser of outside bytes (slow); TARGETS='filters peer' SECONDS=60
	scripts/fuzz $(SECONDS) $(TARGETS)

upgrade: stock-clients fault-tools ## Build release 0.1, and upgrade clusters and programs of it (slow)
	@scripts/need curl
	@scripts/need jq
	scripts/previous-release
	$(CARGO) build --locked --workspace --bin holdfast
	rm -f $(OUTAGES)
	HOLDFAST_BIN=$(DEBUG_BINARY) $(CARGO) test --locked --workspace --test upgrade -- --ignored --test-threads 2
	@cat $(OUTAGES)

compare: setup ## Run the stock clients' programs against a real RocketMQ, and against Holdfast
	$(CARGO) build --locked --workspace --bin holdfast
	HOLDFAST_BIN=$(DEBUG_BINARY) tests/stock/compare

dist: setup ## Build a release archive in target/dist
	@scripts/dist
