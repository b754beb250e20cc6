/* Tells the user why a process's markers go through the kernel in spite of --fast. */
#ifndef LOADER_SOURCES_FAST_NOTES_H
#define LOADER_SOURCES_FAST_NOTES_H

#include "bpf/record.h"

#include <stddef.h>

#define MAX_NOTES 8

/* Starts zeroed. */
struct notes {
    struct {
        __u32 process;
        const char *reason;
    } warned[MAX_NOTES];
    size_t count;
};

void note_refusal(struct notes *notes, const struct approval_record *request);
/* For a negative errno from opening a pool, or from a setup. */
void note_failure(struct notes *notes, const struct approval_record *request, int error);

#endif
