# Everything builds in release mode, so the demo, the tests and the linters share one build.
TARGET := $(or $(CARGO_TARGET_DIR),target)
CARGO_FLAGS := --release --locked --workspace

.PHONY: build demo check test lint fuzz cuda bundle dist dist-cpu dist-cuda

build:
	.ci/install build
	cargo build $(CARGO_FLAGS)

demo: build
	$(TARGET)/release/vlrig ask tests/fixtures/sample.mp4 "What color is the astronaut's suit?"

# The fast tier: tiny checkpoints only, and no network. Many tests wait, so there are more threads than cores.
SLOW := $(shell grep '^[a-z]' tests/slow.txt)
check:
	.ci/check-layers
	node --test $$(ls harness/programs/tests/*.test.js | grep -v $(SLOW:%=-e %))
	HF_HUB_OFFLINE=1 cargo test $(CARGO_FLAGS) --no-fail-fast --tests -- --quiet --test-threads $$(( $$(nproc) * 2 )) \
		$(SLOW:%=--skip %)

test:
	.ci/install build test
	.ci/client-python -c "import openai"
	node --test harness/programs/tests/*.test.js
	cargo test $(CARGO_FLAGS) --no-fail-fast

lint:
	.ci/install build lint
	.ci/lint

# The property tests, for longer and from a fresh seed. SEED=N repeats a pass.
CASES ?= 20000
SEED ?= $(shell date +%s)
fuzz: export PROPTEST_CASES := $(CASES)
fuzz: export PROPTEST_RNG_SEED := $(SEED)
fuzz:
	@echo "Seed $$PROPTEST_RNG_SEED"
	node --test harness/programs/tests/parser-properties.test.js
	cargo test $(CARGO_FLAGS) --test parsers
	cargo test $(CARGO_FLAGS) --no-fail-fast --lib --bins --test eval -- properties calls::tests vlm_eval_kit::any_

cuda:
	.ci/install build
	.ci/with-cuda cargo build $(CARGO_FLAGS) --features cuda --bins --examples

bundle: cuda
	.ci/install bundle
	benches/make-bundle

# One after the other even under -j, since both builds are written to one path.
dist:
	$(MAKE) dist-cpu
	$(MAKE) dist-cuda

dist-cpu: build
	.ci/install bundle
	.ci/packaging/pack $(TARGET)/release/vlrig cpu

dist-cuda: cuda
	.ci/install bundle
	.ci/with-cuda .ci/packaging/pack $(TARGET)/release/vlrig cuda
