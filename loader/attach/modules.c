#include "loader/attach/modules.h"

#include "lib/base/units.h"
#include "loader/os/files.h"
#include "loader/os/log.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

#define MAX_TOTAL_SITES (8 * (size_t)MAX_SITES)
#define SLOW_DETACH_SITES 50

static size_t count_sites(const struct probes *probes)
{
    return probes->count + probes->usdt.count;
}

void module_disarm(struct module *module, struct arming *arming, struct links *closing)
{
    struct arming **slot = &module->armings;

    while (*slot != arming)
        slot = &(*slot)->next;
    *slot = arming->next;
    links_move(closing, &arming->links);
    free(arming->cookies);
    free(arming);
}

struct closer {
    pthread_t thread;
    struct links links;
    atomic_bool is_done;
};

static void *run_closer(void *context)
{
    struct closer *closer = context;

    links_close(&closer->links);
    closer->is_done = true;
    return NULL;
}

static void await_closer(struct module *module)
{
    if (module->closer)
        pthread_join(module->closer->thread, NULL);
    free(module->closer);
    module->closer = NULL;
}

bool module_detach_slowly(struct module *module)
{
    if (!module->armings)
        return !module->closer || module->closer->is_done;

    struct closer *closer = calloc(1, sizeof *closer);
    while (closer && module->armings)
        module_disarm(module, module->armings, &closer->links);
    if (closer && thread_start(&closer->thread, run_closer, closer) == 0) {
        module->closer = closer;
    } else if (closer) {
        links_close(&closer->links);
        free(closer);
    }
    return false;
}

static void detach(struct modules *modules, struct module *module, struct links *closing)
{
    await_closer(module);
    while (module->armings)
        module_disarm(module, module->armings, closing);
    if (modules->program->setup_probes) {
        setup_probes_set(modules->program->setup_probes, module->id, (struct setup_probe){0});
        __sync_fetch_and_add(&modules->program->shared->holds, 1);
    }
}

void modules_detach(struct modules *modules, struct module *module)
{
    struct links closing = {0};

    finder_clear(&modules->finder);
    detach(modules, module, &closing);
    links_close(&closing);
}

/* Its links must be closed by now, since this lets a writer in. */
static void remove_module(struct modules *modules, struct module *module)
{
    inotify_rm_watch(modules->inotify, module->watch);
    modules->site_count -= count_sites(&module->file.probes);
    if (modules->program->setup_probes)
        setup_probes_release(module->file.fd);
    close_fd(&module->file.fd);
    probes_free(&module->file.probes);
    registry_retire_module(modules->registry, module->id, clock_now());
    table_delete(&modules->by_inode, module);
}

void modules_drop(struct modules *modules, struct module *module)
{
    modules_detach(modules, module);
    remove_module(modules, module);
}

static bool is_same_version(const struct file_stamp *a, const struct file_stamp *b)
{
    return a->size == b->size && a->modified == b->modified;
}

/* Returns false if the file has changed since its probes were read. */
static bool guard_file(const struct modules *modules, struct module *module)
{
    struct string path = fd_path(module->file.fd);
    struct file_stamp now;

    module->guard = file_lease_take(module->file.fd) == 0 ? GUARD_LEASED : GUARD_WATCHED;
    module->watch = inotify_add_watch(modules->inotify, path.text,
                                      IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE_SELF);
    if (module->watch < 0 && module->guard == GUARD_WATCHED)
        log_warn("cannot watch %s for changes (%s); do not overwrite it in place while tracing",
                 module->path, strerror(errno));
    return stamp_of(path.text, &now) == 0 && is_same_version(&now, &module->file.stamp);
}

static struct module *add_module(struct modules *modules, struct found_file *file, const char *path,
                                 const uint64_t inodes[2], uint16_t id)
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
    module->id = id;
    modules->has_fast_sites[module->id] = file->probes.has_fast;
    modules->site_count += count_sites(&file->probes);
    file->fd = -1;
    file->probes = (struct probes){0};
    return module;
}

static int keep_file(void *context, struct found_file *file, const char *path, void **value)
{
    struct modules *modules = context;
    const struct usdt_probes *usdt = &file->probes.usdt;
    uint64_t inodes[2];

    registry_add_probes(modules->registry, usdt);
    if (usdt->refused) {
        log_error("refusing to trace %s:%s, as %s %s", usdt->refused->provider,
                  usdt->refused->hooks[0].probe, path, usdt->refusal);
        modules->registry->refused = true;
    }
    if (count_sites(&file->probes) == 0)
        return 0;
    int error = program_inodes(modules->program, file->fd, inodes);
    if (error)
        return error;
    struct module *known = table_find(&modules->by_inode, inodes, sizeof inodes[0]);
    if (known && known->guard == GUARD_YIELDED)
        return -ETXTBSY;
    if (known && is_same_version(&known->file.stamp, &file->stamp)) {
        *value = known;
        return 0;
    }
    if (known) {
        log_debug("%s was rewritten; forgetting it", known->path);
        modules_drop(modules, known);
    }
    uint16_t id = modules->site_count + count_sites(&file->probes) <= MAX_TOTAL_SITES
                      ? registry_add_module(modules->registry)
                      : 0;
    if (!id)
        return -E2BIG;
    struct module *module = add_module(modules, file, path, inodes, id);
    if (!module) {
        registry_retire_module(modules->registry, id, clock_now());
        return -ENOMEM;
    }
    error = guard_file(modules, module) ? sites_register(modules, module) : -EAGAIN;
    if (error)
        remove_module(modules, module);
    *value = error ? NULL : module;
    return error;
}

