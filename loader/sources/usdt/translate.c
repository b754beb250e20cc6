/*
 * Programs skip end probes on errors, so we keep each thread's open spans with the stack pointer
 * of their begin, and close those that later probes show to be abandoned:
 *
 * - An end closes whatever is open above its own span.
 * - If one function holds both probes of a span, the span cannot outlive that call. The call is
 *   over once another function fires a probe from higher on the stack, or the same begin fires
 *   again from no lower. Real recursion fires from lower, and so nests.
 * - A begin in a helper function tells less: only the same begin with the same name, from no lower.
 *
 * The builder is told exactly which span each end is for, by its depth here.
 */
#include "loader/sources/usdt/translate.h"

#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/sources/records.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_DEPTH 65536
#define MAX_SEARCH 256
#define MAX_MEMORY (64 * MIB)
#define MAX_RECORD (sizeof(struct probe_hit_record) + MAX_STRING_FIELDS * (size_t)STRING_CAPACITY)

struct usdt_thread {
    struct table_node node;
    uint32_t depth, capacity;
    uint32_t overflow; /* open spans above `open` that a cap dropped */
    struct usdt_span *open;
    struct probe_hit_record *held; /* the last for-next probe, in MAX_RECORD bytes */
    size_t held_size;
    struct call_state calls;
    uint64_t highest; /* of the stack pointers at its probes, but for those of functions */
};

/* One hit of a probe, on its way to becoming events. */
struct hit {
    struct batch *batch;
    const struct site_meaning *site;
    const struct rule *rule;
    uint64_t stack;
    bool has_past;       /* as in the builder's struct process */
    struct event header; /* of the event that counts as the marker */
    struct span_edge edge;
    struct measurements readings;
    struct values values;
};

static void *resize(struct translator *translator, void *memory, size_t old_size, size_t size)
{
    void *resized = translator->memory + size <= MAX_MEMORY ? realloc(memory, size) : NULL;

    translator->memory += resized ? size - old_size : 0;
    return resized;
}

static struct usdt_thread *get_track(struct translator *translator, uint32_t thread)
{
    size_t limit = (MAX_MEMORY - translator->memory) / sizeof(struct usdt_thread);

    return table_get(&translator->threads, limit, sizeof(struct usdt_thread), &thread,
                     sizeof thread);
}

static void drop_track(struct translator *translator, struct usdt_thread *track)
{
    translator->memory -= track->capacity * sizeof *track->open + (track->held ? MAX_RECORD : 0);
    free(track->open);
    free(track->held);
    table_delete(&translator->threads, track);
}

/* An event that comes of the probe hit, but does not count as a marker. */
static struct event derived_event(const struct hit *hit, enum event_kind kind)
{
    struct event event = hit->header;

    event.kind = kind;
    event.is_derived = true;
    event.shortened = 0;
    event.cost = 0;
    return event;
}

static struct event main_event(const struct hit *hit, enum event_kind kind)
{
    struct event event = hit->header;

    event.kind = kind;
    return event;
}

static void send_begin(const struct hit *hit, uint32_t depth)
{
    struct event event = main_event(hit, EVENT_PAIRED_BEGIN);

    event.paired_begin = (struct paired_begin_event){hit->edge, .depth = depth};
    batch_add_copy(hit->batch, &event);
}

static void send_end(const struct hit *hit, struct paired_end_event end)
{
    struct event event = main_event(hit, EVENT_PAIRED_END);

    event.shortened = end.keeps_name ? 0 : event.shortened;
    event.paired_end = end;
    batch_add_copy(hit->batch, &event);
}

static void send_arguments(const struct hit *hit, const struct values *values,
                           enum argument_owner owner)
{
    char buffer[TEXT_MAX_BYTES];

    for (size_t i = 0; i < values->hook->binding_count; i++) {
        const struct binding *binding = &values->hook->bindings[i];
        const struct probe_value *value = &values->of[i];

        if (!value->present || binding->in_template ||
            (values != &hit->values && hook_binding(hit->site->hook, text_of(binding->key))))
            continue;
        struct event event = derived_event(hit, EVENT_ARGUMENT);
        event.shortened = value->was_cut;
        event.argument = (struct argument_event){
            text_of(binding->key),
            {value->type, .integer = value->type == VALUE_STRING ? 0 : (int64_t)value->number,
             .string = text_cut(value->string, sizeof buffer, buffer)},
            owner};
        batch_add_copy(hit->batch, &event);
    }
}

