#include "loader/os/proc.h"

#include "loader/os/log.h"
#include "loader/os/system.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

bool proc_is_ours(void)
{
    if (strtol(link_target("/proc/self").text, NULL, 10) == getpid())
        return true;
    return log_failure(
        "/proc is missing or belongs to another PID namespace; mount a fresh one, as "
        "`unshare --mount-proc` does");
}

/* The kernel escapes line breaks in the name, so a process cannot forge a field. */
static const char *field(const char *status, const char *key)
{
    const char *found = strstr(status, key);

    return found ? found + strlen(key) : "";
}

static unsigned long last_number(const char *line)
{
    const char *tab = memrchr(line, '\t', strcspn(line, "\n"));

    return strtoul(tab ? tab : line, NULL, 10);
}

bool proc_info(pid_t id, struct process_info *info)
{
    char status[8192];

    if (!read_small_file(proc_path(id, "status").text, status, sizeof status))
        return false;
    const char *name = field(status, "Name:\t");
    const char *threads = field(status, "\nThreads:\t");
    *info = (struct process_info){.pid = (pid_t)strtol(field(status, "\nTgid:\t"), NULL, 10),
                                  .parent = (pid_t)strtol(field(status, "\nPPid:\t"), NULL, 10),
                                  .inner_pid = (pid_t)last_number(field(status, "\nNStgid:\t")),
                                  .user = (uid_t)last_number(field(status, "\nUid:\t")),
                                  .leader_exited = *field(status, "\nState:\t") == 'Z',
                                  .threads = (unsigned)strtoul(threads, NULL, 10)};
    snprintf(info->name, sizeof info->name, "%.*s", (int)strcspn(name, "\n"), name);
    return info->pid && !(info->leader_exited && info->threads <= 1);
}

bool proc_exists(pid_t pid)
{
    return getpgid(pid) >= 0 || errno != ESRCH;
}

/* Returns the next entry that is a number, or 0. */
static pid_t next_id(DIR *folder)
{
    uint64_t id;

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (parse_count(entry->d_name, INT_MAX, &id))
            return (pid_t)id;
    }
    return 0;
}

void proc_each(void (*visit)(void *context, pid_t pid), void *context)
{
    DIR *folder = opendir("/proc");
    pid_t self = getpid();

    for (pid_t pid; (pid = next_id(folder));) {
        if (pid != self)
            visit(context, pid);
    }
    if (folder)
        closedir(folder);
}

struct string proc_mapping_path(const struct mapping *mapping)
{
    return string_format("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, mapping->tid, mapping->start,
                         mapping->end);
}

/* A line is "start-end permissions offset major:minor inode path". */
static bool parse_mapping(char *line, struct mapping *mapping)
{
    mapping->start = strtoull(line, &line, 16);
    mapping->end = strtoull(line + 1, &line, 16);
    if (strnlen(line, 6) < 6 || line[3] != 'x')
        return false;
    mapping->offset = strtoull(line + 5, &line, 16);
    unsigned major = (unsigned)strtoul(line, &line, 16);
    mapping->device = makedev(major, (unsigned)strtoul(line + 1, &line, 16));
    mapping->inode = strtoull(line, &line, 10);
    line[strcspn(line, "\n")] = 0;
    mapping->path = line + strspn(line, " ");
    return mapping->inode != 0;
}

struct maps_walk {
    struct mapping mapping;
    mapping_visitor *visit;
    void *context;
};

static void take_line(void *context, char *line)
{
    struct maps_walk *walk = context;

    if (parse_mapping(line, &walk->mapping))
        walk->visit(walk->context, &walk->mapping);
}

/* Returns whether the thread has any memory, or a negative errno. */
static int read_maps(pid_t pid, pid_t tid, mapping_visitor *visit, void *context)
{
    return each_map_line(tid, take_line,
                         &(struct maps_walk){{.pid = pid, .tid = tid}, visit, context});
}

int proc_each_mapping(pid_t pid, mapping_visitor *visit, void *context)
{
    int result = read_maps(pid, pid, visit, context);

    if (result == 1 || result == -EACCES || result == -EPERM)
        return result < 0 ? result : 0;
    DIR *threads = opendir(proc_path(pid, "task").text);
    if (!threads)
        return -errno;
    for (pid_t tid; result != 1 && (tid = next_id(threads));)
        result = tid == pid ? 0 : read_maps(pid, tid, visit, context);
    closedir(threads);
    return 0;
}
