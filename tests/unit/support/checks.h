/* What must hold for any input. The fuzz targets use these too, so they do without cmocka. */
#ifndef TESTS_UNIT_SUPPORT_CHECKS_H
#define TESTS_UNIT_SUPPORT_CHECKS_H

#include "lib/formats/formats.h"
#include "lib/model/sink.h"

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                            \
    do {                                                                              \
        if (!(condition)) {                                                           \
            fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                                  \
        }                                                                             \
    } while (0)

bool is_json(const char *string);
/* Valid UTF-8, with no controls but line breaks and tabs. */
bool is_safe_text(const char *string);
/* Rows of 12 cells, or 18 with --sched, none of which a spreadsheet would run. */
bool is_safe_csv(const char *string);

/* Aborts unless its strings, times and choices are within their limits. */
void require_valid_event(const struct event *event);
/* On one line: all that a capture keeps of it. */
void print_event(FILE *file, const struct event *event);

/* Aborts unless all that is drawn on a thread nests strictly. Finishing frees its state. */
struct sink nesting_sink(void);

/* The whole file and a NUL, for the caller to free. `size` may be NULL. */
char *read_whole(int fd, size_t *size);

/* A writer whose file is in memory. */
struct captured {
    struct output output;
    struct sink sink;
};

struct sink capture_start(struct captured *captured, const struct format *format);
/* Returns the file, for the caller to free. */
char *capture_finish(struct captured *captured);

#endif
