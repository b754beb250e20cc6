/*
 * A watch reports each new mapping on the machine, with its time. /proc adds those that came before
 * the watch, or with a fork. A process that forked and exited before either saw all of it is taken
 * to have had its parent's.
 */
#include "loader/symbols/describe.h"

#include "lib/base/units.h"
#include "loader/os/system.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_BYTES (32 * MIB)
#define MAX_REGIONS 4096 /* of one process */

struct mapped_file {
    struct mapped_file *next;
    struct mapping mapping; /* its time is when it was made, or else when it was found */
    struct binary *binary;
    bool was_found, was_opened;
    char path[];
};

struct space {
    struct table_node node;
    pid_t pid;
    uid_t user;
    uint32_t serial, count;
    uint64_t scanned_at;
    uint64_t gone_at;            /* when a sweep first found no such process, or 0 */
    bool is_cut;                 /* the process exited before the last scan was through */
    struct mapped_file *regions; /* the newest first */
};

static void drop_regions(struct spaces *spaces, struct space *space, struct mapped_file **from)
{
    while (*from) {
        struct mapped_file *region = *from;

        *from = region->next;
        spaces->bytes -= sizeof *region + strlen(region->path);
        space->count--;
        free(region);
    }
}

static void drop_space(struct spaces *spaces, struct space *space)
{
    drop_regions(spaces, space, &space->regions);
    spaces->bytes -= sizeof *space;
    free(space);
}

static struct space *get_space(struct spaces *spaces, pid_t pid)
{
    struct space *space = table_find(&spaces->by_pid, &pid, sizeof pid);

    if (space) {
        table_remove(&spaces->by_pid, space);
    } else if ((space = calloc(1, sizeof *space))) {
        space->pid = pid;
        space->user = (uid_t)-1;
        spaces->bytes += sizeof *space;
    } else {
        return NULL;
    }
    space->gone_at = 0;
    for (struct space *old; spaces->bytes > MAX_BYTES && (old = table_oldest(&spaces->by_pid));) {
        table_remove(&spaces->by_pid, old);
        drop_space(spaces, old);
    }
    if (table_add(&spaces->by_pid, space, &space->pid, sizeof space->pid))
        return space;
    drop_space(spaces, space);
    return NULL;
}

static void drop_older_half(struct spaces *spaces, struct space *space)
{
    struct mapped_file **slot = &space->regions;

    for (uint32_t kept = 0; kept < MAX_REGIONS / 2 && *slot; kept++)
        slot = &(*slot)->next;
    drop_regions(spaces, space, slot);
    space->scanned_at = 0;
}

/* A scan finds again what is known, and the file may be out of reach by the time it is needed. */
static void inherit_binary(struct mapped_file *region)
{
    const struct mapping *wanted = &region->mapping;

    for (const struct mapped_file *old = region->next; old && !region->binary; old = old->next) {
        if (old->mapping.start == wanted->start && old->mapping.inode == wanted->inode &&
            old->mapping.device == wanted->device)
            region->binary = old->binary;
    }
    region->was_opened = region->binary != NULL;
}

void spaces_add(void *context, const struct mapping *mapping)
{
    struct spaces *spaces = context;
    struct space *space = get_space(spaces, mapping->pid);
    size_t size = strlen(mapping->path);
    struct mapped_file *region = space ? malloc(sizeof *region + size + 1) : NULL;

    if (!region)
        return;
    if (space->count == MAX_REGIONS)
        drop_older_half(spaces, space);
    *region = (struct mapped_file){
        .next = space->regions, .mapping = *mapping, .was_found = mapping->time == 0};
    region->mapping.path = memcpy(region->path, mapping->path, size + 1);
    region->mapping.time = mapping->time ? mapping->time : clock_now();
    if (region->was_found)
        inherit_binary(region);
    space->regions = region;
    space->count++;
    spaces->bytes += sizeof *region + size;
}

void spaces_doubt(struct spaces *spaces)
{
    spaces->doubted_at = clock_now();
}

static struct space *scan(struct spaces *spaces, pid_t pid)
{
    struct process_info info;

    proc_each_mapping(pid, spaces_add, spaces);
    struct space *space = get_space(spaces, pid);
    if (space) {
        space->scanned_at = clock_now();
        space->is_cut = access(proc_path(pid, "exe").text, F_OK) != 0 && errno == ENOENT;
    }
    if (space && proc_info(pid, &info))
        space->user = info.user;
    return space;
}

void spaces_scan(struct spaces *spaces, pid_t pid, uint32_t serial)
{
    struct space *space = get_space(spaces, pid);

    if (space && space->serial != serial && (space = scan(spaces, pid)))
        space->serial = serial;
}

