# The end-to-end tests on Debian's kernels, in QEMU. See docs/internals/testing.md.

.PHONY: test-kernels test-many-cpus test-systemd guests arm64-programs

VM := $(BUILD)/vm
# Each is a suite, which stands for its cloud kernel, and an architecture. The slowest come first.
# With .0 or .1 after it, a guest runs half of the tests, so that no processor has to stand idle.
GUESTS ?= testing-arm64 testing-amd64 bookworm-amd64 trixie-amd64
GUEST_MARKS ?= kernel
export GUEST_SECONDS ?= 900
# Releases of clang from conda-forge, whose BPF objects the guests load besides our own.
CLANGS ?= $(if $(CI)$(shell command -v micromamba),newest)
ALL_CLANGS := $(if $(CLANGS),15 16 17 18 19 20 21 22 newest)
GUEST_PACKAGES := busybox-static dash mount util-linux python3-pytest libstdc++6 \
	libbpf-dev libcapstone-dev libdw-dev libiberty-dev libjson-c-dev libxxhash-dev uthash-dev \
	systemtap-sdt-dev libpython3-dev
ARM64_SYSTEM := $(abspath $(VM)/system-arm64)

test-kernels:
	@tools/packages.sh install build test kernels arm64
	@$(MAKE) -s -j$$(nproc) guests
	MARKS='$(GUEST_MARKS)' tools/vm/run.sh $(BUILD) $(GUESTS)

test-many-cpus:
	@$(MAKE) test-kernels GUESTS=testing-amd64 CLANGS= GUEST_MARKS=many_cpus GUEST_CPUS=8

# The oldest and the newest kernel, which differ in the capabilities that they want.
test-systemd: all $(VM)/system-systemd
	rm -rf $(VM)/with-systemd
	cp -a $(VM)/system-systemd $(VM)/with-systemd
	@$(MAKE) -s install DESTDIR=$(abspath $(VM))/with-systemd PREFIX=/usr DATADIR=/opt
	install -D -m 644 -t $(VM)/with-systemd/etc/systemd/system tools/vm/tests.service
	printf '%032d\n' 1 >$(VM)/with-systemd/etc/machine-id # or it asks questions at its first boot
	tools/vm/system.sh $(VM)/with-systemd >$(VM)/with-systemd.cpio
	@$(MAKE) test-kernels GUESTS='testing-amd64 bookworm-amd64' CLANGS= GUEST_MARKS=systemd \
		GUEST_EXTRA=$(abspath $(VM))/with-systemd.cpio

guests: all test-programs $(addprefix $(VM)/kernel-,$(basename $(GUESTS))) $(VM)/system-amd64.cpio \
	$(CLANGS:%=$(BUILD)/clangs/%) \
	$(if $(findstring -arm64,$(GUESTS)),arm64-programs $(VM)/system-arm64.cpio)

$(VM)/kernel-%:
	tools/vm/debian.sh kernel $(subst -, ,$*) $@

# From this machine's own suite, whose libraries the tracer is built against.
.PRECIOUS: $(VM)/system-%
$(VM)/system-amd64 $(VM)/system-arm64: $(VM)/system-%:
	tools/vm/debian.sh system own $* $@ $(GUEST_PACKAGES)

$(VM)/system-systemd:
	tools/vm/debian.sh system own amd64 $@ systemd

$(VM)/system-%.cpio: $(VM)/system-% tools/vm/system.sh
	tools/vm/system.sh $< >$@

.PRECIOUS: $(VM)/clang-%/bin/clang
$(VM)/clang-%/bin/clang:
	micromamba create -y -q -p $(abspath $(VM)/clang-$*) -c conda-forge $(subst =newest,,clang=$*)

# The tracer, with nothing changed but the object that it embeds.
$(BUILD)/clangs/%: $(VM)/clang-%/bin/clang $(BUILD)/tracebpf
	@mkdir -p $(@D)
	$< $(BPF_FLAGS) -idirafter /usr/include -c -o $(VM)/clang-$*/tracer.bpf.o bpf/tracer.bpf.c
	$(CC) $(OWN_FLAGS) $(CPPFLAGS) -Wa,-I$(VM)/clang-$* -c -o $(VM)/clang-$*/program.o \
		loader/bpf/program.c
	$(CC) $(CFLAGS) $(LDFLAGS) -s -o $@ $(VM)/clang-$*/program.o $(LIB_OBJECTS) \
		$(filter-out %/bpf/program.o,$(LOADER_OBJECTS)) $(LIBS)

arm64-programs: $(VM)/system-arm64
	@$(MAKE) BUILD=$(BUILD)/arm64 CC='aarch64-linux-gnu-gcc --sysroot=$(ARM64_SYSTEM)' \
		MACHINE=aarch64 CURL=no WERROR=-Werror \
		CFLAGS='-O2 -I$(ARM64_SYSTEM)/usr/include/aarch64-linux-gnu' \
		all test-programs
