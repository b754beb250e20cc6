#include "loader/output/destination.h"

#include "loader/os/log.h"
#include "loader/os/system.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "otlp:"

bool destination_is_stdout(const struct destination *destination)
{
    return strcmp(destination->path, "-") == 0 || strcmp(destination->path, "/dev/stdout") == 0;
}

bool destination_shares_stdout(const struct destination *destination)
{
    struct stat ours, named;

    return destination_is_stdout(destination) ||
           (fstat(STDOUT_FILENO, &ours) == 0 && !S_ISCHR(ours.st_mode) &&
            stat(destination->path, &named) == 0 && is_same_inode(&ours, &named));
}

static bool url_is_http(const char *path)
{
    return strncasecmp(path, "http://", 7) == 0 || strncasecmp(path, "https://", 8) == 0;
}

bool destination_is_url(const struct destination *destination)
{
    return destination->format == &otlp_format && url_is_http(destination->path);
}

bool destination_is_stream(const struct destination *destination)
{
    struct stat status;

    return destination_is_stdout(destination) || destination_is_url(destination) ||
           (stat(destination->path, &status) == 0 && !S_ISREG(status.st_mode));
}

/* Errs towards hiding, since a password may hold characters that should have been escaped. */
struct string url_shown(const char *path)
{
    const char *scheme_end = strstr(path, "://");

    if (!scheme_end)
        return string_format("%s", path);
    const char *rest = scheme_end + strlen("://");
    const char *at = strrchr(rest, '@');
    const char *from = at ? at + 1 : rest;
    const char *to = rest + strcspn(rest, "?#");

    return string_format("%.*s%.*s", (int)(rest - path), path, from <= to ? (int)(to - from) : 3,
                         from <= to ? from : "...");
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
    return log_failure("cannot send to '%s'; only otlp takes a URL, over HTTP and not gRPC: write "
                       "otlp:http://HOST:4318 or otlp:https://HOST",
                       url_shown(spec).text);
}
