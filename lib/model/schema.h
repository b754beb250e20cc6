/* The members of each kind of event, for code that copies, stores or shifts events of any kind. */
#pragma once

#include "lib/model/event.h"

/* The numbered fields that a capture keeps an event in. Those with no name hold any number. */
enum field {
    FIELD_THREAD = 0,
    FIELD_NUMBER = 1,
    FIELD_TEXT = 2,
    FIELD_FRAME = 3,
    FIELD_ANCHOR = 4,
    FIELD_COST = 5,
    FIELD_FLAGS = 6,
    FIELD_NAME = 7,
    FIELD_GROUP = 8,
    FIELD_KIND = 9,
    FIELD_PLACE = 10, /* tells like events apart: an origin, a depth or a CPU */
    FIELD_MODULE = 11,
    FIELD_TYPE = 12,
    FIELD_SHORTENED = 13,
    FIELD_SITE = 14,
    FIELD_PARTNER = 15,
    FIELD_TIME = 17,
    FIELD_VARIANT = 18,
    FIELD_READINGS = 19, /* the mask of those that are known; each has a field after this one */
    FIELD_COUNT = FIELD_READINGS + 1 + MEASUREMENT_COUNT,
    FIELD_LOCATION = 48,
};

enum member_type {
    MEMBER_NONE, /* ends a list */
    MEMBER_NUMBER,
    MEMBER_TIME, /* 0 for none */
    MEMBER_STRING,
    MEMBER_ID, /* a PID or a TID, or 0 for none */
    MEMBER_CPU,
};

struct member {
    uint8_t type, field;
    uint8_t offset, size; /* in struct event */
    uint16_t limit;       /* a string's greatest size, or a number's greatest value unless 0 */
};

/* The members of the kind's struct, apart from readings, or NULL if there is no such kind. */
const struct member *schema_members(uint64_t kind);

/* Space for the strings and readings of any event but those with frames. */
struct event_storage {
    uint64_t words[(2 * TEXT_MAX_BYTES + 2 * NAME_MAX_BYTES) / sizeof(uint64_t)];
};

/* How many bytes its strings and readings take, as a multiple of 8. */
size_t event_storage_size(const struct event *event);
/* Copies them to `storage`, which is aligned to 8, and returns an event that points there. */
struct event event_copy(const struct event *event, void *storage);

static inline struct text *member_string(const struct event *event, const struct member *member)
{
    return (struct text *)((char *)event + member->offset);
}

static inline uint64_t member_get(const struct event *event, const struct member *member)
{
    const void *place = (const char *)event + member->offset;
    uint64_t wide;

    if (member->size == sizeof(uint8_t))
        return *(const uint8_t *)place;
    if (member->size == sizeof(uint32_t))
        return *(const uint32_t *)place;
    memcpy(&wide, place, sizeof wide);
    return wide;
}

static inline void member_set(struct event *event, const struct member *member, uint64_t number)
{
    void *place = (char *)event + member->offset;

    if (member->size == sizeof(uint8_t))
        *(uint8_t *)place = (uint8_t)number;
    else if (member->size == sizeof(uint32_t))
        *(uint32_t *)place = (uint32_t)number;
    else
        memcpy(place, &number, sizeof number);
}
