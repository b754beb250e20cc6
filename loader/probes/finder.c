#include "loader/probes/finder.h"

#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/symbols/image.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_FILES 512
#define MAX_DYNAMIC_ENTRIES 1024
#define SYSTEM_FOLDERS                                                                   \
    "/usr/local/lib:/usr/local/lib/" MULTIARCH ":/usr/lib/" MULTIARCH ":/lib/" MULTIARCH \
    ":/usr/lib64:/lib64:/usr/lib:/lib"
#define MAX_REMEMBERED 32768
#define ROUTE_MAX (PATH_MAX + 64)

struct closure {
    char *paths[MAX_FILES];
    size_t count;
};

static bool add_path(struct closure *closure, const char *path)
{
    char *real = realpath(path, NULL);
    bool is_new = closure->count < MAX_FILES;

    if (!real)
        return false;
    for (size_t i = 0; is_new && i < closure->count; i++)
        is_new = strcmp(closure->paths[i], real) != 0;
    if (is_new)
        closure->paths[closure->count++] = real;
    else
        free(real);
    return true;
}

static bool search(struct closure *closure, const char *folders, const char *name, const char *user)
{
    int origin = (int)(strrchr(user, '/') - user);

    while (folders && *folders) {
        int size = (int)strcspn(folders, ":");
        int skip = strncmp(folders, "$ORIGIN", 7) == 0     ? 7
                   : strncmp(folders, "${ORIGIN}", 9) == 0 ? 9
                                                           : 0;

        if (add_path(closure, string_format("%.*s%.*s/%s", skip ? origin : 0, user, size - skip,
                                            folders + skip, name)
                                  .text))
            return true;
        folders += size + (folders[size] == ':');
    }
    return false;
}

static void add_libraries(struct closure *closure, const struct image *image, const char *user)
{
    GElf_Shdr header;
    Elf_Data *entries = image_data(image_section(image, NULL, ".dynamic", &header));
    Elf_Data *strings = entries ? image_data(elf_getscn(image->elf, header.sh_link)) : NULL;
    const char *rpath = NULL;
    const char *runpath = NULL;
    GElf_Dyn entry;
    int count = 0;

    for (; strings && count < MAX_DYNAMIC_ENTRIES && gelf_getdyn(entries, count, &entry); count++) {
        if (entry.d_tag == DT_RPATH || entry.d_tag == DT_RUNPATH)
            *(entry.d_tag == DT_RPATH ? &rpath : &runpath) =
                image_string(strings, entry.d_un.d_val);
    }
    for (int i = 0; i < count && gelf_getdyn(entries, i, &entry); i++) {
        const char *name =
            entry.d_tag == DT_NEEDED ? image_string(strings, entry.d_un.d_val) : NULL;

        if (name && strchr(name, '/'))
            add_path(closure, name);
        else if (name && !search(closure, runpath ? NULL : rpath, name, user) &&
                 !search(closure, getenv("LD_LIBRARY_PATH"), name, user) &&
                 !search(closure, runpath, name, user))
            search(closure, SYSTEM_FOLDERS, name, user);
    }
}

void needed_each(const char *path, void (*visit)(void *context, const char *path), void *context)
{
    struct closure closure = {.count = 0};

    add_path(&closure, path);
    for (size_t i = 0; i < closure.count; i++) {
        struct file_stamp stamp;
        struct image image;
        int fd = open_regular(closure.paths[i], &stamp);

        if (fd >= 0 && !image_open(&image, fd)) {
            add_libraries(&closure, &image, closure.paths[i]);
            image_close(&image);
        }
        close_fd(&fd);
        visit(context, closure.paths[i]);
    }
    while (closure.count)
        free(closure.paths[--closure.count]);
}

struct known_file {
    struct table_node node;
    void *value;
    bool failed;
    uint64_t generation; /* as in struct mapping */
};

struct read_job {
    char path[ROUTE_MAX];
    uint64_t inode; /* that the file must have, or 0 */
    pid_t task;     /* that maps it, or 0 */
    bool stamp_only;
    const struct rules *rules;
    int error;
    struct found_file file;
};

static void remember(struct table *table, const struct file_stamp *key, void *value, bool failed,
                     uint64_t generation)
{
    struct known_file *known = table_put(table, MAX_REMEMBERED, sizeof *known, key, sizeof *key);

    if (known)
        *known = (struct known_file){known->node, value, failed, generation};
}

static void work(void *argument)
{
    struct read_job *job = argument;

    if (job->stamp_only) {
        job->error = stamp_of(job->path, &job->file.stamp);
    } else {
        job->file.fd = open_regular(job->path, &job->file.stamp);
        job->error = job->file.fd < 0 ? job->file.fd : 0;
    }
    if (!job->error && job->inode && job->file.stamp.inode != job->inode)
        job->error = -ESTALE;
    if (!job->error && !job->stamp_only)
        probes_read(&job->file.probes, job->file.fd, job->rules, job->task);
}

static void discard(void *argument)
{
    struct read_job *job = argument;

    close_fd(&job->file.fd);
    probes_free(&job->file.probes);
}

