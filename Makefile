# make               build build/tracebpf; installs nothing, and needs no root
# make demo          trace an example program, and name the culprit of its slow requests
# make install       into PREFIX (/usr/local), below DESTDIR; `make uninstall` undoes it
# make deb           build a Debian package
# make static        build build/tracebpf-static, one file to copy to a server
# make test          unit, property and end-to-end tests
# make test-languages  the Python and Rust packages, as their users install them, and the Go example
# make test-viewers  have Perfetto's importer judge our traces
# make test-kernels  the tests that a kernel can change, on Debian's kernels and arm64, in QEMU
# make test-all      every test here and in those guests; run it after a change to bpf/ or usdt/
# make test-install  prove the README and each way to install, in minimal Debian roots
# make fuzz          fuzz each reader of untrusted bytes for FUZZ_SECONDS each
# make lint          formatting, static analysis, warnings and layers; `make format` mends the first
# make bench         measure the speed targets against other tracers
#
# All but `make`, `install` and `uninstall` first install the Debian packages that they lack.

BUILD ?= build
CLANG ?= clang
# On x86, gcc clears structs with `rep stos`, which takes longer than the rest of opening a span.
QUICK_CLEAR := $(shell $(CC) -mstringop-strategy=libcall -E -x c /dev/null >/dev/null 2>&1 && \
	echo -mstringop-strategy=libcall)
# A vector load of two members that were just stored one by one stalls the CPU.
CFLAGS ?= -O2 -g -flto=auto -fno-tree-slp-vectorize -D_FORTIFY_SOURCE=2 -fstack-protector-strong \
	$(QUICK_CLEAR)
LDFLAGS ?= -Wl,-z,relro,-z,now
PYTHON := /usr/bin/python3
CARGO = CARGO_TARGET_DIR=$(abspath $(BUILD))/cargo $(CURDIR)/tools/cargo.sh
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes
OWN_FLAGS := -std=gnu11 -D_GNU_SOURCE -I. $(WARNINGS) $(WERROR)
LIBS := -lbpf -lcapstone -ldw -lelf -liberty -ljson-c -lz -lm -pthread

MACHINE := $(shell uname -m)
BPF_ARCH ?= $(if $(filter aarch64,$(MACHINE)),arm64,x86)
BPF_FLAGS := -target bpf -mcpu=v3 -std=gnu11 -O2 -g -I. -D__TARGET_ARCH_$(BPF_ARCH) \
	$(filter -I%,$(CPPFLAGS) $(CFLAGS)) -idirafter /usr/include/$(MACHINE)-linux-gnu $(WARNINGS) $(WERROR)

HEADER := usdt/tracebpf.h $(wildcard usdt/tracebpf/*.h)
LIB_SOURCES := $(wildcard lib/*/*.c lib/*/*/*.c) $(BUILD)/html_page.c
STATIC_SOURCES := $(wildcard loader/os/static/*.c)
LOADER_SOURCES := $(filter-out $(STATIC_SOURCES),$(wildcard loader/*/*.c loader/*/*/*.c))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
LIB_OBJECTS := $(call objects,$(LIB_SOURCES))
LOADER_OBJECTS := $(call objects,$(LOADER_SOURCES))
# What a file cannot do without comes after the user's flags.
COMPILE = $(CC) $(OWN_FLAGS) $(CPPFLAGS) $(CFLAGS) $(FILE_FLAGS) -MMD -MP -c -o $@ $<

.PHONY: all have-packages lib bpf demo bench clean
.DELETE_ON_ERROR:
MAKEFLAGS += --no-print-directory

all: $(BUILD)/tracebpf
lib: $(LIB_OBJECTS)
bpf: $(BUILD)/tracer.bpf.o

have-packages:
	@tools/packages.sh check build

$(BUILD)/tracebpf: $(LOADER_OBJECTS) $(LIB_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/obj/%.o: %.c | have-packages
	@mkdir -p $(@D)
	$(COMPILE)

$(BUILD)/tracer.bpf.o: bpf/tracer.bpf.c | have-packages
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -MMD -MP -c -o $@ $<

# These define symbols in assembly, which link-time optimisation would lose track of.
$(call objects,loader/bpf/features.c): FILE_FLAGS := -fno-lto
$(call objects,loader/bpf/program.c): FILE_FLAGS := -fno-lto -Wa,-I$(BUILD)
$(call objects,loader/bpf/program.c): $(BUILD)/tracer.bpf.o
$(call objects,loader/probes/specs/presets.c): FILE_FLAGS := -fno-lto
$(call objects,loader/probes/specs/presets.c): $(wildcard loader/probes/presets/*)

$(BUILD)/demo: tools/demo.c $(HEADER)
	@mkdir -p $(@D)
	$(CC) $(OWN_FLAGS) -Iusdt $(CPPFLAGS) $(CFLAGS) -fno-lto $(LDFLAGS) -o $@ $< -pthread

demo:
	@tools/packages.sh install build
	@$(MAKE) -s -j$$(nproc) all $(BUILD)/demo
	tools/as-root.sh $(BUILD)/tracebpf --why -o demo.html -o demo.json -- $(BUILD)/demo --fault lock

clean:
	rm -rf $(BUILD)

include lib/lib.mk lib/formats/html/html.mk loader/output/otlp/otlp.mk usdt/usdt.mk
include tests/tests.mk tools/lint.mk tools/bench/bench.mk tools/package/package.mk
-include $(LIB_OBJECTS:.o=.d) $(LOADER_OBJECTS:.o=.d) $(BUILD)/tracer.bpf.d
