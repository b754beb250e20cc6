#include "loader/attach/modules.h"

#include "lib/base/units.h"
#include "loader/attach/doors.h"
#include "loader/log.h"
#include "loader/probes/patience.h"
#include "loader/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

#define MAX_TOTAL_SITES (8 * (size_t)MAX_SITES)
#define SLOW_DETACH_SITES 50

static void remove_module(struct modules *modules, struct module *module, struct links *closing)
{
    while (module->armings) {
        struct arming *arming = module->armings;
        module->armings = arming->next;
        links_move(closing, &arming->links);
        free(arming);
    }
    if (modules->program->doors) {
        doors_set(modules->program->doors, module->id, (struct door){0});
        __sync_fetch_and_add(&modules->program->shared->holds, 1);
    }
    inotify_rm_watch(modules->inotify, module->watch);
    modules->site_count -= module->file.probes.count;
    table_remove(&modules->by_inode, module);
    close_fd(&module->file.fd);
    probes_free(&module->file.probes);
    free(module);
}

static void drop_rewritten(struct modules *modules, struct module *module)
{
    struct links closing = {0};

    log_debug("%s was rewritten; detaching from it", module->path);
    finder_clear(&modules->finder);
    remove_module(modules, module, &closing);
    links_close(&closing);
}

static struct module *add_module(struct modules *modules, struct found_file *file, const char *path,
                                 const uint64_t inodes[2])
{
    struct module *module = malloc(sizeof *module + strlen(path) + 1);

    if (!module)
        return NULL;
    *module = (struct module){.inodes = {inodes[0], inodes[1]}, .file = *file};
    memcpy(module->path, path, strlen(path) + 1);
    if (!table_add(&modules->by_inode, module, module->inodes, sizeof module->inodes[0])) {
        free(module);
        return NULL;
    }
    module->id = ++modules->last_id;
    module->watch = inotify_add_watch(modules->inotify, fd_path(file->fd).text, IN_MODIFY);
    if (module->watch < 0)
        log_warn("cannot watch %s for changes (%s); do not overwrite it in place while tracing",
                 path, strerror(errno));
    modules->site_count += file->probes.count;
    file->fd = -1;
    file->probes = (struct probes){0};
    return module;
}

static int keep_file(void *context, struct found_file *file, const char *path, void **value)
{
    struct modules *modules = context;
    uint64_t inodes[2];
    int error = program_inodes(modules->program, file->fd, inodes);

    if (error)
        return error;
    struct module *known = table_find(&modules->by_inode, inodes, sizeof inodes[0]);
    if (known && known->file.stamp.size == file->stamp.size &&
        known->file.stamp.modified == file->stamp.modified) {
        *value = known;
        return 0;
    }
    if (known)
        drop_rewritten(modules, known);
    if (modules->last_id == MAX_MODULES - 1 ||
        modules->site_count + file->probes.count > MAX_TOTAL_SITES)
        return -E2BIG;
    *value = add_module(modules, file, path, inodes);
    return *value ? 0 : -ENOMEM;
}

void modules_init(struct modules *modules, const struct program *program)
{
    *modules = (struct modules){.program = program,
                                .finder = {.keep = keep_file, .context = modules},
                                .inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)};
}

const struct arming *module_arming(const struct module *module, pid_t pid)
{
    const struct arming *arming = module->armings;

    while (arming && arming->pid != pid)
        arming = arming->next;
    return arming;
}

/* Links that take over from those for a PID must be on the same sites. */
static bool choose_fast(const struct modules *modules, const struct module *module, pid_t pid)
{
    const struct probes *probes = &module->file.probes;

    if (!modules->program->doors)
        return false;
    if (!probes->has_fast) {
        if (!module->armings)
            log_warn("%s is traced through the kernel: --fast needs markers from this version of "
                     "tracebpf.h",
                     module->path);
        return false;
    }
    bool is_ours = doors_claim(module->file.fd, pid);
    if (!pid && module->armings)
        return module->armings->fast;
    if (is_ours)
        doors_set(modules->program->doors, module->id,
                  (struct door){module->file.fd, probes->door.offset, probes->door.semaphore});
    else
        log_warn("%s is traced through the kernel: another tracer is using --fast on it",
                 module->path);
    return is_ours;
}

static bool is_wanted(const struct site *site, bool fast)
{
    return site->stock || (site->probe == PROBE_FAST) == fast;
}

static size_t count_wanted(const struct probes *probes, bool fast)
{
    size_t count = 0;

    for (size_t i = 0; i < probes->count; i++)
        count += is_wanted(&probes->sites[i], fast);
    return count;
}

static uint64_t probe_offset(const struct modules *modules, const struct site *site)
{
    return site->offset + (site->long_nop && modules->program->features.optimised);
}

