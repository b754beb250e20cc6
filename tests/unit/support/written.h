/* A hand-fed trace, written in one format. */
#ifndef TESTS_UNIT_SUPPORT_WRITTEN_H
#define TESTS_UNIT_SUPPORT_WRITTEN_H

#include "tests/unit/support/trace.h"

#define US(count) ((count)*MICROSECOND)

struct written {
    struct captured captured;
    char *file; /* these are set by written_finish() */
    size_t size;
    struct writer writer;
};

extern struct written written;

/* `filter` may be NULL. */
void written_start(const struct format *format, const struct filter *filter);
/* What a periodic flush would have put in the file by now. */
const char *written_so_far(void);
const char *written_finish(uint64_t time);

/* A span from `begin` to `end` with nothing inside. */
void leaf(uint64_t begin, uint64_t end, const char *name);

#endif
