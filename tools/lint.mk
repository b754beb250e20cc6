.PHONY: lint lint-format lint-scripts lint-warnings lint-layers lint-tidy format

files_named = $(sort $(shell find bpf lib loader tests tools usdt .ci -type f \( $(1) \)))
C_FILES = $(call files_named,-name '*.[ch]' -o -name '*.[ch]pp' -o -name '*.cppm' -o -name '*.cu')
# The other BPF files are parts of tracer.bpf.c, and shopper.cpp needs its module built.
TIDY_FILES = $(filter-out %.bpf.c %/shopper.cpp,$(call files_named,-name '*.c' -o -name '*.cpp')) \
	bpf/tracer.bpf.c

# Most of the analyser's time goes into functions whose paths exhaust any budget.
ANALYZER_FLAGS := -Xclang -analyzer-config -Xclang max-nodes=40000

lint:
	@tools/packages.sh install build test lint
	@$(MAKE) -s -k -j$$(nproc) lint-format lint-scripts lint-warnings lint-layers lint-tidy

format:
	clang-format -i $(C_FILES)

lint-format:
	clang-format --dry-run --Werror $(C_FILES)

lint-scripts:
	shellcheck $(call files_named,-name '*.sh' -o -name run)
	$(PYTHON) -m mypy --strict --cache-dir=$(BUILD)/mypy tools/bench tools/examples tools/layers.py
	$(PYTHON) -m flake8 $(call files_named,-name '*.py')

lint-warnings:
	for compiler in gcc clang; do \
		$(MAKE) BUILD=$(BUILD)/lint-$$compiler CC=$$compiler CFLAGS=-O2 WERROR=-Werror \
			all test-programs bench-programs || exit; \
	done

lint-layers: lint-warnings
	$(PYTHON) tools/layers.py $(BUILD)/lint-gcc/obj

lint-tidy: $(TIDY_FILES:%=$(BUILD)/tidy/%)

$(BUILD)/tidy/%.c: TIDY_FLAGS = $(OWN_FLAGS) -Iusdt -Ilib/include
$(BUILD)/tidy/%.cpp: TIDY_FLAGS = -std=c++20 -Iusdt -Ilib/include
$(BUILD)/tidy/bpf/tracer.bpf.c: TIDY_FLAGS = $(BPF_FLAGS)
$(BUILD)/tidy/bpf/tracer.bpf.c: $(wildcard bpf/*.bpf.c)
$(BUILD)/tidy/%: % .clang-tidy $(call files_named,-name '*.h')
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(TIDY_FLAGS) $(ANALYZER_FLAGS) 2>$@.log || { cat $@.log; false; }
	@touch $@
