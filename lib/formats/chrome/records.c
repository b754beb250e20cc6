/* Gives each parsed event its meaning, and stores it in the sorter that suits it. */
#include "lib/formats/chrome/import.h"
#include "lib/formats/common/timeline.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/param.h>

static struct text packed_arguments(const struct import *import)
{
    return (struct text){import->fields.arguments.data, import->fields.arguments.size};
}

static struct text string_named(const struct import *import, struct text key)
{
    struct argument argument;

    arguments_find(packed_arguments(import), key, &argument);
    return argument.value.string;
}

/* 0 unless it is there, as a number or its text, and not absurd. */
static uint64_t count_named(const struct import *import, struct text key)
{
    struct argument argument;

    arguments_find(packed_arguments(import), key, &argument);
    if (argument.value.type == VALUE_STRING)
        value_number(argument.value.string, &argument.value);
    bool fits = argument.value.type == VALUE_INT && (uint64_t)argument.value.integer < TIME_LIMIT;
    return fits ? (uint64_t)argument.value.integer : 0;
}

static void keep_name(char kept[NAME_MAX_BYTES + 1], struct text name)
{
    name.size = name.size < NAME_MAX_BYTES ? name.size : NAME_MAX_BYTES;
    text_copy(&kept, name);
    *kept = 0;
}

static void add_metadata(struct import *import)
{
    struct text kind = import->fields.value[KEY_NAME];
    struct text name = string_named(import, TEXT("name"));
    struct own_metadata *own = &import->own;
    struct json_task *task = NULL;

    if (text_equal(kind, TEXT("process_name")) && name.size) {
        task = import_process(import);
    } else if (text_equal(kind, TEXT("thread_name")) && name.size) {
        task = (struct json_task *)import_thread(import);
    } else if (text_equal(kind, TEXT("tracebpf_start"))) {
        own->started = true;
        own->origin = count_named(import, TEXT("monotonic_origin_ns"));
    } else if (text_equal(kind, TEXT("tracebpf_host"))) {
        own->wall = count_named(import, TEXT("wall_ns"));
        own->anchored_at = count_named(import, TEXT("monotonic_ns"));
        keep_name(own->host, name);
        keep_name(own->kernel, string_named(import, TEXT("kernel")));
    } else if (text_equal(kind, TEXT("tracebpf_complete"))) {
        struct text reason = string_named(import, TEXT("stop_reason"));
        struct argument options;

        own->completed = true;
        own->duration = count_named(import, TEXT("duration_ns"));
        own->lost = count_named(import, TEXT("lost"));
        own->filtered = count_named(import, TEXT("filtered"));
        /* Spans past the cap on names are in the file, and meet that cap again here. */
        own->capped = count_named(import, TEXT("capped"));
        own->capped -= MIN(own->capped, count_named(import, TEXT("capped_by.names")));
        own->has_options = arguments_find(packed_arguments(import), TEXT("options"), &options);
        keep_name(own->options, options.value.string);
        text_printable(reason, own->stop_reason, sizeof own->stop_reason);
    }
    if (task)
        task_rename(task, name);
}

/* Completes the scratch record with its strings. */
static void fill(struct import *import, struct text name, struct text arguments)
{
    struct json_record *record = import->scratch;
    char *cursor = record->data;

    record->named = name.data != NULL;
    record->name_size = (uint8_t)text_copy(&cursor, name).size;
    record->group_size = (uint8_t)text_copy(&cursor, import->fields.value[KEY_CAT]).size;
    record->argument_size = (uint32_t)text_copy(&cursor, arguments).size;
}

static uint64_t hash_id(uint64_t seed, struct text id)
{
    uint64_t number;

    return value_hash(seed,
                      value_id(id, &number) ? (struct text){(char *)&number, sizeof number} : id);
}

static struct text id_of(const struct text *value)
{
    return value[KEY_LOCAL_ID].data    ? value[KEY_LOCAL_ID]
           : value[KEY_GLOBAL_ID].data ? value[KEY_GLOBAL_ID]
                                       : value[KEY_ID];
}

/* An id holds within its category and scope, and a local one within its process too. */
static uint64_t scoped_id(const struct import *import, const struct json_thread *thread)
{
    const struct text *value = import->fields.value;
    uint64_t seed = value[KEY_LOCAL_ID].data ? thread->process->serial : 0;

    seed = value_hash(value_hash(seed, value[KEY_CAT]), value[KEY_SCOPE]);
    return hash_id(seed, id_of(value));
}

