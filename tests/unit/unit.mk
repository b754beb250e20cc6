# Each tests/unit/*.c is a cmocka program, built and run twice: plain, and under sanitizers.

UNIT_TESTS := $(wildcard tests/unit/*.c)
UNIT_TESTED := $(LIB_SOURCES) loader/os/log.c loader/os/system.c loader/output/quota.c \
	loader/bpf/types.c loader/sources/records.c loader/sources/load.c \
	loader/os/files.c loader/os/cgroups.c loader/os/proc.c loader/attach/selectors.c \
	$(addprefix loader/symbols/,debug_file.c helper.c image.c symbols.c) \
	$(filter-out %/finder.c,$(wildcard loader/probes/*.c loader/probes/*/*.c)) \
	$(wildcard loader/sources/usdt/*.c) loader/sources/stacks/holders.c \
	$(addprefix loader/sources/fast/,approvals.c block.c clock.c merge.c pool.c)
UNIT_SHARED := $(UNIT_TESTED) $(wildcard tests/unit/support/*.c)
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

# $(1) names the flavour, and $(2) holds its compiler flags.
define unit_flavour
$(BUILD)/unit/$(1)/%.o: %.c | have-packages
	@mkdir -p $$(@D)
	$(CC) $(OWN_FLAGS) $(CPPFLAGS) $(2) -MMD -MP -c -o $$@ $$<

$(BUILD)/unit/$(1)/shared.a: $(UNIT_SHARED:%.c=$(BUILD)/unit/$(1)/%.o)
	rm -f $$@ && $(AR) rcs $$@ $$^

$(UNIT_TESTS:%.c=$(BUILD)/unit/$(1)/%): %: %.o $(BUILD)/unit/$(1)/shared.a
	$(CC) $(2) $(LDFLAGS) -o $$@ $$^ -lcmocka $(LIBS)

UNIT_PROGRAMS += $(UNIT_TESTS:%.c=$(BUILD)/unit/$(1)/%)
-include $(patsubst %.c,$(BUILD)/unit/$(1)/%.d,$(UNIT_TESTS) $(UNIT_SHARED))
endef

$(eval $(call unit_flavour,plain,-O1 -g))
$(eval $(call unit_flavour,sanitized,-O0 -g $(SANITIZE)))

UNIT_RUNS := $(UNIT_PROGRAMS:=.run)
.PHONY: test-unit $(UNIT_RUNS)

test-unit: $(UNIT_RUNS)

$(UNIT_RUNS): %.run: %
	@$< >$<.log 2>&1 || { cat $<.log; echo "FAILED: $<"; exit 1; }
	@echo "$<: $$(grep -c ' OK ]' $<.log) passed"