static int run(struct read_job *job, bool stamp_only)
{
    job->stamp_only = stamp_only;
    job->file = (struct found_file){.fd = -1};
    int error = run_with_timeout(work, discard, job, sizeof *job);
    return error ?: job->error;
}

static int read_file(struct finder *finder, struct read_job *job, const char *shown_as,
                     void **value)
{
    const struct probes *probes = &job->file.probes;

    job->rules = finder->rules;
    int error = run(job, false);
    if (!error)
        probes_warn(probes, shown_as);
    if (!error && probes->problem == image_is_32_bit && !finder->met_32_bit) {
        log_warn("%s %s", shown_as, probes->problem);
        finder->met_32_bit = true;
    }
    if (!error && (probes->count || probes->usdt.count || probes->usdt.probe_count))
        error = finder->keep(finder->context, &job->file, shown_as, value);
    if (!error)
        remember(&finder->by_stamp, &job->file.stamp, *value, false, 0);
    discard(job);
    return error;
}

/* A link in /proc leads straight to its file, whereas any other path may ask a slow server. */
static int follow(struct finder *finder, struct read_job *job, bool is_direct, const char *shown_as,
                  void **value)
{
    int error = is_direct ? stamp_of(job->path, &job->file.stamp) : run(job, true);

    *value = NULL;
    if (!error && job->inode && job->file.stamp.inode != job->inode)
        error = -ESTALE;
    if (error)
        return error == -ENOEXEC ? 0 : error;
    const struct known_file *known =
        table_find(&finder->by_stamp, &job->file.stamp, sizeof job->file.stamp);
    if (!known)
        return read_file(finder, job, shown_as, value);
    *value = known->value;
    return 0;
}

int finder_path(struct finder *finder, const char *path, const char *shown_as, void **value)
{
    struct read_job job = {.inode = 0};

    snprintf(job.path, sizeof job.path, "%s", path);
    int error = follow(finder, &job, strncmp(path, "/proc/self/fd/", 14) == 0, shown_as, value);
    /* By the time we learn of a mapping of it, the file may be out of reach. */
    struct file_stamp key = {.device = job.file.stamp.device, .inode = job.file.stamp.inode};
    if (!error)
        remember(&finder->by_mapping, &key, *value, false, 0);
    return error;
}

static bool is_unreachable(int error)
{
    return error == -ENOENT || error == -ESRCH || error == -ESTALE || error == -EPERM ||
           error == -EACCES || error == -ENOTDIR;
}

/* map_files alone reaches a deleted file, but it needs a capability, and a live process. */
static int try_routes(struct finder *finder, const struct mapping *mapping, void **value)
{
    struct read_job job = {.task = mapping->tid};
    int error;

    snprintf(job.path, sizeof job.path, "%.100s", proc_mapping_path(mapping).text);
    int first_error = follow(finder, &job, true, mapping->path, value);
    if (!is_unreachable(first_error))
        return first_error;
    job.inode = mapping->inode;
    snprintf(job.path, sizeof job.path, "/proc/%d/exe", mapping->tid);
    error = follow(finder, &job, true, mapping->path, value);
    snprintf(job.path, sizeof job.path, "/proc/%d/root%s", mapping->tid, mapping->path);
    if (is_unreachable(error))
        error = follow(finder, &job, false, mapping->path, value);
    snprintf(job.path, sizeof job.path, "%s", mapping->path);
    if (is_unreachable(error))
        error = follow(finder, &job, false, mapping->path, value);
    return is_unreachable(error) ? first_error : error;
}

static bool is_stalled(const struct finder *finder, uint64_t device)
{
    for (size_t i = 0; i < finder->stalled_count; i++) {
        if (finder->stalled[i] == device)
            return true;
    }
    return false;
}

int finder_mapping(struct finder *finder, const struct mapping *mapping, void **value)
{
    struct file_stamp key = {.device = mapping->device, .inode = mapping->inode};
    int error = -ETIMEDOUT;

    *value = NULL;
    if (!is_stalled(finder, mapping->device)) {
        error = try_routes(finder, mapping, value);
        if (error == -ETIMEDOUT && finder->stalled_count < MAX_STALLED_DEVICES)
            finder->stalled[finder->stalled_count++] = mapping->device;
    }
    if (error == -ETXTBSY)
        return error;
    /* Inode numbers are reused, so they settle the matter only for a file that is out of reach. */
    const struct known_file *known =
        error ? table_find(&finder->by_mapping, &key, sizeof key) : NULL;
    if (known && known->generation && mapping->generation &&
        known->generation != mapping->generation)
        known = NULL;
    if (known && known->failed)
        return -EALREADY;
    if (known && is_unreachable(error)) {
        *value = known->value;
        return 0;
    }
    remember(&finder->by_mapping, &key, *value, error != 0, mapping->generation);
    return error;
}

void finder_clear(struct finder *finder)
{
    table_free(&finder->by_stamp);
    table_free(&finder->by_mapping);
}
