# The libraries that go into applications. They need only libc.

MARKER_SOURCES := $(wildcard usdt/*/*.c)
MARKER_OBJECTS := $(call objects,$(MARKER_SOURCES))
MARKER_HEADERS := $(patsubst usdt/%,$(BUILD)/include/%,$(wildcard usdt/*.h usdt/tracebpf/*.h))
MARKER_LIBRARIES := $(BUILD)/libCXLActivityLogger.so $(BUILD)/libtracebpf-markers.so \
	$(BUILD)/libtracebpf-inject.so

all lib: $(MARKER_LIBRARIES) $(MARKER_HEADERS)

$(MARKER_OBJECTS): FILE_FLAGS := -fPIC -fno-lto -fvisibility=default

# No number in this soname: existing programs ask for AMD's, which has none.
$(BUILD)/libCXLActivityLogger.so: $(call objects,$(wildcard usdt/amd/*.c)) usdt/amd/exports.map
	$(LINK_SHARED)

# Never unloaded: threads keep its destructor, and programs its handles.
$(BUILD)/libtracebpf-inject.so: $(call objects,$(wildcard usdt/inject/*.c)) usdt/inject/exports.map
	$(LINK_SHARED) -Wl,-z,nodelete -pthread -ldl

$(BUILD)/libtracebpf-markers.so.1: $(call objects,usdt/ffi/markers.c) usdt/ffi/exports.map
	$(LINK_SHARED)

$(BUILD)/libtracebpf-markers.so: %: %.1
	ln -sf $(<F) $@

$(MARKER_HEADERS): $(BUILD)/include/%: usdt/%
	install -D -m 644 $< $@

-include $(MARKER_OBJECTS:.o=.d)
