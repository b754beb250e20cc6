#include "loader/output/otlp/receiver.h"

#include "lib/base/units.h"
#include "loader/os/log.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT (10 * SECOND)
#define MAX_MILLISECONDS INT32_MAX

/* Returns NULL after setting the result, or else what is wrong with the value. */
typedef const char *parser(const char *value, void *result);

/* Tries OTEL_EXPORTER_OTLP_TRACES_x, then OTEL_EXPORTER_OTLP_x. Bad values are ignored. */
static void read_variable(const char *ending, parser *parse, void *result)
{
    static const char *const kinds[] = {"TRACES_", ""};

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct string name = string_format("OTEL_EXPORTER_OTLP_%s%s", kinds[i], ending);
        const char *value = getenv(name.text);
        if (!value || !*value)
            continue;
        const char *problem = parse(value, result);
        if (!problem)
            return;
        log_warn("ignoring %s, which %s", name.text, problem);
    }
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

static const char *parse_headers(const char *value, void *result)
{
    struct pairs *headers = result;
    bool is_valid = pairs_parse(headers, value);

    for (size_t i = 0; i < headers->count; i++)
        is_valid &= is_header(headers->items[i].key, headers->items[i].value);
    if (is_valid)
        return NULL;
    free(headers->storage);
    headers->storage = NULL;
    headers->count = 0;
    return "is no list of headers; write name=value,name=value, with %2C for a comma in a value, "
           "and no line breaks";
}

static const char *parse_timeout(const char *value, void *result)
{
    uint64_t count;

    if (!parse_count(value, MAX_MILLISECONDS, &count))
        return "is no time; give milliseconds, such as 10000";
    *(uint64_t *)result = (count ? count : MAX_MILLISECONDS) * MILLISECOND;
    return NULL;
}

static const char *parse_compression(const char *value, void *result)
{
    bool *gzip = result;

    *gzip = strcasecmp(value, "gzip") == 0;
    return *gzip || strcasecmp(value, "none") == 0 ? NULL : "is unknown; use gzip or none";
}

static const char *parse_path(const char *value, void *result)
{
    if (access(value, R_OK))
        return "names no readable file; give the path of a PEM file";
    *(const char **)result = value;
    return NULL;
}

void settings_read(struct otlp_settings *settings)
{
    *settings = (struct otlp_settings){.timeout = DEFAULT_TIMEOUT};
    read_variable("HEADERS", parse_headers, &settings->headers);
    read_variable("TIMEOUT", parse_timeout, &settings->timeout);
    read_variable("COMPRESSION", parse_compression, &settings->gzip);
    read_variable("CERTIFICATE", parse_path, &settings->ca_file);
    read_variable("CLIENT_CERTIFICATE", parse_path, &settings->certificate);
    read_variable("CLIENT_KEY", parse_path, &settings->key);
}
