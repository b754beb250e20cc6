#include "loader/symbols/binaries.h"

#include "lib/base/units.h"
#include "loader/os/system.h"
#include "loader/os/timeout.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_BYTES (512 * MIB)
#define BYTES_A_SECTION 512 /* generous for what libelf keeps of each */

/* These two run through patiently(). */
struct opening {
    struct mapping mapping;
    char path[PATH_MAX];
    struct stamp stamp;
    int fd;
};

struct reading {
    int fd;
    struct binary *binary;
    size_t bytes;
};

static void close_opening(void *job)
{
    close_fd(&((struct opening *)job)->fd);
}

/* Once the process has gone only the path is left, which may lead to another file by now. */
static void open_mapping(void *job)
{
    struct opening *opening = job;
    char inside[PATH_MAX + 32];
    struct mapping_path mapped = proc_mapping_path(&opening->mapping);
    const char *paths[] = {mapped.text, inside, opening->path};

    snprintf(inside, sizeof inside, "/proc/%d/root%s", opening->mapping.tid, opening->path);
    for (size_t i = 0; i < COUNT_OF(paths) && opening->fd < 0; i++) {
        opening->fd = open_regular(paths[i], &opening->stamp);
        if (opening->stamp.inode != opening->mapping.inode)
            close_opening(opening);
    }
}

static void free_binary(struct binary *binary)
{
    if (!binary)
        return;
    frames_free(&binary->frames);
    symbols_free(&binary->symbols);
    image_close(&binary->image);
    free(binary);
}

static void read_frames(struct binary *binary)
{
    GElf_Shdr header;
    const Elf_Data *data = image_data(image_section(&binary->image, NULL, ".eh_frame", &header));

    if (data)
        frames_index(&binary->frames, (struct text){data->d_buf, data->d_size}, header.sh_addr);
}

/* A file that is of no use is kept too, so that it is not read again. */
static void read_binary(void *job)
{
    struct reading *reading = job;
    struct binary *binary = reading->binary = calloc(1, sizeof *binary);
    size_t sections = 0;

    reading->bytes = sizeof *binary;
    if (binary && !image_open(&binary->image, reading->fd)) {
        symbols_read_image(&binary->symbols, &binary->image);
        read_frames(binary);
        elf_getshdrnum(binary->image.elf, &sections);
        reading->bytes += binary->frames.bytes + binary->symbols.bytes +
                          binary->image.section_names->d_size + sections * BYTES_A_SECTION;
        elf_cntl(binary->image.elf, ELF_C_FDDONE);
    }
    close_fd(&reading->fd);
}

static void discard_reading(void *job)
{
    free_binary(((struct reading *)job)->binary);
}

static struct binary *add_binary(struct binaries *binaries, struct opening *opening)
{
    struct reading reading = {.fd = opening->fd};
    int error = patiently(read_binary, discard_reading, &reading, sizeof reading);

    /* The descriptor is the job's, unless that never began. */
    if (!error || error == -ETIMEDOUT)
        opening->fd = -1;
    struct binary *binary = error ? calloc(1, sizeof *binary) : reading.binary;
    if (!binary)
        return NULL;
    binary->stamp = opening->stamp;
    if (!table_add(&binaries->by_stamp, binary, &binary->stamp, sizeof binary->stamp)) {
        free_binary(binary);
        return NULL;
    }
    binaries->bytes += reading.bytes;
    return binary;
}

struct binary *binaries_get(struct binaries *binaries, const struct mapping *mapping)
{
    struct opening opening = {.mapping = *mapping, .fd = -1};

    snprintf(opening.path, sizeof opening.path, "%s", mapping->path);
    opening.mapping.path = NULL;
    if (patiently(open_mapping, close_opening, &opening, sizeof opening) || opening.fd < 0)
        return NULL;
    struct binary *binary = table_find(&binaries->by_stamp, &opening.stamp, sizeof opening.stamp);
    if (!binary && binaries->bytes < MAX_BYTES)
        binary = add_binary(binaries, &opening);
    close_opening(&opening);
    return binary && binary->image.elf ? binary : NULL;
}

void binaries_free(struct binaries *binaries)
{
    TABLE_EACH (&binaries->by_stamp, struct binary, binary) {
        table_remove(&binaries->by_stamp, binary);
        free_binary(binary);
    }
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
