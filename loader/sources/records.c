#include "loader/sources/records.h"

#include "bpf/selector_record.h"
#include "lib/base/units.h"
#include "usdt/tracebpf/abi.h"

/* Turns the records of --sched and --profile into events. */

static struct text task_name(const void *name)
{
    return (struct text){name, strnlen(name, COMM_SIZE)};
}

struct other_thread decode_identity(const struct task_identity *task)
{
    return (struct other_thread){task_name(task->name), task_name(task->process_name), task->pid,
                                 task->tid};
}

struct string decode_path(const struct reversed_path *path)
{
    struct text rest = {path->parts, earlier(path->size, sizeof path->parts)};
    struct string whole = string_format("%s", path->is_whole ? "" : ELLIPSIS);

    while (rest.size) {
        const char *before = memrchr(rest.data, 0, rest.size - 1);
        const char *part = before ? before + 1 : rest.data;
        size_t size = (size_t)(rest.data + rest.size - part);

        string_append(whole.text, "/%.*s", (int)size, part);
        rest.size -= size;
    }
    return *whole.text ? whole : string_format("/");
}

static void decode_wake(struct batch *batch, const struct wake_record *record)
{
    const struct marker_record *head = &record->head;
    struct waker waker = {record->pid, record->tid, .cpu = head->origin};

    if (head->value)
        batch_add(batch, &EVENT(EVENT_WAIT, head->thread, head->value,
                                .wait = {head->time, record->weight}));
    if (!(head->flags & WAKE_BY_INTERRUPT))
        waker.name = task_name(record->name);
    batch_add(batch, &EVENT(EVENT_WAKE, head->thread, head->time, .waker = waker));
}

static void decode_switch(struct batch *batch, const struct marker_record *record)
{
    enum activity next = record->flags & SWITCH_SLEEPS            ? ACTIVITY_SLEEPING
                         : record->flags & SWITCH_UNINTERRUPTIBLE ? ACTIVITY_UNINTERRUPTIBLE
                                                                  : ACTIVITY_RUNNABLE;

    batch_add(batch,
              &EVENT(record->kind == RECORD_ON_CPU ? EVENT_ON_CPU : EVENT_OFF_CPU, record->thread,
                     record->time, .cpu_switch = {record->value, record->origin, next}));
}

static void decode_handover(struct batch *batch, const struct handover_record *record)
{
    decode_switch(batch, &record->head);
    batch_add(batch, &EVENT(EVENT_ON_CPU, record->next_thread, record->head.time + ARRIVAL_DELAY,
                            .cpu_switch = {record->next_runtime, .cpu = record->head.origin}));
}

static void decode_rival(struct batch *batch, const struct rival_record *record)
{
    const struct marker_record *head = &record->head;
    struct stall_event stall = {.until = head->time, .kind = STALL_IDLE_CPU};

    if (record->rival.pid || record->rival.name[0])
        stall = (struct stall_event){decode_identity(&record->rival), head->time, STALL_RIVAL};
    batch_add(batch, &EVENT(EVENT_STALL, head->thread, head->value, .stall = stall));
}

static void decode_throttle(struct batch *batch, const struct throttle_record *record)
{
    const struct marker_record *head = &record->head;
    struct string path = decode_path(&record->cgroup);
    char shortened[NAME_MAX_BYTES];

    batch_add_copy(batch, &EVENT(EVENT_STALL, head->thread, head->value,
                                 .stall = {{.name = text_shorten(text_of(path.text), shortened)},
                                           head->time,
                                           STALL_THROTTLED}));
}

/* Ignores any other kind. */
static void decode_sched(struct batch *batch, const struct marker_record *record, size_t size)
{
    if (record->kind == RECORD_WAKE && size >= sizeof(struct wake_record))
        decode_wake(batch, (const void *)record);
    else if (record->kind == RECORD_HANDOVER && size >= sizeof(struct handover_record))
        decode_handover(batch, (const void *)record);
    else if (record->kind == RECORD_OFF_CPU || record->kind == RECORD_ON_CPU)
        decode_switch(batch, record);
    else if (record->kind == RECORD_TICK)
        batch_add(batch,
                  &EVENT(EVENT_TICK, record->thread, record->time, .tick.cpu_time = record->value));
    else if (record->kind == RECORD_SAMPLE)
        batch_add(batch, &EVENT(EVENT_SAMPLE, record->thread, record->time,
                                .sample = {record->value, .cpu = record->origin}));
    else if (record->kind == RECORD_RIVAL && size >= sizeof(struct rival_record))
        decode_rival(batch, (const void *)record);
    else if (record->kind == RECORD_THROTTLE && size >= sizeof(struct throttle_record))
        decode_throttle(batch, (const void *)record);
}

