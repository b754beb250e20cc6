#include "tests/unit/support/forge.h"

#include "lib/formats/capture/capture.h"
#include "tests/unit/support/checks.h"

#include <sys/mman.h>
#include <unistd.h>

void forge_checksums(char *file, size_t size)
{
    struct chunk_header header;

    for (size_t at = 0; at + sizeof header <= size; at++) {
        if (file[at] != CHUNK_MAGIC[0] || memcmp(file + at, CHUNK_MAGIC, sizeof header.magic) != 0)
            continue;
        memcpy(&header, file + at, sizeof header);
        size_t payload = le32toh(header.size);
        if (payload > size - at - sizeof header)
            payload = 0;
        header.payload_sum = capture_sum(file + at + sizeof header, payload);
        header.header_sum = chunk_header_sum(&header);
        memcpy(file + at, &header, sizeof header);
        at += sizeof header + payload - 1;
    }
}

int read_bytes(const char *file, size_t size, const struct reading *reading)
{
    int fd = memfd_create("trace", 0);

    REQUIRE(fd >= 0 && pwrite(fd, file, size, 0) == (ssize_t)size);
    int error = read_trace(fd, reading);
    close(fd);
    return error;
}
