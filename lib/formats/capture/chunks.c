/* Finds the chunks of a capture whose checksums hold, among any damage. */
#include "lib/base/units.h"
#include "lib/formats/capture/capture.h"

#include <errno.h>
#include <inttypes.h>

#define READ_SIZE (64 * KIB)
#define PROGRESS_EVERY (256 * KIB)

/* Returns 1 if `size` bytes are in the buffer, 0 if the file ends first, or a negative errno. */
static int have(struct chunks *chunks, size_t size)
{
    while (chunks->last - chunks->first < size && !chunks->at_end) {
        /* Compact the buffer when that is cheap, to stay in the cache, or when it is full. */
        if (chunks->last - chunks->first <= chunks->first ||
            chunks->last + READ_SIZE > sizeof chunks->buffer) {
            memmove(chunks->buffer, chunks->buffer + chunks->first, chunks->last - chunks->first);
            chunks->last -= chunks->first;
            chunks->first = 0;
        }
        ssize_t done = file_read(chunks->file, chunks->buffer + chunks->last, READ_SIZE);
        if (done < 0)
            return (int)done;
        chunks->last += (size_t)done;
        chunks->at_end = done == 0;
    }
    return chunks->last - chunks->first >= size;
}

static void take(struct chunks *chunks, size_t size)
{
    chunks->first += size;
    chunks->offset += size;
}

static int check_version(struct chunks *chunks, uint32_t version)
{
    if (version <= CAPTURE_VERSION)
        return 1;
    observer_error(chunks->file->observer,
                   "it is a capture of format version %" PRIu32 ", newer than version %d, the last "
                   "that this tracebpf reads; upgrade tracebpf",
                   version, CAPTURE_VERSION);
    return -ENOTSUP;
}

int chunks_start(struct chunks *chunks)
{
    struct capture_header header;
    int status = have(chunks, sizeof header);

    if (status < 0)
        return status;
    if (status == 0)
        return chunks->last >= 2 && memcmp(chunks->buffer, CAPTURE_MAGIC, 2) == 0;
    memcpy(&header, chunks->buffer, sizeof header);
    if (memcmp(header.magic, CAPTURE_MAGIC, sizeof header.magic) != 0 || !header.version)
        return 0;
    take(chunks, sizeof header);
    return check_version(chunks, le32toh(header.version));
}

static bool read_header(const char *bytes, struct chunk_header *header)
{
    memcpy(header, bytes, sizeof *header);
    if (memcmp(header->magic, CHUNK_MAGIC, sizeof header->magic) != 0 ||
        header->header_sum != chunk_header_sum(header))
        return false;
    header->version = le32toh(header->version);
    header->size = le32toh(header->size);
    header->sequence = le32toh(header->sequence);
    header->start = le64toh(header->start);
    header->earliest = le64toh(header->earliest);
    header->fired = le64toh(header->fired);
    return header->size <= MAX_PAYLOAD && header->start <= INT64_MAX &&
           header->earliest <= INT64_MAX;
}

/* Takes the chunk at the front and returns 1, or else takes at least one byte and returns 0. */
static int try_chunk(struct chunks *chunks, struct chunk *chunk)
{
    const char *front = chunks->buffer + chunks->first;

    /* After a valid chunk, one of a newer format version must be from another file. */
    if (!read_header(front, &chunk->header) ||
        (chunks->found_one && chunk->header.version > CAPTURE_VERSION)) {
        size_t size = chunks->last - chunks->first;
        const char *next = memchr(front + 1, CHUNK_MAGIC[0], size - 1);
        take(chunks, next ? (size_t)(next - front) : size);
        return 0;
    }
    size_t size = sizeof chunk->header + chunk->header.size;
    int status = check_version(chunks, chunk->header.version);
    if (status > 0)
        status = have(chunks, size);
    if (status < 0)
        return status;
    chunk->payload = chunks->buffer + chunks->first + sizeof chunk->header;
    chunk->offset = chunks->offset;
    if (status && chunk->header.payload_sum == capture_sum(chunk->payload, chunk->header.size)) {
        take(chunks, size);
        chunks->found_one = true;
        return 1;
    }
    /* The next chunk may start inside a truncated one. Look there, unless that grows costly. */
    chunks->wasted += status ? size : 0;
    bool is_costly = status && chunks->wasted > 4 * (chunks->offset + MAX_PAYLOAD);
    take(chunks, is_costly ? size : 1);
    return 0;
}

int chunks_next(struct chunks *chunks, struct chunk *chunk)
{
    int status = 0;

    while (status == 0) {
        if (chunks->offset >= chunks->next_progress) {
            chunks->next_progress = chunks->offset + PROGRESS_EVERY;
            if (!observer_progress(chunks->file->observer, file_share(chunks->file)))
                return -ECANCELED;
        }
        status = have(chunks, sizeof chunk->header);
        if (status == 0)
            take(chunks, chunks->last - chunks->first);
        if (status <= 0)
            return status;
        status = try_chunk(chunks, chunk);
    }
    return status;
}
