# `make CURL=no` builds without libcurl; otlp then writes only files.

CURL ?= $(if $(shell pkg-config --exists libcurl 2>/dev/null && echo found),yes,no)
ifeq ($(CURL),yes)
OWN_FLAGS += -DHAVE_CURL $(shell pkg-config --cflags libcurl 2>/dev/null)
endif

# Its name changes with the setting, which rebuilds the one file that depends on it.
$(call objects,loader/otlp/http.c): $(BUILD)/obj/curl-$(CURL)
$(BUILD)/obj/curl-$(CURL):
	@mkdir -p $(@D)
	@rm -f $(@D)/curl-*
	@touch $@
