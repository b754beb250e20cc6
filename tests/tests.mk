.PHONY: test test-all test-e2e test-viewers test-languages test-programs

PROGRAMS := $(BUILD)/programs
PROGRAM_FLAGS := -std=gnu11 -D_GNU_SOURCE -O2 -Iusdt $(WARNINGS) $(WERROR)
# Which end-to-end tests `make test` and `make test-e2e` run; see tests/e2e/pytest.ini.
MARKS ?= not viewer and not language and not guest and not slow
# Twice the cores, since a tracer spends much of its start and end waiting for the kernel.
WORKERS ?= $(shell echo $$((2 * $$(nproc))))
RUSTUP_HOME ?= $(HOME)/.rustup
PYTEST := tools/as-root.sh env CI=$(CI) PATH="$(PATH)" RUSTUP_HOME="$(RUSTUP_HOME)" \
	TRACEBPF_BUILD=$(abspath $(BUILD)) \
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) -m pytest -c tests/e2e/pytest.ini $(PYTEST_ARGS)

test-programs: $(addprefix $(PROGRAMS)/,puppet libplugin.so brief stock many waiter own_probes \
	skipped_turns churn pager leaser untidy fibers inflated culprits scenes.py) $(BUILD)/demo

$(PROGRAMS)/puppet-lld: PROGRAM_FLAGS += -fuse-ld=lld
$(PROGRAMS)/puppet $(PROGRAMS)/puppet-lld: $(wildcard tests/programs/puppet*) tests/programs/warm_up.h $(HEADER)
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -o $@ $(filter %.c,$^) -pthread

$(PROGRAMS)/libplugin.so: tests/programs/plugin.c $(HEADER)
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -shared -fPIC -o $@ $<

$(PROGRAMS)/brief: tests/programs/brief.c $(PROGRAMS)/libplugin.so
	$(CC) $(PROGRAM_FLAGS) -o $@ $< -L$(@D) -lplugin -Wl,-rpath,'$$ORIGIN'

$(addprefix $(PROGRAMS)/,waiter churn pager untidy fibers inflated culprits): $(PROGRAMS)/%: tests/programs/%.c \
		tests/programs/truth.h tests/programs/warm_up.h $(HEADER)
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -o $@ $< -pthread

ifeq ($(MACHINE),x86_64)
test-programs: $(PROGRAMS)/calls $(PROGRAMS)/puppet-lld
endif

$(PROGRAMS)/calls: tests/programs/calls.c $(HEADER)
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -o $@ $<

$(addprefix $(PROGRAMS)/,stock skipped_turns leaser): $(PROGRAMS)/%: tests/programs/%.c
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -o $@ $<

$(PROGRAMS)/own_probes: tests/programs/own_probes.c tests/programs/warm_up.h $(HEADER)
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -o $@ $< -pthread

test:
	@tools/packages.sh install build test presets culprits
	@$(MAKE) -s -j$$(nproc) all test-programs test-unit
	@$(MAKE) test-e2e

test-all:
	@$(MAKE) test MARKS='not viewer and not language and not guest'
	@$(MAKE) test-viewers test-languages
	@$(MAKE) test-kernels GUEST_MARKS='not slow' GUEST_SECONDS=7200 CLANGS='$(ALL_CLANGS)'
	@$(MAKE) test-many-cpus
	@$(MAKE) test-systemd

$(BUILD)/postgres:
	tools/postgres.sh unpack $@

$(BUILD)/postgres-%:
	tools/postgres.sh unpack-suite $@ $*

# Newer versions of PostgreSQL come from these suites, through the mirror of a Debian machine.
POSTGRES_SUITES ?= $(if $(shell grep -x ID=debian /etc/os-release),trixie testing)

$(BUILD)/prometheus:
	tools/prometheus.sh $@

test-e2e: $(BUILD)/prometheus $(BUILD)/postgres $(POSTGRES_SUITES:%=$(BUILD)/postgres-%)
	@$(MAKE) -s -j$$(nproc) all test-programs
	$(PYTEST) tests/e2e -m '$(MARKS)' -n $(WORKERS)

test-viewers:
	@tools/packages.sh install build test viewers
	@$(MAKE) -s -j$$(nproc) all test-programs
	$(PYTEST) tests/e2e -m viewer

test-languages:
	@tools/packages.sh install build test python rust go
	@$(MAKE) -s -j$$(nproc) all test-programs
	$(PYTEST) tests/e2e -m language -n $(WORKERS)

$(PROGRAMS)/scenes.py: tests/programs/python/scenes.py
	install -D -m 644 $< $@

$(PROGRAMS)/many: tests/programs/many.c $(HEADER)
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -O0 -o $@ $<

include tests/unit/unit.mk tests/fuzz/fuzz.mk tools/vm/vm.mk