static uint64_t cookie_of(const struct site *site, union site_cookie cookie, uint64_t offset)
{
    cookie.stock = site->stock;
    cookie.is_end = site->probe == PROBE_END;
    cookie.mode = site->name.offset <= INT32_MAX ? site->name.mode : OPERAND_NONE;
    cookie.mode = site->probe == PROBE_FAST ? OPERAND_KNOCK : cookie.mode;
    cookie.base = site->name.base;
    cookie.index = site->name.index;
    cookie.shift = site->name.shift;
    cookie.offset =
        site->name.offset - (site->name.pc_relative ? (int64_t)(offset - site->offset) : 0);
    return cookie.bits;
}

static int attach_sites(const struct modules *modules, const struct module *module,
                        struct arming *arming, union site_cookie cookie)
{
    const struct probes *probes = &module->file.probes;
    uint64_t *offsets = calloc(3 * probes->count, sizeof *offsets);

    if (!offsets)
        return -ENOMEM;
    uint64_t *semaphores = offsets + probes->count;
    uint64_t *cookies = semaphores + probes->count;
    size_t count = 0;
    for (const struct site *site = probes->sites; site < probes->sites + probes->count; site++) {
        if (!is_wanted(site, arming->fast))
            continue;
        offsets[count] = probe_offset(modules, site);
        semaphores[count] = site->semaphore;
        cookies[count] = cookie_of(site, cookie, offsets[count]);
        count++;
    }
    struct link_request request = {.program = modules->program->on_marker,
                                   .file = module->file.fd,
                                   .pid = arming->pid,
                                   .multi = modules->program->features.multi,
                                   .count = count,
                                   .offsets = offsets,
                                   .semaphores = semaphores,
                                   .cookies = cookies};
    int error = links_attach(&arming->links, &request);
    free(offsets);
    return error;
}

const struct arming *modules_arm(struct modules *modules, struct module *module, pid_t pid,
                                 bool adopt)
{
    union site_cookie cookie = {.module = module->id, .wide = pid == 0, .adopt = adopt};
    struct arming *arming = calloc(1, sizeof *arming);

    if (!arming)
        return NULL;
    arming->fast = choose_fast(modules, module, pid);
    size_t sites = count_wanted(&module->file.probes, arming->fast);
    if (!modules->program->features.multi && sites > SLOW_DETACH_SITES)
        log_warn("%s has %zu probe sites, and this kernel takes about 0.1 s to detach each; "
                 "tracebpf.h needs only three",
                 module->path, sites);
    arming->pid = pid;
    arming->error = attach_sites(modules, module, arming, cookie);
    arming->time = clock_now();
    arming->next = module->armings;
    module->armings = arming;
    log_debug("%s: %zu site%s for %s: %s", module->path, sites, plural(sites),
              pid ? "one process" : "all processes", strerror(-arming->error));
    return arming;
}

struct peek {
    pid_t tid;
    uint64_t address;
    char expected;
    bool unchanged;
};

static void peek_at_site(void *argument)
{
    struct peek *peek = argument;
    char path[32];
    char byte;

    snprintf(path, sizeof path, "/proc/%d/mem", peek->tid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    peek->unchanged = pread(fd, &byte, 1, (off_t)peek->address) == 1 && byte == peek->expected;
    close_fd(&fd);
}

bool modules_landed(const struct modules *modules, const struct module *module,
                    const struct arming *arming, const struct mapping *mapping)
{
    const struct site *site = module->file.probes.sites;
    const struct site *last = site + module->file.probes.count - 1;

    while (site < last && !is_wanted(site, arming->fast))
        site++;
    uint64_t offset = probe_offset(modules, site);
    struct peek peek = {.tid = mapping->tid, .address = mapping->start + offset - mapping->offset};

    if (offset < mapping->offset || peek.address >= mapping->end)
        return true;
#ifdef __x86_64__
    peek.expected = offset == site->offset ? '\x90' : '\x66';
#else
    peek.expected = '\x1f';
#endif
    return patiently(peek_at_site, NULL, &peek, sizeof peek) != 0 || !peek.unchanged;
}

void modules_drop_rewritten(struct modules *modules)
{
    struct inotify_event event;

    while (read(modules->inotify, &event, sizeof event) == sizeof event) {
        TABLE_EACH (&modules->by_inode, struct module, module) {
            if ((event.mask & IN_MODIFY) && module->watch == event.wd)
                drop_rewritten(modules, module);
        }
    }
}

void modules_close(struct modules *modules)
{
    struct links closing = {0};

    finder_clear(&modules->finder);
    TABLE_EACH (&modules->by_inode, struct module, module)
        remove_module(modules, module, &closing);
    links_add(&closing, modules->inotify);
    links_close(&closing);
}