static bool is_true(struct text text)
{
    return text_equal(text, TEXT("true")) || text_equal(text, TEXT("1"));
}

static void bind_flow(struct json_record *record, const struct text *value)
{
    if (!value[KEY_BIND_ID].data)
        return;
    record->id = hash_id(0, value[KEY_BIND_ID]);
    record->flow_in = is_true(value[KEY_FLOW_IN]);
    record->flow_out = is_true(value[KEY_FLOW_OUT]);
}

static void store_unpaired(struct import *import, uint64_t stack)
{
    const struct json_record *record = import->scratch;

    import->stored += record->kind == JSON_END ? 1 : 2;
    import_store(import, import->unpaired, (struct sort_key){{stack, time_key(record->time)}},
                 record);
}

/* At a tie the longer comes first, and a flow last, so that it finds the innermost span. */
static void store_measured(struct import *import)
{
    const struct json_record *record = import->scratch;
    uint64_t rank = record->kind == JSON_FLOW ? UINT64_MAX : ~time_key(record->end);

    import->stored++;
    import_store(import, import->measured.sorter,
                 (struct sort_key){{time_key(record->time), record->thread, rank}}, record);
}

static void store_point(struct import *import, enum json_record_kind kind)
{
    import->scratch->kind = kind;
    import->stored++;
    pairs_store(import, import->scratch);
}

/* An id that is no number goes before the other arguments, as a timer's key does in our files. */
static void add_async(struct import *import, const struct json_thread *thread, bool is_end)
{
    struct json_record *record = import->scratch;
    struct packed_arguments *arguments = &import->fields.arguments;
    struct text id = id_of(import->fields.value);
    size_t size = arguments->size;

    record->kind = is_end ? JSON_END : JSON_ASYNC;
    if (!is_end && id.size && !value_id(id, &record->id)) {
        struct argument key = {.key = TEXT("key"), .value = {VALUE_STRING, .string = id}};

        record->text_id = arguments_add(arguments, &key);
        fill(import, import->fields.value[KEY_NAME],
             (struct text){arguments->data + size, arguments->size - size});
        memcpy((char *)record + record_size(record), arguments->data, size);
        record->argument_size += size;
    }
    store_unpaired(import, scoped_id(import, thread) | UINT64_C(1) << 63);
}

/* Each key is a counter of its own, named "NAME[ID] KEY"; the key "value" goes without saying. */
static void add_counters(struct import *import)
{
    struct text packed = packed_arguments(import);
    struct text name = import->fields.value[KEY_NAME];
    struct text id = id_of(import->fields.value);
    struct argument value;
    bool found = false;

    while (arguments_take(&packed, &value)) {
        char whole[4 * NAME_MAX_BYTES];
        char cut[NAME_MAX_BYTES];
        char *end = whole;

        if (value.value.type == VALUE_STRING && !value_number(value.value.string, &value.value))
            continue;
        text_copy(&end, name);
        if (id.size)
            end += sprintf(end, "[%.*s]", (int)id.size, id.data);
        if (!text_equal(value.key, TEXT("value"))) {
            text_copy(&end, end > whole ? TEXT(" ") : TEXT(""));
            text_copy(&end, value.key);
        }
        fill(import, text_shorten((struct text){whole, (size_t)(end - whole)}, cut), text_of(NULL));
        import->scratch->id = (uint64_t)value.value.integer;
        import->scratch->is_real = value.value.type == VALUE_DOUBLE;
        store_point(import, JSON_COUNTER);
        found = true;
    }
    import->oddities[ODD_VALUE] += !found;
}

/* Our writer moves the ends of an arrow to where viewers bind them rightly, and says how far. */
static void restore_flow_time(struct import *import, struct json_record *record)
{
    struct argument delay;

    if (arguments_find(packed_arguments(import), TEXT(FLOW_DELAY_KEY), &delay) &&
        delay.value.type == VALUE_INT && delay.value.integer > 0 &&
        delay.value.integer < TIME_LIMIT - record->time)
        record->end = record->time += delay.value.integer;
}

static void add_flow(struct import *import, const struct json_thread *thread, char phase)
{
    const struct text *value = import->fields.value;
    struct json_record *record = import->scratch;

    if (!id_of(value).data) {
        import->oddities[ODD_VALUE]++;
        return;
    }
    record->kind = JSON_FLOW;
    record->id = value_hash(scoped_id(import, thread), value[KEY_NAME]);
    record->flow_in = phase != 's';
    record->flow_out = phase != 'f';
    record->binds_next = phase == 'f' && !text_equal(value[KEY_BP], TEXT("e"));
    store_measured(import);
}

