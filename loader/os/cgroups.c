#include "loader/os/cgroups.h"

#include "loader/os/system.h"

#include <dirent.h>
#include <fnmatch.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>

static const struct mntent *next_mount(FILE *mounts)
{
    const struct mntent *mount;

    while (mounts && (mount = getmntent(mounts))) {
        if (strcmp(mount->mnt_type, "cgroup") == 0 || strcmp(mount->mnt_type, "cgroup2") == 0)
            return mount;
    }
    return NULL;
}

/* A line of /proc/self/cgroup is "ID:CONTROLLER,...:PATH", and a mount has those as options. */
static int hierarchy_of(const struct mntent *mount)
{
    char lines[8192];

    read_small_file("/proc/self/cgroup", lines, sizeof lines);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        int id = (int)strtol(strsep(&line, ":"), NULL, 10);
        const char *controller = strsep(&line, ",:");

        if (id && controller && hasmntopt(mount, controller))
            return id;
    }
    return 0;
}

/* With one slash before each part, and none after the last. */
static struct string normalise(const char *path)
{
    struct string normal = {""};

    for (size_t size; *(path += strspn(path, "/")); path += size) {
        size = strcspn(path, "/");
        string_append(normal.text, "/%.*s", (int)size, path);
    }
    return *normal.text ? normal : string_format("/");
}

struct cgroup_path cgroups_resolve(const char *word)
{
    struct cgroup_path found = {ANY_HIERARCHY, normalise(word)};
    struct string given = found.path;

    if (fnmatch("+([0-9]):*([!/]):/*", word, FNM_EXTMATCH) == 0)
        return (struct cgroup_path){(int)strtol(word, NULL, 10), normalise(strchr(word, '/'))};

    FILE *mounts = *word == '/' ? setmntent("/proc/self/mounts", "re") : NULL;
    for (const struct mntent *mount; (mount = next_mount(mounts));) {
        size_t size = strlen(mount->mnt_dir);

        if (strncmp(given.text, mount->mnt_dir, size) == 0 && strchr("/", given.text[size]))
            found = (struct cgroup_path){hierarchy_of(mount), normalise(given.text + size)};
    }
    if (mounts)
        endmntent(mounts);
    return found;
}

/* NOLINTNEXTLINE(misc-no-recursion): it ends where a path gets too long to open */
static void visit_folder(const char *mount, const char *path,
                         void (*visit)(void *context, const char *path), void *context)
{
    DIR *folder = opendir(string_format("%s%s", mount, path).text);

    visit(context, *path ? path : "/");
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char *inner;

        if (entry->d_type != DT_DIR || entry->d_name[0] == '.' ||
            asprintf(&inner, "%s/%s", path, entry->d_name) < 0)
            continue;
        visit_folder(mount, inner, visit, context);
        free(inner);
    }
    if (folder)
        closedir(folder);
}

void cgroups_each(int hierarchy, void (*visit)(void *context, const char *path), void *context)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");

    for (const struct mntent *mount; (mount = next_mount(mounts));) {
        if (hierarchy == ANY_HIERARCHY || hierarchy == hierarchy_of(mount))
            visit_folder(mount->mnt_dir, "", visit, context);
    }
    if (mounts)
        endmntent(mounts);
}
