/* Makes one source of several saved traces, each with its own clock and ids; see
 * docs/reference/hosts.md. */
#pragma once

#include "lib/base/text.h"
#include "lib/stream/source.h"

/* What a merged trace calls a process: "HOST: NAME (pid PID)". */
#define HOSTED_MAX 64 /* all that the builder keeps of a process's name, and Linux of a host's */

/* Shortens the host and the name to fit. */
struct text hosted_name(struct text host, struct text name, uint32_t pid, char buffer[HOSTED_MAX]);
/* The NAME within such a text. */
struct text hosted_bare_name(struct text hosted);

/* Each input's PIDs and TIDs are raised by this much more than those of the one before. */
#define MERGE_ID_STEP 10000000
#define MAX_MERGED 100 /* so that ids stay below 10^9, and leave ids for tracks of our own */

struct saved_trace {
    int fd;
    const char *name; /* for messages */
    int64_t offset;   /* added to its times */

    /* Set by hosts_open(). */
    char host[HOSTED_MAX + 1]; /* empty if unknown */
    uint64_t start;            /* from the start of the merged trace */
};

/*
 * Takes 1 to MAX_MERGED traces and their sources, all of which must outlive the result.
 * Returns as a source's `next` does, but 0 for success.
 */
int hosts_open(struct saved_trace *traces, struct source *const *sources, size_t count,
               const struct observer *observer, struct source **merged);
