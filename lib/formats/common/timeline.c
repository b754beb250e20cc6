#include "lib/formats/common/timeline.h"

#include "lib/base/units.h"
#include "lib/formats/common/writer.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define PREFIX "user_"
#define MAX_RENAMED 128 /* more than a span has arguments */

struct renaming {
    const struct argument *arguments;
    const struct reserved_keys *reserved;
    uint64_t given[MAX_RENAMED]; /* hashes of the new keys so far */
    size_t count;
    char key[MAX_RENAMED * sizeof PREFIX + PRINTABLE_SIZE(NAME_MAX_BYTES)];
};

static bool is_reserved(const struct reserved_keys *reserved, struct text key)
{
    for (size_t i = 0; reserved && i < reserved->count; i++) {
        if (text_equal(reserved->keys[i], key))
            return true;
    }
    return false;
}

static bool is_utf8(struct text text)
{
    uint32_t character;

    for (size_t at = 0, size; at < text.size; at += size) {
        size = text.data[at] & 0x80
                   ? text_decode((struct text){text.data + at, text.size - at}, &character)
                   : 1;
        if (!size)
            return false;
    }
    return true;
}

/* Whether another argument would be written with the same key. */
static bool has_double(const struct argument *arguments, const struct argument *argument,
                       struct text key)
{
    char ours[REPAIRED_SIZE(sizeof((struct renaming *)0)->key)];
    char theirs[REPAIRED_SIZE(NAME_MAX_BYTES)];

    key = text_repair(key, ours);
    for (; arguments; arguments = arguments->next) {
        if (arguments != argument && text_equal(key, text_repair(arguments->key, theirs)))
            return true;
    }
    return false;
}

static bool is_taken(const struct renaming *renaming, const struct argument *argument,
                     struct text key)
{
    uint64_t hash = XXH3_64bits(key.data, key.size);

    for (size_t i = 0; i < renaming->count; i++) {
        if (renaming->given[i] == hash)
            return true;
    }
    return is_reserved(renaming->reserved, key) || has_double(renaming->arguments, argument, key);
}

/* Spells out invalid bytes as \xNN, and then adds prefixes until the key is free. */
static struct text rename_key(struct renaming *renaming, const struct argument *argument)
{
    char *start = renaming->key + MAX_RENAMED * sizeof PREFIX;
    size_t size = strlen(text_printable(argument->key, start, PRINTABLE_SIZE(NAME_MAX_BYTES)));

    for (int i = 0; i < MAX_RENAMED && is_taken(renaming, argument, (struct text){start, size});
         i++) {
        start -= strlen(PREFIX);
        size += text_copy(&(char *){start}, TEXT(PREFIX)).size;
    }
    if (renaming->count < MAX_RENAMED)
        renaming->given[renaming->count++] = XXH3_64bits(start, size);
    return (struct text){start, size};
}

static void keys_visit(const struct argument *arguments, const struct reserved_keys *reserved,
                       void (*visit)(void *, const struct argument *), void *context)
{
    struct renaming renaming;

    renaming.arguments = arguments;
    renaming.reserved = reserved;
    renaming.count = 0;
    for (const struct argument *argument = arguments; argument; argument = argument->next) {
        struct argument shown = *argument;

        if (is_reserved(reserved, argument->key) ||
            (!is_utf8(argument->key) && has_double(arguments, argument, argument->key)))
            shown.key = rename_key(&renaming, argument);
        visit(context, &shown);
    }
}

struct text timeline_title(const struct span *span, char buffer[MAX_SLICE_TITLE])
{
    char values[MAX_SPLIT_TITLE], whole[NAME_MAX_BYTES + MAX_SPLIT_TITLE + sizeof ": "];
    char *end = whole;

    if (!span->values.size)
        return span->name;
    text_copy(&end, span->name);
    text_copy(&end, TEXT(": "));
    text_copy(&end, split_title(span->split, span->values, false, values));

    struct text title =
        text_cut((struct text){whole, (size_t)(end - whole)}, MAX_SLICE_TITLE, buffer);
    return title.data == buffer ? title : text_copy(&buffer, title);
}

const char *timeline_flag(enum incomplete flag)
{
    return flag == NO_BEGIN ? "no begin" : flag == NO_END ? "no end" : "gap";
}

