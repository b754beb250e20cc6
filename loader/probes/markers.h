/*
 * The sites of one file's markers. Each is a string among the file's constants, as
 * usdt/tracebpf/abi.h describes, so a search for their common start finds them.
 */
#pragma once

#include "lib/base/text.h"
#include "loader/symbols/image.h"

#include <stdio.h>

struct source_site {
    uint32_t distance;        /* from the semaphore, modulo 2^32 */
    uint32_t number, partner; /* as in struct place */
    uint32_t line;
    char letter;
    char *source;                /* the site's text from its letter on, which owns the strings */
    struct text file, location;  /* the second is "file:line" */
    struct text name, group;     /* if they are plain literals */
    struct text name_as_written; /* without its parentheses; empty if the marker has no name */
};

struct source_sites {
    struct source_site *sites; /* by rising distance */
    size_t count, bytes;
};

/* `semaphore` is its address. Returns NULL, or what completes "the file ...". */
const char *source_sites_read(struct source_sites *table, const struct image *image,
                              uint64_t semaphore);
/* `table` may be NULL. */
const struct source_site *source_sites_find(const struct source_sites *table, uint32_t distance);
/* A line for each marker that has a name, for `tracebpf list`. */
void source_sites_print(FILE *out, const struct source_sites *table, const char *indent);
void source_sites_free(struct source_sites *table);
