#include "loader/attach/coverage.h"

#include "lib/base/units.h"
#include "loader/os/files.h"
#include "loader/os/log.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/inotify.h>
#include <unistd.h>

/* A writer that may not block is refused at once, and has this long to try again. */
#define WRITER_GRACE SECOND

static void yield_to_writer(struct coverage *coverage, struct module *module)
{
    uint64_t since = clock_now();

    log_debug("%s has a writer; detaching from it", module->path);
    module->guard = GUARD_YIELDED;
    module->was_file_wide = module_arming(module, 0, false);
    modules_detach(&coverage->modules, module);
    /* While the file is still whole, so that a target that maps it is reported as blind. */
    coverage_scan(coverage, since);
    file_lease_release(module->file.fd);
    module->yielded_until = clock_now() + WRITER_GRACE;
}

/* Callers search afresh each time, since a scan can add and drop modules. */
static struct module *find(struct coverage *coverage, bool (*test)(const struct module *module))
{
    TABLE_EACH (&coverage->modules.by_inode, struct module, module) {
        if (test(module))
            return module;
    }
    return NULL;
}

static bool is_wanted(const struct module *module)
{
    return module->guard == GUARD_LEASED && file_lease_is_wanted(module->file.fd);
}

static bool is_yielded(const struct module *module)
{
    return module->guard == GUARD_YIELDED;
}

/* A lease is refused with EAGAIN for as long as there is a writer. */
static bool is_free_again(const struct module *module)
{
    return is_yielded(module) && clock_now() >= module->yielded_until &&
           file_lease_take(module->file.fd) != -EAGAIN;
}

static void take_event(struct coverage *coverage, const struct inotify_event *event)
{
    TABLE_EACH (&coverage->modules.by_inode, struct module, module) {
        if (module->watch != event->wd)
            continue;
        if (event->mask & (IN_ATTRIB | IN_MOVE_SELF))
            module->needs_look = true;
        if (event->mask & IN_MODIFY && !is_yielded(module))
            yield_to_writer(coverage, module);
        else if (event->mask & IN_CLOSE_WRITE && is_yielded(module))
            module->yielded_until = 0;
        else if (module->guard == GUARD_WATCHED && file_lease_take(module->file.fd) == 0)
            module->guard = GUARD_LEASED;
        return;
    }
}

static void attach_again(struct coverage *coverage, struct module *module)
{
    /* This keeps the lease, if there is one, until the new module has its own. */
    int fd = fcntl(module->file.fd, F_DUPFD_CLOEXEC, 0);
    bool was_file_wide = module->was_file_wide;
    uint64_t inode = module->inodes[0];
    struct string path = string_format("%s", module->path);

    log_debug("%s was rewritten; forgetting it", module->path);
    modules_drop(&coverage->modules, module);
    /* First, since it tells the builder which ends may have missed their begins. */
    coverage_scan(coverage, clock_now());
    if (was_file_wide)
        coverage_add_file(coverage, fd_path(fd).text, path.text);
    module = table_find(&coverage->modules.by_inode, &inode, sizeof inode);
    if (module && module->guard == GUARD_WATCHED && file_lease_take(module->file.fd) == -EAGAIN)
        yield_to_writer(coverage, module); /* Another has come in the meantime. */
    close_fd(&fd);
    if (!find(coverage, is_yielded))
        notices_end(&coverage->notices, OVERWRITE_REASON, clock_now());
}

void overwrite_poll(struct coverage *coverage)
{
    bool signalled = file_lease_take_signals(coverage->modules.lease_signals);
    struct inotify_event event;
    struct module *module;

    while (signalled && (module = find(coverage, is_wanted)))
        yield_to_writer(coverage, module);
    while (read(coverage->modules.inotify, &event, sizeof event) == sizeof event)
        take_event(coverage, &event);
    while ((module = find(coverage, is_free_again)))
        attach_again(coverage, module);
}
