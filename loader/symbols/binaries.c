#include "loader/symbols/describe.h"

#include "lib/base/units.h"
#include "loader/os/files.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/symbols/image.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#define LOOKUP_TIMEOUT (5 * SECOND)
#define KEPT_UNUSED 16

/* Each failure of the helper on a file takes that one step further. */
enum binary_use {
    USE_ALL,
    USE_NO_DWARF,
    USE_NOTHING
};

/* A copy of it goes through run_with_timeout() to be opened. */
struct binary {
    struct table_node node;
    struct file_stamp stamp;
    struct mapping mapping; /* the first that led to it */
    char path[PATH_MAX];
    int fds[HELPER_FDS];
    uint64_t version;
    struct image image; /* closed, and kept for its segments */
    enum binary_use use;
    bool is_in_use; /* during a sweep */
};

static void close_binary(void *job)
{
    for (int i = 0; i < HELPER_FDS; i++)
        close_fd(&((struct binary *)job)->fds[i]);
}

/* Once the process has gone only the path is left, which may lead to another file by now. */
static void open_binary(void *job)
{
    struct binary *binary = job;
    struct string inside = string_format("/proc/%d/root%s", binary->mapping.tid, binary->path);
    struct string mapped = proc_mapping_path(&binary->mapping);
    const char *paths[] = {mapped.text, inside.text, binary->path};

    for (size_t i = 0; i < COUNT_OF(paths) && binary->fds[FILE_BINARY] < 0; i++) {
        binary->fds[FILE_BINARY] = open_regular(paths[i], &binary->stamp);
        if (binary->stamp.inode != binary->mapping.inode)
            close_binary(binary);
    }
}

/* The helper maps the files, so one that is overwritten in place would give another's names. */
static uint64_t version_of(const struct binary *binary)
{
    struct file_stamp stamp;
    uint64_t sum = 0;

    for (int i = 0; i < HELPER_FDS; i++) {
        if (binary->fds[i] >= 0 && stamp_of(fd_path(binary->fds[i]).text, &stamp) == 0)
            sum += stamp.size + stamp.modified;
    }
    return sum;
}

static void open_debug_files(void *job)
{
    struct binary *binary = job;
    struct image debug = {0};
    struct image shared = {0};

    if (image_open(&binary->image, binary->fds[FILE_BINARY])) {
        close_binary(binary);
        return;
    }
    binary->fds[FILE_DEBUG] = debug_file_open(&debug, &binary->image, binary->mapping.tid);
    binary->fds[FILE_SHARED] =
        debug_file_open_shared(&shared, debug.elf ? &debug : &binary->image, binary->mapping.tid);
    binary->version = version_of(binary);
    image_close(&shared);
    image_close(&debug);
    image_close(&binary->image);
}

/* A file that is of no use is kept too, so that it is not read again. */
static struct binary *add_binary(struct binaries *binaries, struct binary *opened)
{
    struct binary *binary = malloc(sizeof *binary);

    /* A job that is too slow keeps the descriptor. */
    if (run_with_timeout(open_debug_files, close_binary, opened, sizeof *opened) == -ETIMEDOUT)
        opened->fds[FILE_BINARY] = -1;
    if (binary)
        *binary = *opened;
    if (binary && table_add(&binaries->by_stamp, binary, &binary->stamp, sizeof binary->stamp))
        return binary;
    close_binary(opened);
    free(binary);
    return NULL;
}

struct binary *binaries_get(struct binaries *binaries, const struct mapping *mapping)
{
    struct binary opened = {.mapping = *mapping, .fds = {-1, -1, -1}};

    snprintf(opened.path, sizeof opened.path, "%s", mapping->path);
    opened.mapping.path = NULL;
    if (run_with_timeout(open_binary, close_binary, &opened, sizeof opened) ||
        opened.fds[FILE_BINARY] < 0)
        return NULL;
    struct binary *binary = table_find(&binaries->by_stamp, &opened.stamp, sizeof opened.stamp);
    if (!binary && table_count(&binaries->by_stamp) < MAX_HELPER_FILES)
        binary = add_binary(binaries, &opened);
    else
        close_binary(&opened);
    return binary && binary->image.segment_count ? binary : NULL;
}

bool binary_address(const struct binary *binary, uint64_t offset, uint64_t *address)
{
    for (size_t i = 0; i < binary->image.segment_count; i++) {
        const GElf_Phdr *segment = &binary->image.segments[i];

        if (offset >= segment->p_offset && offset - segment->p_offset < segment->p_filesz) {
            *address = offset - segment->p_offset + segment->p_vaddr;
            return true;
        }
    }
    return false;
}

bool binary_data_address(const struct binary *binary, const struct mapping *code, uint64_t loaded,
                         uint64_t *address)
{
    const GElf_Phdr *segments = binary->image.segments;

    *address = 0;
    for (const GElf_Phdr *segment = segments; segment < segments + binary->image.segment_count;
         segment++) {
        if (segment->p_flags & PF_X && segment->p_offset + segment->p_filesz > code->offset &&
            segment->p_offset < code->offset + (code->end - code->start))
            *address = loaded - code->start + code->offset - segment->p_offset + segment->p_vaddr;
        else if (*address && segment->p_flags & PF_W &&
                 *address - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

struct text binaries_look_up(struct binaries *binaries, struct binary *binary, uint64_t address)
{
    struct helper *helper = &binaries->helper;

    while (binary->use != USE_NOTHING) {
        struct lookup_request request = {(uintptr_t)binary, address, binary->use == USE_ALL};
        bool was_running = helper->pid;
        int error =
            helper_run(helper, lookup_address, (struct text){(char *)&request, sizeof request},
                       binary->fds, clock_now() + LOOKUP_TIMEOUT);

        if (version_of(binary) != binary->version) {
            log_warn("%s or its debug file was overwritten; its frames are now addresses",
                     binary->path);
            binary->use = USE_NOTHING;
        } else if (!error) {
            return (struct text){helper->reply, helper->reply_size};
        } else if (error == -ETIMEDOUT || !was_running) {
            /* Any other failure may be due to an earlier file, or to a limit for all of them. */
            log_warn("%s: " HELPER_NAME " %s; %s", binary->path, helper_failure(error),
                     ++binary->use == USE_NOTHING ? "its frames are now addresses"
                                                  : "trying without its debug information");
        }
    }
    return text_of(NULL);
}

void binary_mark_in_use(struct binary *binary)
{
    binary->is_in_use = true;
}

/* The helper cannot forget a file, so it is replaced, and reads the others again as it needs them.
 */
bool binaries_sweep(struct binaries *binaries)
{
    size_t unused = 0;
    bool has_deleted = false;

    TABLE_EACH (&binaries->by_stamp, const struct binary, binary) {
        unused += !binary->is_in_use;
        has_deleted |= !binary->is_in_use && file_is_deleted(binary->fds[FILE_BINARY]);
    }

    bool closes = has_deleted || unused > KEPT_UNUSED;
    if (closes)
        helper_stop(&binaries->helper);
    TABLE_EACH (&binaries->by_stamp, struct binary, binary) {
        if (binary->is_in_use || !closes) {
            binary->is_in_use = false;
            continue;
        }
        close_binary(binary);
        table_delete(&binaries->by_stamp, binary);
    }
    return closes;
}

void binaries_free(struct binaries *binaries)
{
    helper_stop(&binaries->helper);
    TABLE_EACH (&binaries->by_stamp, struct binary, binary)
        close_binary(binary);
    table_free(&binaries->by_stamp);
}
