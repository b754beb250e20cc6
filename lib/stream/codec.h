/*
 * Events as records of a few bytes each, for captures and the flight recorder's window.
 * docs/internals/capture.md specifies them.
 *
 * Like events share a slot, and a record holds only the fields that differ from the last event in
 * its slot. A payload of records decodes on its own.
 */
#pragma once

#include "lib/model/schema.h"

#define MAX_SLOTS 16384
#define MAX_STOP_REASON 63
#define MAX_RECORD 4096 /* beside the frames of a stack */

enum {
    RECORD_COMPLETION = 0,
    RECORD_FIRST_EVENT = 16, /* from here on, two heads belong to each slot */
};

/* In FIELD_FLAGS. */
enum {
    FLAG_PAUSED = 2,
    FLAG_REPEAT = 8, /* only says again what an earlier payload did */
    FLAG_DERIVED = 16,
    FLAG_USDT = 32,
    FLAG_REPLAYED = 64,
};

#define STRING_FIELDS 4

/* The fields that are strings, as indexes of an array of their own. */
static inline size_t string_index(unsigned field)
{
    return field == FIELD_TEXT ? 0 : field == FIELD_LOCATION ? 3 : field - FIELD_NAME + 1;
}

static inline size_t max_record_size(const struct event *event)
{
    return MAX_RECORD + event_stack_size(event);
}

/* A string in the payload. A size of 0 is absent, and any other is one too large. */
struct string_place {
    uint32_t offset, size;
};

struct encoder_slot {
    uint32_t token; /* of its last event */
    struct string_place strings[STRING_FIELDS];
    uint64_t numbers[FIELD_COUNT];
};

/* Starts zeroed. It is large, but only the part in use is ever touched. */
struct encoder {
    uint32_t generation; /* counts payloads, which spares clearing the index */
    uint32_t thread, slot_count;
    uint64_t time;
    size_t setup_bytes; /* that went into new slots */
    struct {
        uint32_t generation, hash, slot;
    } index[2 * MAX_SLOTS];
    uint16_t slot_by_token[2048];
    struct string_place strings[4096]; /* by hash */
    struct encoder_slot slots[MAX_SLOTS];
};

/* Begins a payload, of less than 4 GiB. */
void encoder_start(struct encoder *encoder);
/* Writes at `cursor`, inside `payload`, which may have moved. Returns the end of the record. */
char *encode_event(struct encoder *encoder, const char *payload, char *cursor,
                   const struct event *event, bool is_repeat);
char *encode_run(struct encoder *encoder, const char *payload, char *cursor,
                 const struct repeat *repeats, size_t count, uint32_t thread);
char *encode_completion(char *cursor, uint64_t end, const char *stop_reason);

/* An event as a record leaves it in its slot. */
struct event_fields {
    uint64_t numbers[FIELD_COUNT];
    struct text strings[STRING_FIELDS];
};

enum decoded {
    DECODED_SIMPLE, /* a begin, end, argument or instant that is one marker, and has no readings */
    DECODED_EVENT,
    DECODED_REPEAT,
    DECODED_COMPLETION,
    DECODED_UNKNOWN, /* from a later tracebpf */
    DECODED_INVALID,
    DECODED_ALL,
    DECODED_NOTHING_YET, /* the record would change a slot that is lent; it has not been taken */
};

struct decoder_slot {
    enum decoded meaning;
    uint32_t lent_in; /* set to the decoder's `loan` by a caller that keeps a pointer to `event` */
    struct event event;
    struct measurements readings;
    struct event_fields fields;
};

/* Starts zeroed. It trusts none of the payload's bytes. */
struct decoder {
    const char *payload, *cursor, *limit;
    /* Optional: turns the fields of an older format into today's. False is an unknown kind. */
    bool (*upgrade)(struct event_fields *fields);
    bool has_failed;
    uint64_t time;
    uint32_t thread, slot_count, last_token;
    uint32_t loan; /* optional: raise it once no pointer to a slot is kept */
    uint64_t end;  /* these two are from the completion record */
    char stop_reason[MAX_STOP_REASON + 1];
    struct decoder_slot slots[MAX_SLOTS];
};

void decoder_start(struct decoder *decoder, const char *payload, size_t size);
/*
 * Sets `*slot` for an event or a repeat. Its event lacks the time and the thread, which are the
 * decoder's. Strings point into the payload, but readings last only until the next call.
 */
enum decoded decoder_next(struct decoder *decoder, struct decoder_slot **slot);

static inline struct event decoder_event(const struct decoder *decoder,
                                         const struct decoder_slot *slot)
{
    struct event event = slot->event;

    event.time = decoder->time;
    event.thread = decoder->thread;
    return event;
}
