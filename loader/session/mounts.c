#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/session/launch.h"

#include <mntent.h>
#include <poll.h>
#include <string.h>

#define MAX_WARNINGS 8
#define MAX_ATTEMPTS 4

/* Followed by its key: the mount point, a NUL, and what is mounted there. */
struct mount {
    struct table_node node;
    int surplus; /* how many more of these the command has than we do */
};

static void count_mounts(struct table *table, FILE *list, int step)
{
    char key[2 * PATH_MAX];

    rewind(list);
    for (const struct mntent *entry; (entry = getmntent(list));) {
        size_t size = (size_t)snprintf(key, sizeof key, "%.4000s%c%.4000s %.64s %d", entry->mnt_dir,
                                       0, entry->mnt_fsname, entry->mnt_type,
                                       hasmntopt(entry, MNTOPT_RO) != NULL);
        struct mount *mount = table_get(table, SIZE_MAX, sizeof *mount, key, size);

        if (mount)
            mount->surplus += step;
    }
}

/* Since the last call. */
static bool have_changed(const struct mounts *mounts)
{
    struct pollfd lists[] = {{fileno(mounts->ours), POLLPRI, 0},
                             {fileno(mounts->commands), POLLPRI, 0}};

    return poll(lists, COUNT_OF(lists), 0) > 0;
}

static void warn(struct mounts *mounts, const char *point, bool is_commands)
{
    if (mounts->warnings++ >= MAX_WARNINGS)
        return;
    log_warn("%s is mounted %s, since a launched command has a mount namespace of its own, and "
             "mounts are private here; run `mount --make-rshared /` first, or attach with -p",
             point,
             is_commands ? "for the command alone, and only until it exits"
                         : "for other processes, but not for the command");
}

static void find_differences(struct mounts *mounts, bool are_new)
{
    struct table table = {0};
    int attempts = 0;

    /* A shared mount that comes between reading the two lists would seem to be in only one. */
    do {
        table_free(&table);
        count_mounts(&table, mounts->commands, 1);
        count_mounts(&table, mounts->ours, -1);
    } while (have_changed(mounts) && ++attempts < MAX_ATTEMPTS);
    TABLE_EACH (&table, const struct mount, mount) {
        const char *point = (const char *)(mount + 1);
        size_t size = strlen(point);

        if (!mount->surplus || attempts == MAX_ATTEMPTS || table_find(&mounts->known, point, size))
            continue;
        table_add_new(&mounts->known, sizeof(struct table_node), point, size);
        if (are_new)
            warn(mounts, point, mount->surplus > 0);
    }
    table_free(&table);
}

void mounts_open(struct mounts *mounts, pid_t command)
{
    mounts->ours = setmntent("/proc/self/mounts", "r");
    mounts->commands = setmntent(proc_path(command, "mounts").text, "r");
    if (mounts->ours && mounts->commands)
        find_differences(mounts, false);
    else
        mounts_close(mounts);
}

void mounts_compare(struct mounts *mounts)
{
    if (mounts->ours && mounts->warnings < MAX_WARNINGS && have_changed(mounts))
        find_differences(mounts, true);
}

void mounts_close(struct mounts *mounts)
{
    endmntent(mounts->ours);
    endmntent(mounts->commands);
    table_free(&mounts->known);
    *mounts = (struct mounts){0};
}