/* Closes the spans above `depth`, and flags them. */
static void abandon(const struct hit *hit, struct usdt_thread *track, uint32_t depth)
{
    for (; track->depth > depth; track->depth--) {
        struct event event = derived_event(hit, EVENT_PAIRED_END);

        event.paired_end = (struct paired_end_event){
            .depth = track->depth, .incomplete = NO_END, .keeps_name = true};
        event.time -= track->depth - depth; /* or the builder would nudge the real event */
        batch_add_copy(hit->batch, &event);
    }
}

static bool is_abandoned(const struct usdt_span *span, const struct hit *hit, uint64_t name_hash)
{
    const struct site_meaning *site = span->site;

    if (site->hook->rule->nested || hit->stack < span->stack)
        return false;
    if (site == hit->site)
        return site->framed || span->name_hash == name_hash;
    return site->framed && hit->stack > span->stack && site->function != hit->site->function;
}

static void close_abandoned(const struct hit *hit, struct usdt_thread *track, uint64_t name_hash)
{
    uint32_t kept = track->depth;

    for (uint32_t depth = kept; depth && kept - depth < MAX_SEARCH; depth--) {
        const struct usdt_span *span = &track->open[depth - 1];

        if (is_abandoned(span, hit, name_hash))
            kept = depth - 1;
        else if (span->site->framed && span->stack > hit->stack)
            break; /* We are inside its call, and so inside all before it. */
    }
    track->overflow = kept < track->depth ? 0 : track->overflow;
    abandon(hit, track, kept);
}

static bool grow_track(struct translator *translator, struct usdt_thread *track)
{
    uint32_t capacity = track->capacity ? 2 * track->capacity : 8;

    if (track->depth < track->capacity)
        return true;
    struct usdt_span *open = capacity > MAX_DEPTH
                                 ? NULL
                                 : resize(translator, track->open, track->capacity * sizeof *open,
                                          capacity * sizeof *open);
    if (open) {
        track->open = open;
        track->capacity = capacity;
    }
    return open != NULL;
}

/* The builder counts it as dropped by a cap. */
static void send_capped(const struct hit *hit)
{
    batch_add(hit->batch,
              &EVENT(EVENT_DROPPED, hit->header.thread, hit->header.time, .is_usdt = true));
}

static bool is_inside(const struct usdt_thread *track, const struct rule *rule)
{
    for (uint32_t depth = track->depth; depth && track->depth - depth < MAX_SEARCH; depth--) {
        if (track->open[depth - 1].site->hook->rule == rule)
            return true;
    }
    return false;
}

static void begin(struct translator *translator, struct hit *hit, struct usdt_thread *track)
{
    uint64_t name_hash = XXH3_64bits(hit->edge.name.data, hit->edge.name.size);
    struct values held;

    close_abandoned(hit, track, name_hash);
    if (track->overflow || !grow_track(translator, track)) {
        track->overflow++;
        send_capped(hit);
        return;
    }
    if (*hit->rule->inner && is_inside(track, hit->rule))
        hit->edge.name = text_of(hit->rule->inner);
    track->open[track->depth++] = (struct usdt_span){hit->site, hit->stack, name_hash};
    send_begin(hit, track->depth);
    send_arguments(hit, &hit->values, OWNER_OPEN_SPAN);
    if (track->held_size) {
        values_read(&held, registry_site(translator->registry, track->held->site), track->held,
                    track->held_size, translator->raw_sql);
        send_arguments(hit, &held, OWNER_OPEN_SPAN);
        track->held_size = 0;
    }
}

/*
 * Whether the end is of a call further out than the span's. One function's two probes differ in
 * their stack pointers by a constant, which is above 0 if the end follows the epilogue. Until that
 * is known, an end from higher than any probe so far may be of a call from before the trace.
 */
static bool is_further_out(const struct hit *hit, const struct usdt_thread *track,
                           const struct usdt_span *span)
{
    struct site_meaning *end = (struct site_meaning *)hit->site;
    int64_t rise = (int64_t)(hit->stack - span->stack);
    bool is_known = end->known_begin == span->site;
    int64_t least = end->least_rise;

    if (hit->rule->nested || !end->framed || end->function != span->site->function)
        return false;
    end->known_begin = span->site;
    end->least_rise = is_known && least < rise ? least : rise;
    return rise > 0 && (is_known ? rise > least : hit->has_past && hit->stack > track->highest);
}

