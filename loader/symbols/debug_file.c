#include "loader/symbols/image.h"

#include "lib/base/units.h"
#include "loader/os/files.h"
#include "loader/os/system.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

#define DEBUG_FOLDER "/usr/lib/debug"
#define MAX_BUILD_ID 64

struct debug_link {
    const char *name;     /* or NULL */
    struct text build_id; /* if it is empty, the CRC has to match */
    uint32_t crc;
    uint64_t deadline; /* for computing CRCs */
};

static struct text section_bytes(const struct image *image, const char *name)
{
    GElf_Shdr header;
    const Elf_Data *data = image_data(image_section(image, NULL, name, &header));

    return data ? (struct text){data->d_buf, data->d_size} : text_of(NULL);
}

static struct text build_id_of(const struct image *image)
{
    const size_t head = sizeof(GElf_Nhdr) + sizeof "GNU";
    struct text note = section_bytes(image, ".note.gnu.build-id");

    return note.size > head ? (struct text){note.data + head, note.size - head} : text_of(NULL);
}

static bool has_crc(int fd, const struct debug_link *link)
{
    unsigned char piece[65536];
    uLong crc = 0;
    ssize_t size;

    while ((size = read(fd, piece, sizeof piece)) > 0 && clock_now() < link->deadline)
        crc = crc32(crc, piece, (uInt)size);
    return size == 0 && crc == link->crc;
}

/* A build id can be set by hand, or survive a tool that moves the code. dwz's file has no code. */
static bool has_same_code(const struct image *found, const struct image *image)
{
    GElf_Shdr a, b;

    return !image_section(found, NULL, ".text", &a) || !image_section(image, NULL, ".text", &b) ||
           (a.sh_addr == b.sh_addr && a.sh_size == b.sh_size);
}

static int try_path(struct image *found, const struct image *image, const struct debug_link *link,
                    pid_t task, const char *path)
{
    struct stat own, status;
    int fd = open_in_root(task, path, true, &status);

    /* A debug file may have the name of its binary, so the path may lead back to that. */
    if (fd >= 0 && !fstat(image->fd, &own) && !is_same_inode(&own, &status) &&
        !image_open_as(found, fd, true)) {
        if (has_same_code(found, image) &&
            (link->build_id.size ? text_equal(link->build_id, build_id_of(found))
                                 : has_crc(fd, link)))
            return fd;
        image_close(found);
    }
    close_fd(&fd);
    return -1;
}

static int search(struct image *found, const struct image *image, const struct debug_link *link,
                  pid_t task)
{
    static const char *const around_folder[][2] = {{"", ""}, {"", "/.debug"}, {DEBUG_FOLDER, ""}};
    char folder[PATH_MAX] = "";
    char path[2 * PATH_MAX];
    int fd = -1;

    if (link->build_id.size && link->build_id.size <= MAX_BUILD_ID) {
        char *end = stpcpy(path, DEBUG_FOLDER "/.build-id/");

        for (size_t i = 0; i < link->build_id.size; i++)
            end += sprintf(end, "%02x%s", (unsigned char)link->build_id.data[i], i ? "" : "/");
        stpcpy(end, ".debug");
        fd = try_path(found, image, link, task, path);
    }
    if (link->name && *link->name != '/' &&
        readlink(fd_path(image->fd).text, folder, sizeof folder - 1) > 0)
        *basename(folder) = 0;
    for (size_t i = 0; link->name && fd < 0 && i < COUNT_OF(around_folder); i++) {
        snprintf(path, sizeof path, "%s%s%s/%s", around_folder[i][0], folder, around_folder[i][1],
                 link->name);
        fd = try_path(found, image, link, task, path);
    }
    return fd;
}

static int search_both(struct image *found, const struct image *image, struct debug_link link,
                       pid_t task)
{
    link.deadline = clock_now() + SECOND;
    int fd = task ? search(found, image, &link, task) : -1;
    return fd < 0 ? search(found, image, &link, 0) : fd;
}

/* The section holds a name, padding and a CRC. */
int debug_file_open(struct image *found, const struct image *image, pid_t task)
{
    struct text section = section_bytes(image, ".gnu_debuglink");
    struct debug_link link = {.build_id = build_id_of(image)};

    if (section.size > sizeof link.crc && memchr(section.data, 0, section.size)) {
        link.name = section.data;
        memcpy(&link.crc, section.data + section.size - sizeof link.crc, sizeof link.crc);
    }
    return search_both(found, image, link, task);
}

/* The section holds a name and a build id. */
int debug_file_open_shared(struct image *found, const struct image *image, pid_t task)
{
    struct text section = section_bytes(image, ".gnu_debugaltlink");
    size_t at = section.size ? strnlen(section.data, section.size) + 1 : 0;

    if (at >= section.size)
        return -1;
    return search_both(found, image,
                       (struct debug_link){.name = section.data,
                                           .build_id = {section.data + at, section.size - at}},
                       task);
}
