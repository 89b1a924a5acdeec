# Short names for CMake and the scripts. `make help` lists them.
LTO ?= ON
CONSOLE ?= ON
PYTHON := /usr/bin/python3
MAKEFLAGS += --no-print-directory
.NOTPARALLEL:

# $(call build,DIRECTORY,CMAKE OPTIONS,TARGETS)
define build
@scripts/setup build $(if $(and $(wildcard ui),$(filter ON,$(CONSOLE))),console)
@cmake -S . -B $1 -G Ninja --log-level=WARNING -DCONEY_CONSOLE=$(CONSOLE) $2 >/dev/null
@cmake --build $1 --target $(or $3,all)
endef

.PHONY: all quick asan tsan fuzzers unit run help clean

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

unit: ## Run the unit tests, sanitized. T=test_NAME runs one
	@scripts/setup test
	$(call build,build/asan,-DCONEY_SANITIZE=asan,$(or $(T),unit-tests))
	@$(if $(T),$(foreach t,$(T),build/asan/$t &&) true,ctest --test-dir build/asan --output-on-failure -j$$(nproc))

run: all ## Build and start a broker
	build/coney $(ARGS)

clean: ## Remove everything built
	rm -rf build

help: ## List these
	@awk -F ':.*## ' 'NF == 2 { printf "  make %-12s %s\n", $$1, $$2 }' Makefile
