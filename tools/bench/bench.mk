# make bench BENCH_ARGS="--quick flood scale" runs some groups, briefly. --help lists them.

BENCH := $(BUILD)/bench
BENCH_SOURCES := tools/bench/programs
BENCH_HEADERS := $(wildcard $(BENCH_SOURCES)/*.h) $(HEADER)
BENCH_WORKLOADS := $(addprefix $(BENCH)/,loop lttng_loop uftrace_loop flood many_markers crowd \
	service queries switches paced worker steps server spinner empty_hooks ring_lock interleaved shop)
# Not CFLAGS: the targets are stated for plain -O2.
BENCH_FLAGS = $(OWN_FLAGS) -O2 -Iusdt

.PHONY: bench-programs $(BENCH)/rust_loop

bench:
	@tools/packages.sh install build bench rust
	@$(MAKE) -s -j$$(nproc) all bench-programs $(BENCH)/rust_loop $(BUILD)/postgres
	@tools/as-root.sh env PATH="$(PATH)" PYTHONPATH=tools $(PYTHON) -B -m bench --build $(BUILD) $(BENCH_ARGS)

bench-programs: $(BENCH_WORKLOADS) $(BENCH)/uftrace_service $(BENCH)/sizes.o $(BENCH)/empty_probe

$(BENCH)/lttng_loop: BENCH_EXTRA := -llttng-ust -ldl
$(BENCH)/uftrace_loop: BENCH_EXTRA := -pg
$(BENCH)/empty_hooks $(BENCH)/ring_lock: BENCH_EXTRA := -lbpf
# So that two loops do not differ by where they happen to lie in a cache line.
$(BENCH)/loop: BENCH_EXTRA := -falign-loops=64

$(BENCH_WORKLOADS): $(BENCH)/%: $(BENCH_SOURCES)/%.c $(BENCH_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(BENCH_FLAGS) -o $@ $< -pthread $(BENCH_EXTRA)

$(BENCH)/uftrace_service: $(BENCH_SOURCES)/service.c $(BENCH_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(BENCH_FLAGS) -pg -DTRACEBPF_DISABLE -o $@ $<

$(BENCH)/rust_loop:
	cd $(BENCH_SOURCES)/rust && $(CARGO) build -q --release
	install -D $(BUILD)/cargo/release/rust_loop $@

$(BENCH)/sizes.o: $(BENCH_SOURCES)/sizes.c $(BENCH_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(BENCH_FLAGS) -c -o $@ $<

$(BENCH)/empty_probe: $(call objects,$(BENCH_SOURCES)/empty_probe.c) \
		$(filter-out %/main.o,$(LOADER_OBJECTS)) $(LIB_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

-include $(BUILD)/obj/$(BENCH_SOURCES)/empty_probe.d
