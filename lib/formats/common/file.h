/* A saved trace as bytes, with any gzip undone. */
#pragma once

#include "lib/stream/source.h"

#include <sys/types.h>

struct trace_file {
    const struct observer *observer;
    struct gzFile_s *gzip;
    uint64_t size; /* 0 for a pipe */
    bool warned_of_damage;
};

/* The descriptor stays the caller's. Returns 0, or a negative errno after an error message. */
int file_open(struct trace_file *file, int fd, const struct observer *observer);
/* Takes a zeroed file too. */
void file_close(struct trace_file *file);

/* Returns how many bytes it has read, 0 at the end, or a negative errno after an error message. */
ssize_t file_read(struct trace_file *file, void *buffer, size_t size);
/* Likewise for one byte, which it leaves to be read again. */
ssize_t file_peek(struct trace_file *file, unsigned char *byte);
/* The share of the file that has been read, or -1 if unknown. */
double file_share(const struct trace_file *file);
