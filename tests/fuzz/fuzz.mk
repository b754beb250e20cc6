# libFuzzer targets. Corpora, logs and any crashing input go to $(BUILD)/fuzz.

FUZZ_SECONDS ?= 30
FUZZ_SEED ?= 1
FUZZ := $(BUILD)/fuzz
FUZZ_TARGETS := notes specs sql functions perf_map records capture json pool where
FUZZ_FLAGS := -O1 -g $(SANITIZE)
FUZZ_OBJECTS := $(patsubst %.c,$(FUZZ)/obj/%.o,$(UNIT_TESTED) tests/unit/support/checks.c \
	tests/unit/support/forge.c)
FUZZ_RUNS := $(FUZZ_TARGETS:%=fuzz-%)

.PHONY: fuzz $(FUZZ_RUNS)

fuzz:
	@tools/packages.sh install build test fuzz
	@$(MAKE) -s -j$$(nproc) $(FUZZ_RUNS)

$(FUZZ)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(OWN_FLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

$(FUZZ_TARGETS:%=$(FUZZ)/%): $(FUZZ)/%: $(FUZZ)/obj/tests/fuzz/%.o $(FUZZ_OBJECTS)
	$(CLANG) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBS)

$(FUZZ)/functions $(FUZZ)/notes: LIBS += -Wl,--wrap=helper_run,--wrap=cplus_demangle
$(FUZZ)/functions $(FUZZ)/notes: $(FUZZ)/obj/tests/fuzz/no_helper.o

# Each run starts from the seeds alone, so that FUZZ_SEED repeats it.
# With length control, a short run would never get past a few records.
$(FUZZ_RUNS): fuzz-%: $(FUZZ)/% tests/fuzz/seeds.sh
	rm -rf $<.corpus
	CC="$(CC)" tests/fuzz/seeds.sh $* $<.corpus
	$< -seed=$(FUZZ_SEED) -max_total_time=$(FUZZ_SECONDS) -timeout=10 -malloc_limit_mb=256 \
		-len_control=0 -artifact_prefix=$<- $<.corpus >$<.log 2>&1 || { tail -n 60 $<.log; exit 1; }
	@echo "$*: $$(tail -n 1 $<.log)"

-include $(FUZZ_OBJECTS:.o=.d) $(FUZZ_TARGETS:%=$(FUZZ)/obj/tests/fuzz/%.d)
