# Short names for CMake and the scripts. `make help` lists them.
LTO ?= ON
CONSOLE ?= ON
PREFIX ?= /usr/local
PYTEST := /usr/bin/python3 -m pytest
MAKEFLAGS += --no-print-directory
.NOTPARALLEL:

# $(call build,DIRECTORY,CMAKE OPTIONS,TARGETS)
define build
@scripts/setup build $(if $(and $(wildcard ui),$(filter ON,$(CONSOLE))),console)
@cmake -S . -B $1 -G Ninja --log-level=WARNING -DCONEY_CONSOLE=$(CONSOLE) $2 >/dev/null
@cmake --build $1 --target $(or $3,all)
endef

.PHONY: all quick asan tsan fuzzers run cluster test unit e2e lint simulate mutants fuzz conformance \
	torture rabbitmq debian13 bench install package image clean help

all: ## Build the programs, optimised, in build/
	$(call build,build,-DCONEY_LTO=$(LTO),$(T))

quick: ## The same without link-time optimisation. T=TARGET builds one target, here and below
	$(call build,build,-DCONEY_LTO=OFF,$(T))

asan: ## Build with AddressSanitizer and UBSan in build/asan/
	$(call build,build/asan,-DCONEY_SANITIZE=asan,$(T))

tsan: ## Build with ThreadSanitizer in build/tsan/
	$(call build,build/tsan,-DCONEY_SANITIZE=tsan,$(T))

fuzzers: ## Build the libFuzzer targets in build/fuzz/
	@scripts/setup fuzz
	$(call build,build/fuzz,-DCONEY_SANITIZE=fuzz -DCMAKE_C_COMPILER=clang,$(or $(T),fuzzers))

run: all ## Build and start a broker
	build/coney $(ARGS)

cluster: all ## Start three nodes on this machine
	scripts/cluster

test: ## Run the unit, fuzz, simulator, end-to-end and console tests
	@scripts/test

unit: ## Run the unit tests, sanitized. T=test_NAME runs one
	@scripts/setup test
	$(call build,build/asan,-DCONEY_SANITIZE=asan,$(or $(T),unit-tests))
	@$(if $(T),$(foreach t,$(T),build/asan/$t &&) true,ctest --test-dir build/asan --output-on-failure -j$$(nproc))

e2e: ## Run the end-to-end tests. SANITIZE=asan or tsan tests that build; ARGS go to pytest
	@scripts/setup test
	@$(MAKE) $(or $(SANITIZE),all)
	CONEY_BUILD=build/$(SANITIZE) $(PYTEST) -q -n 4 $(or $(ARGS),tests/e2e)

lint: ## Check layout, includes, types and clang-tidy's rules
	@scripts/setup build console test fuzz lint
	@scripts/lint

simulate: ## Run SEEDS (10000) seeded fault simulations
	@$(MAKE) all T=coney-sim
	build/coney-sim --seeds $(or $(SEEDS),10000)

mutants: ## Plant each known bug, or those in ARGS, and check that the simulator finds it
	@$(MAKE) quick T=coney-sim
	tests/sim/mutate $(ARGS)

fuzz: fuzzers ## Fuzz each parser, or T=fuzz_NAME, for SECONDS (600)
	scripts/fuzz -max_total_time=$(or $(SECONDS),600) $(T)

conformance: all ## Run the test suites of real clients (needs root)
	tests/conformance/run $(ARGS)

torture: all ## Break real brokers under load (needs root)
	@scripts/setup test torture
	$(PYTEST) tests/torture $(ARGS)

rabbitmq: all ## Run links and migrations against a real RabbitMQ
	@scripts/setup test
	$(PYTEST) tests/rabbitmq $(ARGS)

debian13: ## Build and test on Debian 13's libraries, in a chroot (needs root)
	@scripts/setup chroot
	scripts/debian13 $(ARGS)

bench: all ## Measure Coney beside RabbitMQ
	bench/run $(ARGS)

install: all ## Install under PREFIX (/usr/local)
	cmake --install build --prefix $(PREFIX) --strip

package: all ## Make a Debian package in build/
	@scripts/setup package
	rm -f build/coney_*.deb
	cd build && cpack

image: package ## Build the container image as build/coney-image.tar, and check it (needs root)
	@scripts/setup test image
	scripts/image build/coney_*.deb
	$(PYTEST) -q tests/image $(ARGS)

clean: ## Remove everything built
	rm -rf build

help: ## List these
	@awk -F ':.*## ' 'NF == 2 { printf "  make %-12s %s\n", $$1, $$2 }' Makefile
