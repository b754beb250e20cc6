#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/session/launch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD"

static const struct api {
    const char *name, *library, *variable;
} apis[] = {
    {"nvtx", "libtracebpf-inject.so", "NVTX_INJECTION64_PATH"},
    {"itt", "libtracebpf-inject.so", "INTEL_LIBITTNOTIFY64"},
    /* Unlike LD_LIBRARY_PATH, this also wins over a program's DT_RPATH. */
    {"amd", "libCXLActivityLogger.so", PRELOAD},
};

struct injection {
    char paths[COUNT_OF(apis)][PATH_MAX]; /* empty if not wanted */
};

bool inject_parse(const char *list, unsigned *set)
{
    do {
        size_t size = strcspn(list, ",");
        size_t i = 0;

        while (i < COUNT_OF(apis) &&
               (strlen(apis[i].name) != size || strncmp(apis[i].name, list, size) != 0))
            i++;
        if (i == COUNT_OF(apis))
            return log_failure("--inject: '%.*s' is not nvtx, itt or amd; join several with commas",
                               (int)size, list);
        *set |= 1U << i;
        list += size;
    } while (*list++);
    return true;
}

static bool find_in(const char *folder, const char *below, const char *library, char *path)
{
    return realpath(string_format("%s%s/%s", folder, below, library).text, path) != NULL;
}

/* `make install` leaves links in the last place if the libraries go elsewhere, such as lib64. */
static bool find_library(const struct api *api, char *path)
{
    static const char *const places[] = {"", "/../lib", "/../lib/tracebpf"};
    char folder[PATH_MAX] = "";

    if (readlink("/proc/self/exe", folder, sizeof folder - 1) > 0 && strrchr(folder, '/'))
        *strrchr(folder, '/') = 0;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (find_in(folder, places[i], api->library, path))
            return true;
    }
    return log_failure(
        "--inject %s needs %s, which is not in %s or %s/../lib; copy it there from the "
        "build folder",
        api->name, api->library, folder, folder);
}

struct injection *inject_find(unsigned set)
{
    struct injection *injection = calloc(1, sizeof *injection);

    if (!injection)
        log_error("out of memory");
    for (size_t i = 0; injection && i < COUNT_OF(apis); i++) {
        if (set & 1U << i && !find_library(&apis[i], injection->paths[i])) {
            free(injection);
            return NULL;
        }
    }
    return injection;
}

/* NVTX and ITT say nothing when they cannot load a library, which would leave an empty trace. */
static bool check_loadable(const struct api *api, const char *path)
{
    struct statvfs mount;

    if (access(path, R_OK))
        return log_failure(
            "--inject %s: the command's user (uid %u) cannot read %s: %s; copy tracebpf and "
            "its libraries to a folder that this user can enter",
            api->name, getuid(), path, strerror(errno));
    return statvfs(path, &mount) || !(mount.f_flag & ST_NOEXEC) ||
           log_failure("--inject %s: %s is on a noexec mount; move it", api->name, path);
}

static bool set_variable(const struct api *api, const char *value)
{
    if (!value || setenv(api->variable, value, 1))
        return log_failure("out of memory");
    log_debug("the command gets %s=%s", api->variable, value);
    return true;
}

/* Last, so that what the user preloads keeps its place. */
static bool add_preload(const struct api *api, const char *path, const char *earlier)
{
    char *joined = NULL;

    if (strpbrk(path, " :"))
        return log_failure("--inject %s: " PRELOAD
                           " cannot hold a path with a space or a colon, such as "
                           "%s; move tracebpf and its libraries",
                           api->name, path);
    bool set = set_variable(
        api, asprintf(&joined, "%s%s%s", earlier, *earlier ? ":" : "", path) < 0 ? NULL : joined);
    free(joined);
    return set;
}

static bool apply(const struct api *api, const char *path)
{
    const char *earlier = getenv(api->variable);
    char resolved[PATH_MAX];

    earlier = earlier ? earlier : "";
    if (strcmp(api->variable, PRELOAD) == 0)
        return add_preload(api, path, earlier);
    if (!*earlier || (realpath(earlier, resolved) && strcmp(resolved, path) == 0))
        return set_variable(api, path);
    return log_failure(
        "--inject %s: %s is already set to %s, and a program can load only one; unset it, or "
        "leave %s out",
        api->name, api->variable, earlier, api->name);
}

bool inject_apply(const struct injection *injection)
{
    for (size_t i = 0; i < COUNT_OF(apis); i++) {
        const char *path = injection->paths[i];

        if (*path && !(check_loadable(&apis[i], path) && apply(&apis[i], path)))
            return false;
    }
    return true;
}