/* Of those that cover the address, the last that is known to have been there by the time. */
static struct mapped_file *choose(const struct space *space, uint64_t born, uint64_t time,
                                  uint64_t address)
{
    struct mapped_file *before = NULL;
    struct mapped_file *after = NULL;

    for (struct mapped_file *region = space->regions; region; region = region->next) {
        const struct mapping *mapping = &region->mapping;

        if (address < mapping->start || address >= mapping->end || mapping->time < born)
            continue;
        if (mapping->time <= time && (!before || mapping->time > before->mapping.time))
            before = region;
        if (mapping->time > time && (!after || mapping->time < after->mapping.time))
            after = region;
    }
    /* One that was found later counts only if nothing was seen to be mapped there in between. */
    return before ? before : after && after->was_found ? after : NULL;
}

static struct space *scanned_space(struct spaces *spaces, pid_t pid, uint64_t born)
{
    struct space *space = get_space(spaces, pid);

    return space && (space->scanned_at < born || space->scanned_at < spaces->doubted_at)
               ? scan(spaces, pid)
               : space;
}

/* The mappings that hold for a stack, and the times between which they were made. */
struct space_view {
    const struct space *space; /* or NULL */
    uint64_t born, time;
    uid_t user;
};

static struct space_view view_of_parent(struct spaces *spaces, const struct stack_record *stack,
                                        uid_t user)
{
    struct space *space = stack->parent ? scanned_space(spaces, (pid_t)stack->parent, 1) : NULL;

    return (struct space_view){space, 0, stack->process_born, user};
}

static struct space_view view_of(struct spaces *spaces, const struct stack_record *stack)
{
    uint64_t born = stack->process_born;
    struct space *space = scanned_space(spaces, (pid_t)stack->task.pid, born);
    uid_t user = space ? space->user : (uid_t)-1;

    if (space && space->regions && space->regions->mapping.time >= born)
        return (struct space_view){space, born, stack->time, user};
    return view_of_parent(spaces, stack, user);
}

static struct mapped_file *open_region(struct spaces *spaces, const struct space_view *view,
                                       uint64_t address)
{
    struct mapped_file *region =
        view->space ? choose(view->space, view->born, view->time, address) : NULL;

    if (region && !region->was_opened) {
        region->binary = binaries_get(&spaces->binaries, &region->mapping);
        region->was_opened = true;
    }
    return region;
}

struct location spaces_locate(struct spaces *spaces, const struct stack_record *stack,
                              uint64_t address)
{
    struct space_view view = view_of(spaces, stack);
    struct mapped_file *region = open_region(spaces, &view, address);

    if (!region && view.born && view.space->is_cut) {
        view = view_of_parent(spaces, stack, view.user);
        region = open_region(spaces, &view, address);
    }
    if (!region)
        return (struct location){.address = address, .user = view.user};

    struct location location = {region->path, region->binary,
                                address - region->mapping.start + region->mapping.offset,
                                view.user};
    if (location.binary && !binary_address(location.binary, location.address, &location.address))
        location.binary = NULL;
    return location;
}

/* Only mappings of code are known, and a file's data follows its code. */
struct location spaces_locate_data(struct spaces *spaces, const struct stack_record *stack,
                                   uint64_t address)
{
    struct space_view view = view_of(spaces, stack);
    struct location location = {0};
    uint64_t code = 0;

    for (const struct mapped_file *region = view.space ? view.space->regions : NULL; region;
         region = region->next) {
        if (region->mapping.start <= address && region->mapping.time >= view.born)
            code = later(code, region->mapping.start);
    }

    const struct mapped_file *region = open_region(spaces, &view, code);
    if (region && region->binary &&
        binary_data_address(region->binary, &region->mapping, address, &location.address))
        location.binary = region->binary;
    return location;
}

bool spaces_sweep(struct spaces *spaces, uint64_t time)
{
    TABLE_EACH (&spaces->by_pid, struct space, space) {
        if (space->gone_at && space->gone_at < time) {
            table_remove(&spaces->by_pid, space);
            drop_space(spaces, space);
            continue;
        }
        if (!space->gone_at && !proc_exists(space->pid))
            space->gone_at = clock_now();
        for (const struct mapped_file *region = space->regions; region; region = region->next) {
            if (region->binary)
                binary_mark_in_use(region->binary);
        }
    }
    return binaries_sweep(&spaces->binaries);
}

void spaces_free(struct spaces *spaces)
{
    TABLE_EACH (&spaces->by_pid, struct space, space) {
        table_remove(&spaces->by_pid, space);
        drop_space(spaces, space);
    }
    binaries_free(&spaces->binaries);
}