static const struct {
    enum event_kind kind;
    enum value_type type;
} meanings[] = {
    [TRACEBPF_BEGIN_] = {EVENT_BEGIN, VALUE_INT},
    [TRACEBPF_END_] = {EVENT_END, VALUE_INT},
    [TRACEBPF_ARG_INT_] = {EVENT_ARGUMENT, VALUE_INT},
    [TRACEBPF_ARG_DOUBLE_] = {EVENT_ARGUMENT, VALUE_DOUBLE},
    [TRACEBPF_ARG_STR_] = {EVENT_ARGUMENT, VALUE_STRING},
    [TRACEBPF_ASYNC_BEGIN_] = {EVENT_ASYNC_BEGIN, VALUE_INT},
    [TRACEBPF_ASYNC_END_] = {EVENT_ASYNC_END, VALUE_INT},
    [TRACEBPF_TIMER_START_] = {EVENT_ASYNC_BEGIN, VALUE_STRING},
    [TRACEBPF_TIMER_STOP_] = {EVENT_ASYNC_END, VALUE_STRING},
    [TRACEBPF_INSTANT_] = {EVENT_INSTANT, VALUE_INT},
    [TRACEBPF_LOG_] = {EVENT_LOG, VALUE_STRING},
    [TRACEBPF_COUNTER_INT_] = {EVENT_COUNTER, VALUE_INT},
    [TRACEBPF_COUNTER_DOUBLE_] = {EVENT_COUNTER, VALUE_DOUBLE},
    [TRACEBPF_FLOW_OUT_] = {EVENT_FLOW_OUT, VALUE_INT},
    [TRACEBPF_FLOW_IN_] = {EVENT_FLOW_IN, VALUE_INT},
    [TRACEBPF_PAUSE_] = {EVENT_PAUSE, VALUE_INT},
    [TRACEBPF_RESUME_] = {EVENT_RESUME, VALUE_INT},
    [TRACEBPF_SNAPSHOT_] = {EVENT_SNAPSHOT, VALUE_INT},
    [TRACEBPF_ASYNC_ENTER_] = {EVENT_ASYNC_ENTER, VALUE_INT},
    [TRACEBPF_ASYNC_LEAVE_] = {EVENT_ASYNC_LEAVE, VALUE_INT},
};

static struct text fit(struct text text, size_t limit, char *buffer, uint8_t *shortened)
{
    if (text.size <= limit)
        return text;
    ++*shortened;
    return limit == TEXT_MAX_BYTES ? text_cut(text, limit, buffer) : text_shorten(text, buffer);
}

_Static_assert(TRACEBPF_FIRST_AUTOMATIC_ID_ == FIRST_AUTOMATIC_ID &&
                   TRACEBPF_AUTOMATIC_IDS_ == AUTOMATIC_IDS,
               "lib/ has its own copy of these");

/* usdt/tracebpf/package.h says what it means for other kinds than begins and ends to be scoped. */
struct event marker_to_event(const struct marker *marker, const struct source_sites *sites,
                             struct shortened_strings *storage)
{
    size_t kind = marker->kind < COUNT_OF(meanings) ? marker->kind : 0;
    const struct source_site *site = marker->site ? source_sites_find(sites, marker->site) : NULL;
    struct event event = {.kind = meanings[kind].kind};
    bool is_scope_end = event.kind == EVENT_END && marker->is_scoped;
    struct text name = fit(marker->name, sizeof storage->name, storage->name, &event.shortened);
    struct text group = fit(marker->group, sizeof storage->group, storage->group, &event.shortened);
    struct text text = fit(marker->text, sizeof storage->text, storage->text, &event.shortened);
    struct value value = {meanings[kind].type, .integer = (int64_t)marker->value, .string = text};