static void add_by_phase(struct import *import, struct json_thread *thread, char phase)
{
    struct json_record *record = import->scratch;

    switch (phase) {
    case 'X':
        bind_flow(record, import->fields.value);
        store_measured(import);
        break;
    case 'B':
    case 'E':
        record->kind = phase == 'B' ? JSON_SPAN : JSON_END;
        thread->surplus += phase == 'B' ? 1 : -1;
        bind_flow(record, import->fields.value);
        store_unpaired(import, record->thread);
        break;
    case 'b':
    case 'S':
    case 'e':
    case 'F':
        add_async(import, thread, phase == 'e' || phase == 'F');
        break;
    case 'C':
        add_counters(import);
        break;
    case 's':
    case 't':
    case 'f':
        add_flow(import, thread, phase);
        break;
    default:
        store_point(import, JSON_INSTANT);
    }
}

/* Chrome gives a span that was still open no "dur", and Perfetto gives it -1. */
static bool read_times(const struct text *value, char phase, struct json_record *record)
{
    int64_t duration = 0;

    if (!value_time(value[KEY_TS], &record->time))
        return false;
    if (phase == 'X' && value[KEY_DUR].data && !value_time(value[KEY_DUR], &duration))
        return false;
    if (phase == 'X' && (!value[KEY_DUR].data || duration == -(int64_t)MICROSECOND)) {
        record->incomplete = NO_END;
        duration = 0;
    }
    record->end = record->time + duration;
    return duration >= 0 && record->end < TIME_LIMIT;
}

static void skip_phase(struct import *import, char phase)
{
    char *listed = import->skipped_phases;
    size_t count = strlen(listed);

    import->oddities[ODD_PHASE]++;
    if (isgraph((unsigned char)phase) && !strchr(listed, phase) &&
        count + 2 < sizeof import->skipped_phases)
        snprintf(listed + count, 3, "%s%c", count ? " " : "", phase);
}

/* Our thread states, waits and what ended them are drawn like markers, but are none. */
static bool is_from_scheduler(const struct import *import)
{
    const struct text *value = import->fields.value;
    uint64_t tid;

    if (!import->own.started || !text_equal(value[KEY_CAT], TEXT("tracebpf")))
        return false;
    return text_equal(value[KEY_NAME], BLOCKED_NAME) || text_equal(value[KEY_NAME], RELEASE_NAME) ||
           text_equal(value[KEY_NAME], DEADLOCK_NAME) ||
           (value_id(value[KEY_TID], &tid) && tid >= STATE_TID_OFFSET);
}

void records_add(struct import *import)
{
    const struct json_event *fields = &import->fields;
    struct json_record *record = import->scratch;
    char phase = (char)(fields->value[KEY_PH].size == 1 ? *fields->value[KEY_PH].data : ' ');

    import->events += phase != ' ';
    if (phase == 'M') {
        add_metadata(import);
        return;
    }
    if (strchr("Xisf", phase) && is_from_scheduler(import))
        return;
    if (!strchr("XBEiIbeCstfSFnTpR", phase)) {
        skip_phase(import, phase);
        return;
    }
    *record =
        (struct json_record){.order = FIRST_ORDER + import->events, .cut = (uint8_t)fields->cut};
    if (!read_times(fields->value, phase, record)) {
        import->oddities[ODD_TIME]++;
        return;
    }
    if (phase == 's' || phase == 'f')
        restore_flow_time(import, record);

    struct json_thread *thread = import_thread(import);
    if (!thread) {
        import->oddities[ODD_THREADS]++;
        return;
    }
    record->thread = thread->task.serial - 1;
    thread->last = record->end > thread->last ? record->end : thread->last;
    import->last = record->end > import->last ? record->end : import->last;
    import->first = record->time < import->first ? record->time : import->first;
    import->own.has_async_parents |=
        import->own.started && !import->own.has_async_parents &&
        arguments_find(packed_arguments(import), OWNER_KEY, &(struct argument){0});
    fill(import,
         fields->value[import->own.started && fields->value[KEY_PLAIN_NAME].data ? KEY_PLAIN_NAME
                                                                                 : KEY_NAME],
         packed_arguments(import));
    if (record->incomplete)
        store_unpaired(import, UNFINISHED_STACK);
    else
        add_by_phase(import, thread, phase);
}
