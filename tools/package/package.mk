# Installation, the Debian package and the static program. See docs/reference/install.md.

.PHONY: install uninstall deb static test-install

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
ZSHDIR ?= $(DATADIR)/zsh/site-functions
UNITDIR ?= $(PREFIX)/lib/systemd/system
# The first folder for packages that the system's Python searches under PREFIX, or else the usual one.
PYTHONDIR ?= $(shell PREFIX='$(subst ','\'',$(PREFIX))' $(PYTHON) -I tools/package/python_folder.py 2>/dev/null)

# Through the environment, a path needs no quoting.
FOLDERS := DESTDIR PREFIX BINDIR LIBDIR INCLUDEDIR DATADIR MANDIR ZSHDIR UNITDIR PYTHONDIR
$(foreach name,$(FOLDERS),$(eval install uninstall: export $(name) := $$($(name))))

VERSION := $(shell sed -n 's/.* VERSION "\(.*\)"/\1/p' lib/base/version.h)

install: all
install uninstall:
	@tools/package/install.sh $@ $(BUILD) $(VERSION)

deb:
	@tools/packages.sh install build deb
	@$(MAKE) -s -j$$(nproc) all
	@tools/package/deb.sh $(BUILD) $(VERSION)

static:
	@tools/packages.sh install build static
	@$(MAKE) -s -j$$(nproc) all $(BUILD)/tracebpf-static
	@echo "Built $(BUILD)/tracebpf-static."

# The usual objects, but without what loads code at run time: libcurl, and glibc's user look-up.
STATIC_OBJECTS := $(filter-out %/otlp/http.o,$(LOADER_OBJECTS)) $(LIB_OBJECTS) \
	$(BUILD)/obj/loader/output/otlp/http-static.o $(call objects,$(STATIC_SOURCES))
STATIC_LIBS = $(LIBS) $(shell pkg-config --static --libs libdw)

$(BUILD)/obj/loader/output/otlp/http-static.o: FILE_FLAGS := -UHAVE_CURL
$(BUILD)/obj/loader/output/otlp/http-static.o: loader/output/otlp/http.c
	@mkdir -p $(@D)
	$(COMPILE)

$(BUILD)/tracebpf-static: $(STATIC_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -static-pie -Wl,--strip-debug -o $@ $^ $(STATIC_LIBS)

# The virtual machines already prove what the tests that are not marked `host` need.
# In the minimal root, the end-to-end tests that between them use each program that the suite needs.
ROOT_TESTS := other_builds or not fast and (test_presets or test_docs or test_install or test_top \
	or test_libraries or mold or gold or bpftrace or no_system_call or https or uftrace)

test-install:
	@tools/packages.sh install roots
	PYTEST_ARGS="$(or $(PYTEST_ARGS),-k '$(ROOT_TESTS)')" tests/install/run.sh

-include $(filter-out $(LOADER_OBJECTS:.o=.d) $(LIB_OBJECTS:.o=.d),$(STATIC_OBJECTS:.o=.d))
