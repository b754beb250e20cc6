.PHONY: lint lint-format lint-scripts lint-warnings lint-layers lint-tidy lint-rust lint-go lint-js \
	format

files_named = $(sort $(shell find bpf lib loader tests tools usdt .ci -name target -prune -o -type f \( $(1) \) -print))
C_FILES = $(call files_named,-name '*.[ch]' -o -name '*.[ch]pp' -o -name '*.cppm' -o -name '*.cu')
RUST_FILES = $(call files_named,-name '*.rs')
# The other BPF files are parts of tracer.bpf.c, and shopper.cpp needs its module built.
TIDY_FILES = $(filter-out %.bpf.c %/shopper.cpp,$(call files_named,-name '*.c' -o -name '*.cpp')) \
	bpf/tracer.bpf.c

# Most of the analyser's time goes into functions whose paths exhaust any budget.
ANALYZER_FLAGS := -Xclang -analyzer-config -Xclang max-nodes=40000

lint:
	@tools/packages.sh install build test lint rust go js
	@$(MAKE) -s -k -j$$(nproc) lint-format lint-scripts lint-warnings lint-layers lint-tidy \
		lint-rust lint-go lint-js

format:
	clang-format -i $(C_FILES)
	rustfmt --edition 2021 $(RUST_FILES)

lint-format:
	clang-format --dry-run --Werror $(C_FILES)

lint-scripts:
	shellcheck $(call files_named,-name '*.sh' -o -name run)
	MYPYPATH=usdt/python $(PYTHON) -m mypy --strict --cache-dir=$(BUILD)/mypy tools/bench tools/layers.py \
		tools/package/python_folder.py
	$(PYTHON) -m mypy --strict --cache-dir=$(BUILD)/mypy --python-version 3.9 usdt/python/tracebpf
	$(PYTHON) -m flake8 $(call files_named,-name '*.py')

lint-rust:
	rustfmt --edition 2021 --check $(RUST_FILES)
	cd usdt/rust && $(CARGO) clippy -q -- -D warnings
	cd usdt/rust && $(CARGO) clippy -q --all-features -- -D warnings
	cd tests/programs/rust && $(CARGO) clippy -q -- -D warnings
	cd tools/bench/programs/rust && $(CARGO) clippy -q -- -D warnings

lint-go:
	cd tools/examples/go && ! gofmt -d . | grep . && CGO_CFLAGS=-I$(CURDIR)/usdt go vet -buildvcs=false

$(BUILD)/eslint/installed: $(wildcard tools/eslint/*)
	mkdir -p $(@D) && cp $^ $(@D) && cd $(@D) && npm ci --silent --ignore-scripts --no-audit --no-fund
	@touch $@

lint-js: $(BUILD)/eslint/installed
	$(<D)/node_modules/.bin/eslint -c $(<D)/eslint.config.mjs $(PAGE_SCRIPTS)

# Only gcc's warnings depend on its optimiser.
lint-warnings:
	for build in gcc:-O2 clang:-O0; do \
		$(MAKE) BUILD=$(BUILD)/lint-$${build%:*} CC=$${build%:*} CFLAGS=$${build#*:} WERROR=-Werror \
			all test-programs bench-programs || exit; \
	done

lint-layers: lint-warnings
	$(PYTHON) tools/layers.py $(BUILD)/lint-gcc/obj

lint-tidy: $(TIDY_FILES:%=$(BUILD)/tidy/%)

$(BUILD)/tidy/%.c: TIDY_FLAGS = $(OWN_FLAGS) -Iusdt -Ilib/include
$(BUILD)/tidy/usdt/python/%.c: TIDY_FLAGS = $(OWN_FLAGS) $(PYTHON_FLAGS)
$(BUILD)/tidy/%.cpp: TIDY_FLAGS = -std=c++20 -Iusdt -Ilib/include
$(BUILD)/tidy/bpf/tracer.bpf.c: TIDY_FLAGS = $(BPF_FLAGS)
$(BUILD)/tidy/bpf/tracer.bpf.c: $(wildcard bpf/*.bpf.c)
$(BUILD)/tidy/%: % .clang-tidy $(call files_named,-name '*.h')
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(TIDY_FLAGS) $(ANALYZER_FLAGS) 2>$@.log || { cat $@.log; false; }
	@touch $@