    /* After a goto past a scope's begin, its end has whatever the guard's memory held. */
    if (is_scope_end && marker->site && (!site || site->letter != 'S'))
        return (struct event){.kind = EVENT_SILENT};
    if (site) {
        name = name.data ? name : site->name;
        group = group.data || !is_scope_end ? group : site->group;
    }
    /* Only these kinds have a place in a capture. */
    if (event.kind != EVENT_UNKNOWN && event.kind != EVENT_PAUSE && event.kind != EVENT_RESUME &&
        event.kind != EVENT_ASYNC_LEAVE)
        event.place = site ? (struct place){site->location, marker->frame, marker->anchor,
                                            site->number, .partner = site->partner}
                           : (struct place){.frame = event.kind == EVENT_BEGIN ? marker->frame : 0};
    if (event.kind == EVENT_BEGIN) {
        event.begin = (struct begin_event){
            {name, group, text, NULL}, .origin = marker->origin, .is_scope = marker->is_scoped};
    } else if (event.kind == EVENT_END) {
        event.end =
            (struct end_event){{name, group, text, NULL}, marker->origin, marker->is_scoped};
        /* A scope's end only repeats the strings of its begin. */
        event.shortened = marker->is_scoped ? 0 : event.shortened;
    } else if (event.kind == EVENT_ARGUMENT) {
        event.argument = (struct argument_event){
            name, value, marker->is_scoped ? OWNER_NEXT_MARKER : OWNER_OPEN_SPAN};
    } else if (event.kind == EVENT_ASYNC_BEGIN || event.kind == EVENT_ASYNC_END ||
               event.kind == EVENT_ASYNC_ENTER) {
        event.kind =
            event.kind == EVENT_ASYNC_BEGIN && marker->is_scoped ? EVENT_MAKE_ASYNC : event.kind;
        event.async = (struct async_event){name, group, value, .losses = marker->origin};
    } else if (event.kind == EVENT_ASYNC_LEAVE) {
        event.leave.is_inexact = marker->is_scoped;
    } else if (event.kind == EVENT_INSTANT && marker->is_scoped) {
        event.kind = EVENT_THREAD_NAME;
        event.thread_name = name;
    } else if (event.kind == EVENT_INSTANT) {
        event.instant = (struct instant_event){name, group};
    } else if (event.kind == EVENT_LOG) {
        event.log = text;
    } else if (event.kind == EVENT_COUNTER) {
        event.counter = (struct counter_event){name, group, {value.type, .integer = value.integer}};
    } else if (event.kind == EVENT_FLOW_OUT || event.kind == EVENT_FLOW_IN) {
        event.flow = (struct flow_event){.id = marker->value};
    } else if (event.kind == EVENT_SNAPSHOT) {
        event.snapshot = name;
    }
    return event;
}

const struct measurements *decode_readings(const __u64 *words, size_t count,
                                           struct measurements *storage)
{
    static const enum measurement measured_by[READING_COUNT] = {
        [READING_PAGE_FAULTS] = MEASUREMENT_PAGE_FAULTS,
        [READING_MAX_RSS] = MEASUREMENT_MAX_RSS,
        [READING_MINOR_FAULTS] = MEASUREMENT_MINOR_FAULTS,
        [READING_MAJOR_FAULTS] = MEASUREMENT_MAJOR_FAULTS,
    };

    storage->known = 0;
    for (size_t i = 0; i < count && i < READING_COUNT; i++) {
        if (words[i])
            measurements_set(storage, measured_by[i], words[i] - 1);
    }
    return storage->known ? storage : NULL;
}

/* `rest` is what is left of the record. */
static struct text take_string(const struct marker_record *record, unsigned which,
                               struct text *rest)
{
    if (!(record->present & which))
        return text_of(NULL);

    struct text text = {rest->data, strnlen(rest->data, rest->size)};
    size_t used = text.size + (text.size < rest->size);
    *rest = (struct text){rest->data + used, rest->size - used};
    return record->unreadable & which ? TEXT("(unreadable)") : text;
}