/* The depth of the rule's span that began in this very call, or else of its innermost, or 0. */
static uint32_t find_begin(const struct hit *hit, const struct usdt_thread *track)
{
    uint32_t innermost = 0;

    for (uint32_t depth = track->depth; depth; depth--) {
        const struct usdt_span *span = &track->open[depth - 1];

        if (span->site->hook->rule != hit->rule)
            continue;
        if (hit->rule->nested || !hit->site->framed || span->stack == hit->stack)
            return depth;
        innermost = innermost ? innermost : depth;
        if (span->stack > hit->stack)
            break;
    }
    return innermost;
}

static void end(struct hit *hit, struct usdt_thread *track)
{
    if (track->overflow) {
        track->overflow--;
        send_capped(hit);
        return;
    }
    uint32_t depth = find_begin(hit, track);
    bool keeps_name = false;
    if (depth && is_further_out(hit, track, &track->open[depth - 1])) {
        abandon(hit, track, depth - 1);
        depth = 0;
    } else if (depth) {
        abandon(hit, track, depth);
        keeps_name = track->open[--track->depth].site->hook->names;
    } else {
        close_abandoned(hit, track, 0);
    }
    send_arguments(hit, &hit->values, OWNER_NEXT_END_OR_INSTANT);
    send_end(hit, (struct paired_end_event){hit->edge, depth, COMPLETE, keeps_name});
}

static void send_keyed(struct translator *translator, struct hit *hit, uint32_t losses)
{
    const struct probe_value *number = values_sole_integer(&hit->values, hit->rule->key);
    struct event event =
        main_event(hit, hit->site->hook->role == ROLE_BEGIN ? EVENT_ASYNC_BEGIN : EVENT_ASYNC_END);
    struct rendering key;

    event.async = (struct async_event){hit->edge.name, hit->edge.group, .losses = losses};
    if (number)
        event.async.key.integer = (int64_t)number->number;
    else
        event.async.key = (struct value){
            VALUE_STRING, .string = values_render(&hit->values, hit->rule->key, TEXT_MAX_BYTES,
                                                  &key, &event.shortened)};
    if (hit->rule->is_shared)
        shared_keys_route(&translator->shared_keys, &translator->threads, &event);
    /* The arguments go with the marker, which may now be another thread's. */
    hit->header.thread = event.thread;
    send_arguments(hit, &hit->values, OWNER_NEXT_ASYNC);
    batch_add_copy(hit->batch, &event);
}

static void send_instant(const struct hit *hit)
{
    struct event event = main_event(hit, hit->rule->for_next ? EVENT_SILENT : EVENT_INSTANT);

    event.instant = (struct instant_event){hit->edge.name, hit->edge.group};
    if (!hit->rule->for_next)
        send_arguments(hit, &hit->values, OWNER_NEXT_END_OR_INSTANT);
    batch_add_copy(hit->batch, &event);
}

static void hold(struct translator *translator, struct usdt_thread *track,
                 const struct probe_hit_record *record, size_t size)
{
    track->held = track->held ? track->held : resize(translator, NULL, 0, MAX_RECORD);
    track->held_size = track->held && size <= MAX_RECORD ? size : 0;
    if (track->held_size)
        memcpy(track->held, record, size);
}

static void describe(struct hit *hit, const struct probe_hit_record *record)
{
    hit->stack = record->head.value;
    hit->has_past = !record->is_seen_from_exec;
    hit->header = (struct event){.time = record->head.time,
                                 .thread = record->head.thread,
                                 .module = record->head.module % MAX_MODULES,
                                 .is_paused = record->head.flags & MARKER_PAUSED,
                                 .is_usdt = true,
                                 .cost = record->cost};
    hit->edge = (struct span_edge){
        .group = text_of(hit->rule->group),
        .readings = decode_readings(record->readings, READING_COUNT, &hit->readings)};
}

/* If it `leaves`, it goes on where we cannot see it, so its time must not pass for the whole. */
static void end_call(struct translator *translator, struct hit *hit, struct usdt_thread *track,
                     bool leaves)
{
    struct paired_end_event end = {hit->edge, track->depth--, leaves ? NO_END : COMPLETE,
                                   .keeps_name = true};
    struct event mark = derived_event(hit, EVENT_ARGUMENT);

    end.edge.name = text_of(track->open[track->depth].site->call.name);
    if (leaves && !translator->warned_of_tail_call)
        log_warn("%s ends in a tail call through a pointer or into another file; such spans stop "
                 "at the jump and count as incomplete, so trace the function that it calls",
                 end.edge.name.data);
    translator->warned_of_tail_call |= leaves;
    mark.argument =
        (struct argument_event){TEXT("tail_call"), {.integer = 1}, OWNER_NEXT_END_OR_INSTANT};
    if (leaves)
        batch_add(hit->batch, &mark);
    send_end(hit, end);
}

