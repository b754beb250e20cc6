#include "loader/attach/modules.h"

#include "usdt/tracebpf/abi.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>

#ifdef __x86_64__
#define NOP_START(is_long) ((is_long) ? '\x66' : '\x90')
#else
#define NOP_START(is_long) '\x1f'
#endif

/* The arrays of a link_request. */
struct site_arrays {
    uint64_t *offsets, *semaphores, *cookies;
    size_t count;
};

static bool is_apart(const struct modules *modules, const struct usdt_site *site)
{
    return modules->hot_apart && site->meaning.hook->rule->hot;
}

static bool is_wanted(const struct site *site, const struct arming *arming)
{
    return !arming->hot &&
           (site->version != TRACEBPF_ABI_VERSION_ || (site->probe == PROBE_FAST) == arming->fast);
}

size_t sites_count(const struct module *module, const struct arming *arming)
{
    const struct probes *probes = &module->file.probes;
    size_t count = arming->hot ? module->hot_count : module->cold_count - probes->count;

    for (size_t i = 0; i < probes->count; i++)
        count += is_wanted(&probes->sites[i], arming);
    return count;
}

static bool has_new_spec(const struct usdt_probes *usdt, size_t index)
{
    const struct usdt_site *site = &usdt->sites[index];

    return site->usdt_spec && !(index && site[-1].usdt_spec &&
                                usdt_specs_compare(site->usdt_spec, site[-1].usdt_spec) == 0);
}

int sites_register(const struct modules *modules, struct module *module)
{
    struct usdt_probes *usdt = &module->file.probes.usdt;
    struct site_registry *registry = modules->registry;
    uint32_t specs = 0, next_spec;

    for (size_t i = 0; i < usdt->count; i++) {
        module->hot_count += is_apart(modules, &usdt->sites[i]);
        specs += has_new_spec(usdt, i);
    }
    module->cold_count = module->file.probes.count + usdt->count - module->hot_count;

    int error = registry_add_specs(registry, module->id, specs, &next_spec);
    for (size_t i = 0; !error && i < usdt->count; i++) {
        struct usdt_site *site = &usdt->sites[i];

        if (!has_new_spec(usdt, i)) {
            site->usdt_spec_number = site->usdt_spec ? site[-1].usdt_spec_number : 0;
            continue;
        }
        site->usdt_spec_number = next_spec++;
        error = bpf_map_update_elem(modules->program->usdt_specs, &site->usdt_spec_number,
                                    site->usdt_spec, BPF_ANY);
    }
    error = error ?: registry_add_markers(registry, module->id, &module->file.probes.markers);
    return error ?: registry_add_sites(registry, module->id, usdt, &module->first_site);
}

static uint64_t probe_offset(const struct modules *modules, const struct site *site)
{
    return site->offset + (site->long_nop && modules->program->features.optimised);
}

static uint64_t cookie_of(const struct site *site, union site_cookie cookie, uint64_t offset)
{
    cookie.abi = site->version == 1         ? ABI_1
                 : site->version            ? ABI_2
                 : site->probe == PROBE_END ? ABI_STOCK_END
                                            : ABI_STOCK_BEGIN;
    cookie.mode = site->name.offset <= INT32_MAX ? site->name.mode : OPERAND_NONE;
    cookie.mode = site->probe == PROBE_FAST ? OPERAND_SLOW_PATH : cookie.mode;
    cookie.base = site->name.base;
    cookie.index = site->name.index;
    cookie.shift = site->name.shift;
    cookie.offset =
        site->name.offset - (site->name.pc_relative ? (int64_t)(offset - site->offset) : 0);
    return cookie.bits;
}

static void add(struct site_arrays *arrays, uint64_t offset, uint64_t semaphore, uint64_t cookie)
{
    arrays->offsets[arrays->count] = offset;
    arrays->semaphores[arrays->count] = semaphore;
    arrays->cookies[arrays->count++] = cookie;
}

static void add_own(struct site_arrays *arrays, const struct modules *modules,
                    const struct probes *probes, const struct arming *arming,
                    union site_cookie cookie)
{
    for (const struct site *site = probes->sites; site < probes->sites + probes->count; site++) {
        uint64_t offset = probe_offset(modules, site);

        if (is_wanted(site, arming))
            add(arrays, offset, site->semaphore, cookie_of(site, cookie, offset));
    }
}

/* The kernel carries out nops, pushes and jumps itself. */
static bool is_stepped(const struct call_site *call)
{
    unsigned char byte = (unsigned char)call->first_byte;

    return call->roles && byte != 0x90 && byte != 0x41 && byte >> 3 != 0x50 >> 3 &&
           !(call->roles & (CALL_TAIL | CALL_LEAVE));
}

static bool is_given_up(const struct modules *modules, const struct usdt_site *site)
{
    return registry_has_given_up(modules->registry, &site->meaning, modules->given_up_count);
}

