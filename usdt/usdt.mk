# The libraries that go into applications. They need only libc.

MARKER_SOURCES := $(wildcard usdt/amd/*.c usdt/ffi/*.c usdt/inject/*.c)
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

# The Python package, as setup.py would build it. One extension serves every Python from 3.9.
PYTHON_INCLUDE := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))' \
	2>/dev/null)
PYTHON_FLAGS := -Iusdt -isystem $(PYTHON_INCLUDE)
PYTHON_OBJECTS := $(call objects,$(wildcard usdt/python/native/*.c))
PYTHON_FILES := $(patsubst usdt/%,$(BUILD)/%,$(wildcard usdt/python/tracebpf/*.py)) \
	$(BUILD)/python/tracebpf/py.typed

ifneq ($(wildcard $(PYTHON_INCLUDE)/Python.h),)
all: $(PYTHON_FILES) $(BUILD)/python/tracebpf/_native.abi3.so
endif

$(PYTHON_OBJECTS): FILE_FLAGS := -fPIC -fno-lto -fvisibility=hidden $(PYTHON_FLAGS)

$(BUILD)/python/tracebpf/_native.abi3.so: $(PYTHON_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ $^ -pthread

$(PYTHON_FILES): $(BUILD)/%: usdt/%
	install -D -m 644 $< $@

-include $(PYTHON_OBJECTS:.o=.d)
