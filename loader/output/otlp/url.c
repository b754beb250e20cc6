#include "loader/output/otlp/url.h"

#include "loader/os/log.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define PREFIX "otlp:"

bool url_is_http(const char *path)
{
    return strncasecmp(path, "http://", 7) == 0 || strncasecmp(path, "https://", 8) == 0;
}

/* Errs towards hiding, since a password may hold characters that should have been escaped. */
struct shown_url url_shown(const char *path)
{
    struct shown_url shown;
    const char *scheme_end = strstr(path, "://");

    if (!scheme_end) {
        snprintf(shown.text, sizeof shown.text, "%s", path);
        return shown;
    }
    const char *rest = scheme_end + strlen("://");
    const char *at = strrchr(rest, '@');
    const char *from = at ? at + 1 : rest;
    const char *to = rest + strcspn(rest, "?#");

    snprintf(shown.text, sizeof shown.text, "%.*s%.*s", (int)(rest - path), path,
             from <= to ? (int)(to - from) : 3, from <= to ? from : "...");
    return shown;
}

static bool is_host_and_port(const char *path)
{
    const char *colon = path + strcspn(path, ":/");
    size_t digits = *colon == ':' ? strspn(colon + 1, "0123456789") : 0;

    return digits && (colon[1 + digits] == 0 || colon[1 + digits] == '/');
}

bool url_check_output(const char *spec)
{
    bool is_otlp = strncmp(spec, PREFIX, strlen(PREFIX)) == 0;
    const char *path = is_otlp ? spec + strlen(PREFIX) : spec;

    if (is_otlp ? url_is_http(path) || (!strstr(path, "://") && !is_host_and_port(path))
                : !strstr(path, "://"))
        return true;
    log_error("cannot send to '%s'; only otlp takes a URL, over HTTP and not gRPC: write "
              "otlp:http://HOST:4318 or otlp:https://HOST",
              url_shown(spec).text);
    return false;
}
