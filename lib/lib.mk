# libtracebpf.so, from the same objects as the command.

# Links a rule's objects into a library that exports only what the rule's .map file lists.
LINK_SHARED = $(CC) $(CFLAGS) $(LDFLAGS) -fPIC -shared -o $@ $(filter %.o,$^) -Wl,-soname,$(@F) \
	-Wl,--version-script=$(filter %.map,$^),--gc-sections,--as-needed,-z,relro,-z,now

all: $(BUILD)/libtracebpf.so $(BUILD)/include/tracebpf/trace.h

# Hidden symbols keep position-independent code as fast as an executable's.
$(LIB_OBJECTS): FILE_FLAGS += -fPIC -fvisibility=hidden
$(LIB_OBJECTS): lib/lib.mk

$(BUILD)/libtracebpf.so.1: $(LIB_OBJECTS) lib/api/exports.map
	$(LINK_SHARED) $(filter-out -lbpf -lelf,$(LIBS))

$(BUILD)/libtracebpf.so: %: %.1
	ln -sf $(<F) $@

$(BUILD)/include/tracebpf/trace.h: lib/include/tracebpf/trace.h
	install -D -m 644 $< $@