static void translate_call(struct translator *translator, struct hit *hit,
                           struct usdt_thread *track, const struct probe_hit_record *record)
{
    const struct call_site *site = &hit->site->call;
    struct call_step step = calls_enter(&track->calls, track->open, track->depth, site, record);

    hit->edge.name = text_of(site->name);
    hit->edge.group = text_of(site->group);
    abandon(hit, track, step.kept);
    if (step.begins && grow_track(translator, track)) {
        track->open[track->depth++] =
            (struct usdt_span){hit->site, hit->stack, record->values[CALL_CALLER]};
        send_begin(hit, track->depth);
    } else if (step.begins) {
        send_capped(hit);
    }
    step = calls_exit(&track->calls, track->open, track->depth, site, record);
    abandon(hit, track, step.kept);
    while (step.ended--)
        end_call(translator, hit, track, step.leaves);
    if (step.ends_unseen)
        send_end(hit, (struct paired_end_event){.edge = hit->edge});
}

static void translate_hit(struct translator *translator, struct hit *hit,
                          const struct probe_hit_record *record, size_t size)
{
    struct usdt_thread *track = get_track(translator, record->head.thread);
    const struct hook *hook = hit->site->hook;
    struct rendering name;

    translator->registry->fired[hook->number] = true;
    describe(hit, record);
    if (hit->site->call.roles &&
        !load_see_call(&translator->load, record->site, &record->head, record->cost)) {
        /* Its probes are still to come off, and the spans around it still bear their cost. */
        batch_add(hit->batch, (struct event[]){main_event(hit, EVENT_SILENT)});
        return;
    }
    if (track && hit->site->call.roles) {
        translate_call(translator, hit, track, record);
        return;
    }
    values_read(&hit->values, hit->site, record, size, translator->raw_sql);
    hit->edge.name =
        values_render(&hit->values, hit->rule->name, NAME_MAX_BYTES, &name, &hit->header.shortened);
    if (!track) {
        send_capped(hit);
    } else if (*hit->rule->key) {
        close_abandoned(hit, track, 0);
        send_keyed(translator, hit, record->head.origin);
    } else if (hook->role == ROLE_BEGIN) {
        begin(translator, hit, track);
    } else if (hook->role == ROLE_END) {
        end(hit, track);
    } else {
        close_abandoned(hit, track, 0);
        if (hit->rule->for_next)
            hold(translator, track, record, size);
        send_instant(hit);
    }
    if (track)
        track->highest = later(track->highest, hit->stack);
}

/* The builder closes a thread's spans at a gap, an exec and an exit. */
static void follow_thread(struct translator *translator, const struct thread_record *record)
{
    struct usdt_thread *track =
        table_find(&translator->threads, &record->thread, sizeof record->thread);

    if (!track)
        load_see_thread(&translator->load, record->thread, record->born);
    if (record->gap_from)
        table_free(&translator->shared_keys);
    if (track && (record->kind != RECORD_THREAD || record->gap_from))
        drop_track(translator, track);
}

bool translate_record(struct translator *translator, struct batch *batch, const void *data,
                      size_t size)
{
    const struct probe_hit_record *record = data;
    struct hit hit;

    if (size >= sizeof(struct load_record) && record->head.kind == RECORD_LOAD) {
        load_add(&translator->load, data);
        return true;
    }
    if (size < offsetof(struct probe_hit_record, values) || record->head.kind < RECORD_THREAD)
        return false;
    if (record->head.kind <= RECORD_THREAD_EXIT && size >= sizeof(struct thread_record))
        follow_thread(translator, data);
    if (record->head.kind != RECORD_PROBE_HIT)
        return false;
    hit.batch = batch;
    hit.site = registry_site(translator->registry, record->site);
    if (hit.site) {
        hit.rule = hit.site->hook->rule;
        translate_hit(translator, &hit, record, size);
    }
    return true;
}

void translator_free(struct translator *translator)
{
    TABLE_EACH (&translator->threads, struct usdt_thread, track)
        drop_track(translator, track);
    table_free(&translator->shared_keys);
    load_free(&translator->load);
}
