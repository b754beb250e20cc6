# `make CURL=no` builds without libcurl; otlp then writes only files.

CURL_FOUND := $(if $(shell pkg-config --exists libcurl 2>/dev/null && echo found),yes,no)
# `make install` keeps the build's setting, or it would compile again, perhaps as root.
CURL_BUILT := $(patsubst $(BUILD)/obj/curl-%,%,$(wildcard $(BUILD)/obj/curl-*))
CURL := $(or $(if $(filter install,$(MAKECMDGOALS)),$(CURL_BUILT)),$(CURL_FOUND))
ifeq ($(filter yes no,$(CURL)),)
$(error CURL is '$(CURL)'; write CURL=yes or CURL=no)
endif
ifeq ($(CURL),yes)
OWN_FLAGS += -DHAVE_CURL $(shell pkg-config --cflags libcurl 2>/dev/null)
endif

# Its name changes with the setting, which rebuilds the one file that depends on it.
$(call objects,loader/output/otlp/http.c): $(BUILD)/obj/curl-$(CURL)
$(BUILD)/obj/curl-$(CURL):
	@mkdir -p $(@D)
	@rm -f $(@D)/curl-*
	@touch $@
