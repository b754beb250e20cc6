#include "loader/otlp/settings.h"

#include "lib/base/units.h"
#include "loader/log.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT (10 * SECOND)
#define MAX_MILLISECONDS INT32_MAX

struct variable {
    char name[64];
    const char *value; /* NULL if unset or empty */
};

static struct variable look_up(const char *ending)
{
    static const char *const kinds[] = {"TRACES_", ""};
    struct variable variable = {.value = NULL};

    for (size_t i = 0; i < COUNT_OF(kinds) && !variable.value; i++) {
        snprintf(variable.name, sizeof variable.name, "OTEL_EXPORTER_OTLP_%s%s", kinds[i], ending);
        const char *value = getenv(variable.name);
        variable.value = value && *value ? value : NULL;
    }
    return variable;
}

static bool is_header(struct text name, struct text value)
{
    for (size_t i = 0; i < name.size; i++) {
        if (!name.data[i] ||
            (!isalnum((unsigned char)name.data[i]) && !strchr("!#$%&'*+-.^_`|~", name.data[i])))
            return false;
    }
    for (size_t i = 0; i < value.size; i++) {
        if (iscntrl((unsigned char)value.data[i]) && value.data[i] != '\t')
            return false;
    }
    return true;
}

static bool read_headers(struct pairs *headers)
{
    struct variable variable = look_up("HEADERS");
    bool is_whole = pairs_parse(headers, variable.value);
    size_t valid = 0;

    while (valid < headers->count &&
           is_header(headers->items[valid].key, headers->items[valid].value))
        valid++;
    if (is_whole && valid == headers->count)
        return true;
    log_error("entry %zu of %s is no header; write name=value,name=value, with %%2C for a comma "
              "in a value, and no line breaks",
              valid + 1, variable.name);
    return false;
}

static bool read_timeout(uint64_t *timeout)
{
    struct variable variable = look_up("TIMEOUT");
    uint64_t count = DEFAULT_TIMEOUT / MILLISECOND;

    if (variable.value && !parse_count(variable.value, MAX_MILLISECONDS, &count)) {
        log_error("%s is '%s'; give milliseconds, such as 10000", variable.name, variable.value);
        return false;
    }
    *timeout = (count ? count : MAX_MILLISECONDS) * MILLISECOND;
    return true;
}

static bool read_compression(bool *gzip)
{
    struct variable variable = look_up("COMPRESSION");

    *gzip = variable.value && strcasecmp(variable.value, "gzip") == 0;
    if (!variable.value || *gzip || strcasecmp(variable.value, "none") == 0)
        return true;
    log_error("%s is '%s'; use gzip or none", variable.name, variable.value);
    return false;
}

static bool read_path(const char *ending, const char **path)
{
    struct variable variable = look_up(ending);

    *path = variable.value;
    if (!*path || access(*path, R_OK) == 0)
        return true;
    log_error("cannot read the file in %s: %s; give the path of a PEM file", variable.name,
              strerror(errno));
    return false;
}

bool settings_read(struct otlp_settings *settings)
{
    return read_headers(&settings->headers) && read_timeout(&settings->timeout) &&
           read_compression(&settings->gzip) && read_path("CERTIFICATE", &settings->authority) &&
           read_path("CLIENT_CERTIFICATE", &settings->certificate) &&
           read_path("CLIENT_KEY", &settings->key);
}

void settings_free(struct otlp_settings *settings)
{
    free(settings->headers.storage);
}