static void add_usdt(struct site_arrays *arrays, const struct modules *modules,
                     const struct module *module, union usdt_cookie cookie)
{
    const struct usdt_probes *usdt = &module->file.probes.usdt;

    for (enum role role = ROLE_SILENT; role < ROLE_COUNT; role++) {
        for (size_t i = 0; i < usdt->count; i++) {
            const struct usdt_site *site = &usdt->sites[i];

            if (site->meaning.hook->role != role || is_apart(modules, site) != cookie.hot ||
                is_given_up(modules, site))
                continue;
            cookie.keyed = *site->meaning.hook->rule->key != 0;
            cookie.silent = role == ROLE_SILENT;
            cookie.usdt_spec = site->usdt_spec_number;
            cookie.is_stepped = is_stepped(&site->meaning.call);
            cookie.generation = modules->generation;
            cookie.site = module->first_site + i;
            add(arrays, site->offset, site->semaphore, cookie.bits);
        }
    }
}

/* Leaves the arrays empty. */
static int attach(struct site_arrays *arrays, struct link_request request, struct links *links)
{
    request.count = arrays->count;
    request.offsets = arrays->offsets;
    request.semaphores = arrays->semaphores;
    request.cookies = arrays->cookies;
    arrays->count = 0;
    return request.count ? links_attach(links, &request) : 0;
}

static int attach_sites(const struct modules *modules, const struct module *module,
                        struct arming *arming, union site_cookie cookie, bool with_own)
{
    const struct program *program = modules->program;
    size_t most = module->cold_count + module->hot_count;
    uint64_t *memory = calloc(3 * most, sizeof *memory);
    struct link_request request = {.program = program->on_marker,
                                   .file = module->file.fd,
                                   .pid = arming->pid,
                                   .multi = program->features.multi};

    if (!memory)
        return -ENOMEM;
    struct site_arrays arrays = {memory, memory + most, memory + 2 * most, 0};
    if (arming->hot)
        cookie.wide = program->shared->start_wide; /* The likelier of the two. */
    if (with_own)
        add_own(&arrays, modules, &module->file.probes, arming, cookie);
    int error = attach(&arrays, request, &arming->links);

    add_usdt(&arrays, modules, module,
             (union usdt_cookie){.common = cookie.bits, .hot = arming->hot});
    request.program = program->on_usdt;
    arming->has_usdt_link = arrays.count != 0;
    if (!request.multi && arrays.count &&
        (arming->cookies = calloc(arrays.count, sizeof *arming->cookies))) {
        memcpy(arming->cookies, arrays.cookies, arrays.count * sizeof *arming->cookies);
        arming->cookie_count = arrays.count;
    }
    error = error ?: attach(&arrays, request, &arming->links);
    if (error)
        links_close(&arming->links);
    free(memory);
    return error;
}

int sites_attach(const struct modules *modules, const struct module *module, struct arming *arming,
                 union site_cookie cookie)
{
    arming->cookie = cookie;
    return attach_sites(modules, module, arming, cookie, true);
}

void sites_detach_given_up(const struct modules *modules, const struct module *module,
                           struct arming *arming, struct links *closing)
{
    size_t first = arming->links.count - arming->cookie_count, kept = 0;

    if (arming->error)
        return;
    for (size_t i = 0; i < arming->cookie_count; i++) {
        union usdt_cookie cookie = {.bits = arming->cookies[i]};
        int link = arming->links.fds[first + i];

        if (is_given_up(modules,
                        &module->file.probes.usdt.sites[cookie.site - module->first_site])) {
            links_add(closing, link);
            continue;
        }
        arming->links.fds[first + kept] = link;
        arming->cookies[kept++] = cookie.bits;
    }
    arming->cookie_count = kept;
    arming->links.count = first + kept;
}

int sites_relink(const struct modules *modules, const struct module *module, struct arming *arming,
                 struct links *closing)
{
    struct arming renewed = *arming;

    if (arming->error || !arming->has_usdt_link)
        return 0;
    renewed.links = (struct links){0};

    int error = attach_sites(modules, module, &renewed, arming->cookie, false);
    /* The link of other providers' probes is the last. */
    links_add(closing, arming->links.fds[--arming->links.count]);
    arming->has_usdt_link = renewed.links.count != 0;
    links_move(&arming->links, &renewed.links);
    return error;
}

struct sample_site sites_sample(const struct modules *modules, const struct module *module,
                                const struct arming *arming)
{
    const struct probes *probes = &module->file.probes;

    for (const struct site *site = probes->sites; site < probes->sites + probes->count; site++) {
        uint64_t offset = probe_offset(modules, site);

        if (is_wanted(site, arming))
            return (struct sample_site){offset, NOP_START(offset != site->offset)};
    }
    for (size_t i = 0; i < probes->usdt.count; i++) {
        const struct usdt_site *site = &probes->usdt.sites[i];
        const struct call_site *call = &site->meaning.call;

        if (is_apart(modules, site) == arming->hot && !is_given_up(modules, site))
            return (struct sample_site){site->offset,
                                        call->roles ? call->first_byte : NOP_START(false)};
    }
    return (struct sample_site){0};
}