void modules_init(struct modules *modules, const struct program *program,
                  struct site_registry *registry, bool hot_apart)
{
    *modules = (struct modules){
        .program = program,
        .registry = registry,
        .hot_apart = hot_apart,
        .finder = {.keep = keep_file, .context = modules, .rules = registry->rules},
        .inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK),
        .lease_signals = file_lease_signals()};
}

struct arming *module_arming(const struct module *module, pid_t pid, bool hot)
{
    struct arming *arming = module->armings;

    while (arming && (arming->pid != pid || arming->hot != hot))
        arming = arming->next;
    return arming;
}

/* Links that take over from those for a PID must be on the same sites. */
static bool choose_fast(const struct modules *modules, const struct module *module, pid_t pid)
{
    const struct probes *probes = &module->file.probes;

    if (!modules->program->setup_probes || !probes->count)
        return false;
    const struct arming *earlier = module->armings;
    while (earlier && earlier->hot)
        earlier = earlier->next;
    if (!probes->has_fast) {
        if (!earlier)
            log_warn("%s is traced through the kernel: --fast needs markers from this version of "
                     "tracebpf.h",
                     module->path);
        return false;
    }
    bool is_ours = setup_probes_claim(module->file.fd, pid);
    if (!pid && earlier)
        return earlier->fast;
    if (is_ours)
        setup_probes_set(modules->program->setup_probes, module->id,
                         (struct setup_probe){module->file.fd, probes->setup_probe.offset,
                                              probes->setup_probe.semaphore});
    else
        log_warn("%s is traced through the kernel: another tracer is using --fast on it",
                 module->path);
    return is_ours;
}

const struct arming *modules_arm(struct modules *modules, struct module *module, pid_t pid,
                                 bool hot, bool adopt)
{
    union site_cookie cookie = {.module = module->id, .wide = pid == 0, .adopt = adopt};
    struct arming *arming = calloc(1, sizeof *arming);

    if (!arming)
        return NULL;
    await_closer(module); /* or markers would be recorded twice */
    *arming =
        (struct arming){.pid = pid, .hot = hot, .fast = !hot && choose_fast(modules, module, pid)};
    size_t sites = sites_count(module, arming);
    if (!modules->program->features.multi && sites > SLOW_DETACH_SITES && !module->armings)
        log_warn("%s has %zu probe sites, and this kernel takes about 0.1 s to detach each%s",
                 module->path, sites,
                 module->file.probes.count > SLOW_DETACH_SITES ? "; tracebpf.h needs only three"
                                                               : "");
    arming->error = sites_attach(modules, module, arming, cookie);
    arming->time = clock_now();
    arming->next = module->armings;
    module->armings = arming;
    if (hot)
        log_debug("%s: %zu hot sites for pid %d: %s", module->path, sites, pid,
                  strerror(-arming->error));
    else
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
    char byte;

    int fd = open(proc_path(peek->tid, "mem").text, O_RDONLY | O_CLOEXEC);
    peek->unchanged = pread(fd, &byte, 1, (off_t)peek->address) == 1 && byte == peek->expected;
    close_fd(&fd);
}

bool modules_landed(const struct modules *modules, const struct module *module,
                    const struct arming *arming, const struct mapping *mapping)
{
    struct sample_site site = sites_sample(modules, module, arming);
    struct peek peek = {.tid = mapping->tid,
                        .address = mapping->start + site.offset - mapping->offset,
                        .expected = site.first_byte};

    if (site.offset < mapping->offset || peek.address >= mapping->end)
        return true;
    return run_with_timeout(peek_at_site, NULL, &peek, sizeof peek) != 0 || !peek.unchanged;
}

void modules_close(struct modules *modules)
{
    struct links closing = {0};

    finder_clear(&modules->finder);
    TABLE_EACH (&modules->by_inode, struct module, module)
        detach(modules, module, &closing);
    links_add(&closing, modules->inotify);
    modules->inotify = -1;
    links_close(&closing);
    TABLE_EACH (&modules->by_inode, struct module, module)
        remove_module(modules, module);
    close_fd(&modules->lease_signals);
}
