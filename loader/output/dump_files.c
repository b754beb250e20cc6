#include "loader/output/dump_files.h"

#include "lib/base/array.h"
#include "loader/os/files.h"
#include "loader/os/log.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

bool dump_files_check(const struct destination *outputs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct destination *output = &outputs[i];

        if (format_grows(output->format) && destination_is_stream(output) &&
            !destination_is_url(output) && strcmp(output->path, "/dev/null") != 0)
            return log_failure(
                "--flight writes a numbered file for each dump, so the %s output cannot go "
                "to '%s'; name a regular file with -o",
                output->format->name, output->path);
    }
    return true;
}

/* The number goes before the extension, so that the name still tells the format. */
static size_t stem_size(const char *path)
{
    const struct format *format = format_for_path(path);
    size_t size = strlen(path) - (path_is_gzip(path) ? strlen(".gz") : 0);
    const char *slash = strrchr(path, '/');
    const char *dot = memrchr(path, '.', size);

    if (format)
        return size - strlen(format->extension);
    return dot && dot > (slash ? slash + 1 : path) ? (size_t)(dot - path) : size;
}

static struct string numbered(const char *path, uint64_t number)
{
    size_t stem = stem_size(path);

    return string_format("%.*s.%" PRIu64 "%s", (int)stem, path, number, path + stem);
}

static bool is_taken(struct dump_files *files, size_t index)
{
    const struct destination *output = &files->outputs[index];
    char *path = files->paths[index];
    struct stat status;

    files->destinations[index] = *output;
    if (destination_is_stream(output))
        return false;
    /* A path that was cut is too long to open as well. */
    if (!memccpy(path, numbered(output->path, files->number).text, 0, sizeof files->paths[index])) {
        memset(path, 'x', sizeof files->paths[index] - 1);
        path[sizeof files->paths[index] - 1] = 0;
    }
    files->destinations[index].path = path;
    return lstat(path, &status) == 0;
}

static struct string manifest_path(const char *path)
{
    const char *name = basename(path);

    return string_format("%.*s.%s.dumps", (int)(name - path), path, name);
}

/* A line has the members of a kept_dump. One that is damaged matches no file, so removes none. */
static bool read_manifest(struct dump_files *files, struct manifest *manifest)
{
    FILE *stream = fopen(fd_path(manifest->file.fd).text, "re");
    bool is_sound = true;

    for (char line[128], *at; stream && (at = fgets(line, sizeof line, stream));) {
        struct kept_dump *dump = ARRAY_PUSH(manifest->dumps, manifest->count);

        if (!dump)
            break;
        dump->number = earlier(strtoull(at, &at, 10), UINT32_MAX);
        dump->inode = strtoull(at, &at, 10);
        dump->born = strtoull(at, &at, 10);
        dump->modified = strtoull(at, &at, 10);
        files->number = later(files->number, dump->number);
        is_sound &= dump->inode && *at == '\n';
    }
    if (stream)
        fclose(stream);
    return is_sound;
}

/* In place, which a full disk still allows. */
static void write_manifest(const struct manifest *manifest)
{
    int fd = manifest->file.fd;

    lseek(fd, 0, SEEK_SET);
    for (const struct kept_dump *dump = manifest->dumps; dump < manifest->dumps + manifest->count;
         dump++)
        dprintf(fd, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", dump->number, dump->inode,
                dump->born, dump->modified);
    (void)!ftruncate(fd, lseek(fd, 0, SEEK_CUR));
}

/* Leaves the manifest as it was if it fails. */
static bool open_manifest(struct dump_files *files, size_t index)
{
    const char *output = files->outputs[index].path;
    struct string path = manifest_path(output);
    struct created file;
    int error = create_file(&file, path.text);

    if (error == -ENOENT && mkdir(folder_of(path.text).text, 0755) == 0) {
        create_close(&file, false);
        error = create_file(&file, path.text);
    }

    bool is_ours = !error && create_lock(&file);
    if (error)
        outputs_explain_error(error == -EEXIST || error == -ETXTBSY ? path.text : output, error,
                              &files->user);
    else if (!is_ours)
        log_error("cannot write %s: another tracebpf is keeping those dumps; choose another file "
                  "with -o",
                  output);
    create_close(is_ours ? &files->manifests[index].file : &file, false);
    if (!is_ours)
        return false;
    files->manifests[index].file = file;
    if (!read_manifest(files, &files->manifests[index]))
        log_warn("%s is damaged, so some earlier dumps may never be removed; remove them yourself",
                 path.text);
    return true;
}

static int find_number(void *context)
{
    struct dump_files *files = context;

    /* If someone has deleted the folder, it and its manifests are made again. */
    for (size_t i = 0; i < files->count; i++) {
        struct manifest *manifest = &files->manifests[i];

        if (manifest->file.fd >= 0 && file_is_deleted(manifest->file.fd))
            open_manifest(files, i);
    }
    for (bool taken = true; taken;) {
        taken = false;
        files->number++;
        for (size_t i = 0; i < files->count; i++)
            taken |= is_taken(files, i);
    }
    return 0;
}

