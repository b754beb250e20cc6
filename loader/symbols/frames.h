/* A file's .eh_frame, which says where each function keeps its caller's registers. */
#ifndef LOADER_SYMBOLS_FRAMES_H
#define LOADER_SYMBOLS_FRAMES_H

#include "lib/base/text.h"

/* Starts zeroed. */
struct frames {
    struct text section; /* borrowed */
    struct function *functions;
    size_t count, bytes;
};

/* The base of a frame is the caller's stack pointer. */
struct frame_rule {
    bool base_from_fp; /* or else from the stack pointer */
    uint64_t base_offset;
    uint64_t fp_at, return_at; /* offsets from the base; 0 if it is still in its register */
};

/* Takes the section's bytes and its address. */
void frames_index(struct frames *frames, struct text section, uint64_t address);
/* Fails if the table has no rule there, or one of a kind that calls do not use. */
bool frames_find(const struct frames *frames, uint64_t address, struct frame_rule *rule);
void frames_free(struct frames *frames);

#endif
