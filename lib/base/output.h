/*
 * A buffered file, plain or gzip. Bytes reach the file only at record boundaries, so that a file
 * with a trailer is well-formed after every flush. After an error, writes are discarded.
 */
#pragma once

#include "lib/base/text.h"

#define OUTPUT_BATCH (256 * (size_t)1024)

struct output {
    int fd;
    int error; /* the first errno */
    char *data;
    size_t used, capacity;
    uint64_t written;   /* bytes in the file, without the trailer */
    uint64_t allocated; /* up to where space has been asked for in advance, or 0 */
    uint64_t deferred;  /* a generous estimate of what its writer keeps back until the end */
    struct z_stream_s *gzip;
    struct write_behind *behind;
    int columns; /* of a terminal, or else 0 */
    /* Set these after output_init(). */
    const char *trailer;         /* what ends the file, or NULL */
    bool rewritable;             /* a regular file of our own, written from its start */
    volatile uint64_t *whole_to; /* if set, kept equal to `written` for another process to see */
    void (*seal)(void *sealer);  /* if set, completes the buffered bytes before they are written */
    void *sealer;
    /* If set, takes what each flush would have written to `fd`. */
    void (*deliver)(void *recipient, const char *data, size_t size);
    void *recipient;
    /*
     * With both of these, a thread takes over writing once the file is large, and `behind` is set.
     * The writer may then buffer a shorthand, which `expand` spells out in that thread. `written`
     * lags by two buffers.
     */
    bool may_write_behind;
    void (*expand)(void *expander, struct output *file, const char *data, size_t size);
    void *expander;
};

/* The descriptor stays the caller's. */
void output_init(struct output *output, int fd, bool gzip);
void output_flush(struct output *output);
/* Writes the trailer and frees the buffers. Returns 0 or a negative errno. */
int output_finish(struct output *output);
/* Cuts a file back to its first `size` bytes and the trailer. */
int output_restore(int fd, uint64_t size, const char *trailer);

/* Unbuffered. Returns 0 or an errno. */
int output_write_all(int fd, const char *data, size_t size);

bool output_grow(struct output *output, size_t size);
void output_number(struct output *output, uint64_t number);
/* 1234 gives "1.234". */
void output_thousandths(struct output *output, uint64_t number);
__attribute__((format(printf, 2, 3))) void output_printf(struct output *output, const char *format,
                                                         ...);

/* Space for `size` more bytes, or NULL. The caller adds those that it fills to `used`. */
static inline char *output_reserve(struct output *output, size_t size)
{
    if (output->capacity - output->used <= size && !output_grow(output, size))
        return NULL;
    return output->data + output->used;
}

static inline void output_write(struct output *output, const void *data, size_t size)
{
    char *space = output_reserve(output, size);

    if (!space)
        return;
    memcpy(space, data, size);
    output->used += size;
}

static inline void output_string(struct output *output, const char *string)
{
    output_write(output, string, strlen(string));
}

/* A prefix, such as a separator or a key, and then a number. */
static inline void output_field(struct output *output, const char *prefix, uint64_t number)
{
    output_string(output, prefix);
    output_number(output, number);
}

/* Call between records. */
static inline void output_boundary(struct output *output)
{
    if (output->used >= OUTPUT_BATCH)
        output_flush(output);
}

/* Writes what ends a record, such as a line feed, which is then a boundary. */
static inline void output_end_record(struct output *output, const char *ending)
{
    output_string(output, ending);
    output_boundary(output);
}