void dump_files_next(struct dump_files *files)
{
    /* If we cannot act as the user, opening the files will fail too, and say so. */
    if (identity_act(&files->user, find_number, files))
        find_number(files);
}

static int open_manifests(void *context)
{
    struct dump_files *files = context;

    for (size_t i = 0; i < files->count; i++) {
        if (!destination_is_stream(&files->outputs[i]) && !open_manifest(files, i))
            return -ECANCELED;
    }
    return 0;
}

bool dump_files_open(struct dump_files *files)
{
    for (size_t i = 0; i < files->count; i++)
        files->manifests[i].file = (struct created){.fd = -1, .folder = -1};
    if (!identity_of_invoker(&files->user))
        return false;
    for (size_t i = 0; files->keep && i < files->count; i++) {
        if (!destination_is_stream(&files->outputs[i]))
            identity_keep_root_for(&files->user, files->outputs[i].path);
    }

    int error = files->keep ? identity_act(&files->user, open_manifests, files) : 0;
    if (error && error != -ECANCELED)
        outputs_explain_error(files->outputs->path, error, &files->user);
    return !error;
}

void dump_files_close(struct dump_files *files)
{
    for (size_t i = 0; i < files->count; i++) {
        create_close(&files->manifests[i].file, !files->manifests[i].count);
        free(files->manifests[i].dumps);
    }
    identity_free(&files->user);
}

static uint64_t nanoseconds(struct statx_timestamp time)
{
    return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

/* Its inode is 0 if there is no such file. */
static struct kept_dump identify(int folder, const char *name, uint64_t number)
{
    struct statx status;

    if (statx(folder, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH,
              STATX_TYPE | STATX_INO | STATX_BTIME | STATX_MTIME, &status) ||
        !S_ISREG(status.stx_mode))
        return (struct kept_dump){0};
    return (struct kept_dump){number, status.stx_ino,
                              status.stx_mask & STATX_BTIME ? nanoseconds(status.stx_btime) : 0,
                              nanoseconds(status.stx_mtime)};
}

/* Now, so that a dump that a kill cuts short is removed in its turn. */
void dump_files_add(struct dump_files *files, const struct outputs *outputs)
{
    for (size_t i = 0; i < files->count; i++) {
        struct manifest *manifest = &files->manifests[i];
        struct kept_dump *dump = manifest->file.fd >= 0 && outputs->files[i].created.is_new
                                     ? ARRAY_PUSH(manifest->dumps, manifest->count)
                                     : NULL;

        if (!dump)
            continue;
        *dump = identify(outputs->files[i].created.fd, "", files->number);
        dump->modified = 0;
        write_manifest(manifest);
    }
}

/* Forgets the dumps that are gone, or that someone has since replaced or changed. */
static void check_kept(struct manifest *manifest, const char *path)
{
    size_t kept = 0;

    for (size_t i = 0; i < manifest->count; i++) {
        const struct kept_dump *dump = &manifest->dumps[i];
        struct kept_dump now = identify(AT_FDCWD, numbered(path, dump->number).text, dump->number);

        if (now.inode && now.inode == dump->inode && now.born == dump->born &&
            (!dump->modified || now.modified == dump->modified))
            manifest->dumps[kept++] = now;
    }
    manifest->count = kept;
}

static void remove_dump(struct manifest *manifest, const char *path, size_t index)
{
    struct kept_dump *dump = &manifest->dumps[index];
    struct string name = numbered(path, dump->number);

    if (unlink(name.text))
        log_warn("cannot remove %s: %s; remove it yourself", name.text, strerror(errno));
    else
        log_debug("removed %s", name.text);
    memmove(dump, dump + 1, (--manifest->count - index) * sizeof *dump);
}

struct settlement {
    struct dump_files *files;
    bool is_whole;
};

static int settle(void *context)
{
    const struct settlement *settlement = context;
    struct dump_files *files = settlement->files;

    for (size_t i = 0; i < files->count; i++) {
        struct manifest *manifest = &files->manifests[i];
        const char *path = files->outputs[i].path;

        if (manifest->file.fd < 0)
            continue;
        check_kept(manifest, path);
        if (!settlement->is_whole && manifest->count &&
            manifest->dumps[manifest->count - 1].number == files->number)
            remove_dump(manifest, path, manifest->count - 1);
        while (manifest->count > files->keep)
            remove_dump(manifest, path, 0);
        write_manifest(manifest);
    }
    return 0;
}

void dump_files_settle(struct dump_files *files, bool is_whole)
{
    if (files->keep)
        identity_act(&files->user, settle, &(struct settlement){files, is_whole});
}