void timeline_arguments(const struct span *span, const struct reserved_keys *writers_keys,
                        void (*visit)(void *, const struct argument *), void *context)
{
    struct argument shown, own[3];
    size_t own_count = 0;

    if (span->location.size)
        own[own_count++] = string_argument(LOCATION_KEY, span->location);
    if (span->overhead)
        own[own_count++] = integer_argument(OVERHEAD_KEY, span->overhead);
    if (span->owner && span->owner->title.size)
        own[own_count++] = string_argument(OWNER_KEY, span->owner->title);
    if (span->key)
        visit(context, span->key);
    if (span->arguments) {
        struct reserved_keys reserved = writers_keys ? *writers_keys : (struct reserved_keys){0};

        reserved.keys[reserved.count++] = TEXT("incomplete");
        if (span->key)
            reserved.keys[reserved.count++] = span->key->key;
        if (span->text.size)
            reserved.keys[reserved.count++] = TEXT("text");
        for (size_t i = 0; i < own_count; i++)
            reserved.keys[reserved.count++] = own[i].key;
        EACH_MEASUREMENT (measurements_known(span->measured), which)
            reserved.keys[reserved.count++] = text_of(measurement_types[which].key);
        keys_visit(span->arguments, &reserved, visit, context);
    }
    EACH_MEASUREMENT (measurements_known(span->measured), which) {
        shown =
            integer_argument(text_of(measurement_types[which].key), span->measured->values[which]);
        if (shown.value.integer || !measurement_types[which].is_usually_zero)
            visit(context, &shown);
    }
    if (span->text.size) {
        shown = string_argument(TEXT("text"), span->text);
        visit(context, &shown);
    }
    if (span->incomplete) {
        shown = string_argument(TEXT("incomplete"), text_of(timeline_flag(span->incomplete)));
        visit(context, &shown);
    }
    for (size_t i = 0; i < own_count; i++)
        visit(context, &own[i]);
}

void timeline_point_arguments(const struct point *point, const struct reserved_keys *writers_keys,
                              void (*visit)(void *, const struct argument *), void *context)
{
    struct argument location = string_argument(LOCATION_KEY, point->location);
    struct reserved_keys reserved = writers_keys ? *writers_keys : (struct reserved_keys){0};

    if (point->location.size)
        reserved.keys[reserved.count++] = location.key;
    keys_visit(point->arguments, &reserved, visit, context);
    if (point->location.size)
        visit(context, &location);
}

struct span timeline_band(const struct band *band, struct argument *storage)
{
    static const char *const names[] = {[BAND_GAP] = "(gap)",
                                        [BAND_PAUSE] = "(paused)",
                                        [BAND_BLIND] = "(blind)",
                                        [BAND_BEFORE_WINDOW] = "(before the window)"};

    if (band->kind == BAND_GAP)
        *storage = (struct argument){.key = TEXT("lost"), .value.integer = (int64_t)band->lost};
    else
        *storage = string_argument(TEXT("file"), band->file);
    return (struct span){.name = text_of(names[band->kind]),
                         .group = OWN_GROUP,
                         .text = band->reason,
                         .arguments =
                             band->kind == BAND_GAP || band->kind == BAND_BLIND ? storage : NULL,
                         .begin = band->begin,
                         .end = band->end,
                         .pid = band->pid,
                         .tid = band->tid,
                         .depth = band->kind == BAND_GAP};
}

void timeline_on_band(void *writer, const struct band *band)
{
    struct argument storage;
    struct span span = timeline_band(band, &storage);

    ((struct writer *)writer)->format->ops.span(writer, &span);
}

struct span timeline_thread_state(const struct thread_state *stretch)
{
    static const char *const names[] = {[ACTIVITY_UNKNOWN] = "(state unknown)",
                                        [ACTIVITY_RUNNING] = "Running",
                                        [ACTIVITY_RUNNABLE] = "Runnable",
                                        [ACTIVITY_SLEEPING] = "Sleeping",
                                        [ACTIVITY_UNINTERRUPTIBLE] = "Uninterruptible sleep"};

    return (struct span){.name = text_of(names[stretch->activity]),
                         .group = OWN_GROUP,
                         .begin = stretch->begin,
                         .end = stretch->end,
                         .pid = stretch->pid,
                         .tid = stretch->tid};
}

/* The earliest time at which a flow event is sure to bind to the point's own span. */
static uint64_t binding_time(const struct flow_point *point)
{
    bool has_gap = point->span_begin < point->time && point->span_begin + 1 < point->first_child;

    return point->span_begin + has_gap;
}

/*
 * Perfetto binds a flow event to the slice that began last, even one that has ended, and needs the
 * start to come first. If no time suits both rules, the arrow ends at an instant inside the span.
 */
struct arrow timeline_arrow(const struct flow_point *from, const struct flow_point *to)
{
    struct arrow arrow = {.start = binding_time(from),
                          .finish = to->time < to->first_child ? to->time : binding_time(to),
                          .anchor = {.name = TEXT("(flow)"),
                                     .group = OWN_GROUP,
                                     .time = to->time,
                                     .pid = to->pid,
                                     .tid = to->tid}};

    if (arrow.finish <= arrow.start)
        arrow.finish = arrow.start + 1;
    arrow.needs_anchor = arrow.finish >= to->first_child;
    if (arrow.needs_anchor)
        arrow.finish = to->time;
    /* Between hosts with skewed clocks. No viewer draws an arrow that goes back in time. */
    if (to->time <= arrow.start) {
        arrow.needs_anchor = true;
        arrow.anchor.name = TEXT("(flow arrived earlier)");
        arrow.anchor.time = arrow.finish = arrow.start + 1;
    }
    return arrow;
}
