/* Decodes the records in one chunk of a capture, trusting none of its bytes. */
#ifndef LIB_FORMATS_CAPTURE_RECORDS_H
#define LIB_FORMATS_CAPTURE_RECORDS_H

#include "lib/formats/capture/layout.h"

enum decoded {
    DECODED_EVENT,
    DECODED_REPEAT, /* an event that an earlier chunk had too */
    DECODED_COMPLETION,
    DECODED_UNKNOWN, /* from a later tracebpf */
    DECODED_INVALID,
    DECODED_ALL,
};

struct record_slot {
    struct event event;
    void *memo;
    enum decoded meaning;
    uint64_t numbers[FIELD_COUNT];
};

struct records {
    const char *payload, *cursor, *limit;
    bool failed;
    uint64_t time;
    uint32_t thread, slot_count;
    uint64_t end; /* these two are from the completion record */
    char stop_reason[MAX_STOP_REASON + 1];
    struct record_slot slots[MAX_SLOTS];
};

void records_start(struct records *records, const char *payload, size_t size);
/* Sets `*event`, valid until the next call, for DECODED_EVENT and DECODED_REPEAT. */
enum decoded records_next(struct records *records, const struct event **event);

#endif