static void decode_marker(struct batch *batch, const struct marker_hit *hit, size_t size,
                          const struct source_sites *modules)
{
    const struct marker_record *record = &hit->head;
    const __u64 *words = (const __u64 *)(hit + 1);
    size_t readings = earlier(record->readings, (size - sizeof *hit) / sizeof *words);
    struct text rest = {(const char *)(words + readings),
                        size - sizeof *hit - readings * sizeof *words};
    struct marker marker = {
        record->kind, record->flags & MARKER_SCOPED, record->origin, hit->site, record->value,
        hit->frame,   .anchor = hit->anchor};
    uint16_t module = record->module % MAX_MODULES;
    struct shortened_strings shortened;
    struct measurements storage;

    marker.name = take_string(record, STRING_NAME, &rest);
    marker.group = take_string(record, STRING_GROUP, &rest);
    marker.text = take_string(record, STRING_TEXT, &rest);

    struct event event = marker_to_event(&marker, modules ? &modules[module] : NULL, &shortened);
    event.time = record->time;
    event.thread = record->thread;
    event.module = module;
    event.cost = hit->cost;
    event.is_paused = record->flags & MARKER_PAUSED;
    if (readings && (event.kind == EVENT_BEGIN || event.kind == EVENT_END))
        event.edge.readings = decode_readings(words, readings, &storage);
    /* A record that is this short has no string that was shortened into `shortened`. */
    if (event_readings(&event) || size - sizeof *hit > NAME_MAX_BYTES)
        batch_add_copy(batch, &event);
    else
        batch_add(batch, &event);
}

static void decode_thread(struct batch *batch, const struct thread_record *record)
{
    struct thread_event description = {.name = task_name(record->name),
                                       .process_name = task_name(record->process_name),
                                       .process = record->process,
                                       .pid = record->pid,
                                       .tid = record->tid,
                                       .cpu = record->cpu,
                                       .has_sched = record->scheduled,
                                       .is_seen_from_exec = record->is_seen_from_exec,
                                       .is_unmarked = record->is_unmarked};
    struct event event = {.thread = record->thread, .time = record->time};

    if (record->kind != RECORD_PROCESS_EXIT)
        batch_add_copy(batch, &EVENT(EVENT_THREAD, record->thread, record->born,
                                     .is_paused = record->paused, .description = description));
    if (record->gap_from)
        batch_add(batch, &EVENT(EVENT_GAP, record->thread, record->gap_from,
                                .gap = {record->lost, record->gap_until}));

    if (record->kind == RECORD_EXEC) {
        event.kind = EVENT_EXEC;
    } else if (record->kind == RECORD_THREAD_EXIT) {
        event.kind = EVENT_THREAD_EXIT;
        event.thread_exit.is_inferred = record->is_late;
    } else if (record->kind == RECORD_PROCESS_EXIT) {
        event.kind = EVENT_PROCESS_EXIT;
        event.process_exit = (struct process_exit_event){record->process, record->pid,
                                                         (uint16_t)record->wait_status};
    }
    if (record->kind != RECORD_THREAD)
        batch_add(batch, &event);
}

static void decode_cgroup(struct batch *batch, const struct cgroup_record *record)
{
    struct string path = decode_path(&record->path);

    batch_add_copy(batch, &EVENT(EVENT_CGROUP, record->head.thread, record->head.time,
                                 .cgroup = text_of(path.text)));
}

void decode_record(struct batch *batch, const void *data, size_t size,
                   const struct source_sites *modules)
{
    if (size < sizeof(struct marker_record))
        return;

    uint8_t kind = *(const uint8_t *)data;
    if (kind < RECORD_THREAD && size >= sizeof(struct marker_hit))
        decode_marker(batch, data, size, modules);
    else if (kind >= RECORD_THREAD && kind <= RECORD_PROCESS_EXIT &&
             size >= sizeof(struct thread_record))
        decode_thread(batch, data);
    else if (kind == RECORD_CGROUP && size >= sizeof(struct cgroup_record))
        decode_cgroup(batch, data);
    else
        decode_sched(batch, data, size);
}
