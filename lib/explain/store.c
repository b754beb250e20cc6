/*
 * The second reading: keeps the spans and flows that overlap the samples, and sorts them by thread
 * and time. One sample may hold a whole trace, so the store spills to disk.
 */
#include "lib/base/sorter.h"
#include "lib/explain/state.h"

#include <errno.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_NAMES 32768
#define MAX_THREADS 65536

void store_keep(struct store *store, uint64_t begin, uint64_t end)
{
    struct time_window *window = ARRAY_PUSH(store->windows, store->window_count);

    if (window)
        *window = (struct time_window){.begin = begin, .end = end};
    else
        store->error = -ENOMEM;
}

static void merge_windows(struct store *store)
{
    struct time_window *windows = store->windows;
    size_t count = 0;

    if (windows)
        qsort(windows, store->window_count, sizeof *windows, compare_uint64);
    for (size_t i = 0; windows && i < store->window_count; i++) {
        if (count && windows[i].begin <= windows[count - 1].end)
            windows[count - 1].end = later(windows[count - 1].end, windows[i].end);
        else
            windows[count++] = windows[i];
    }
    store->window_count = count;
}

/* Spans come nearly in the order of their ends, so the search starts from the last result. */
bool store_keeps(struct store *store, uint64_t begin, uint64_t end)
{
    size_t *after = &store->last_window;

    while (*after < store->window_count && store->windows[*after].begin <= end)
        ++*after;
    while (*after && store->windows[*after - 1].begin > end)
        --*after;
    return *after && store->windows[*after - 1].end >= begin;
}

struct name *store_name(struct store *store, struct text text, struct text group, bool is_async)
{
    static const char other[] = "(other names)";
    char key[2 + 2 * NAME_MAX_BYTES] = {is_async};
    char *end = key + 1;
    struct table *names = &store->findings->names;

    text.size = text_copy(&end, (struct text){text.data, earlier(text.size, NAME_MAX_BYTES)}).size;
    *end++ = 0;
    group.size =
        text_copy(&end, (struct text){group.data, earlier(group.size, NAME_MAX_BYTES)}).size;

    struct name *name = table_get(names, MAX_NAMES, sizeof *name, key, (size_t)(end - key));
    if (name) {
        name->text = (struct text){table_key(name).data + 1, text.size};
        name->group = (struct text){name->text.data + text.size + 1, group.size};
        name->is_async = is_async;
        return name;
    }
    name = table_get(names, SIZE_MAX, sizeof *name, other, sizeof other);
    if (!name) {
        store->error = -ENOMEM;
        return &store->spare_name;
    }
    name->text = text_of(other);
    name->group = OWN_GROUP;
    name->interleaves = true;
    return name;
}

static struct name *name_of(struct store *store, const struct label *label)
{
    uint64_t key = label->hash + label->is_async;
    size_t slot = key % COUNT_OF(store->names);

    if (store->names[slot].key != key || !store->names[slot].name) {
        store->names[slot].key = key;
        store->names[slot].name = store_name(store, label->name, label->group, label->is_async);
        store->names[slot].name->is_idle = label->is_idle;
    }
    return store->names[slot].name;
}

struct named_thread *store_thread(struct store *store, uint32_t pid, uint32_t tid)
{
    struct table *threads = &store->findings->threads;
    struct named_thread *thread = store->last_thread;
    const uint32_t key[] = {pid, tid};

    if (thread && thread->pid == pid && thread->tid == tid)
        return thread;
    thread = table_get(threads, MAX_THREADS, sizeof *thread, key, sizeof key);
    store->lacks_threads |= !thread;
    if (thread && !thread->number) {
        thread->pid = pid;
        thread->tid = tid;
        thread->number = (uint32_t)table_count(threads);
    }
    return store->last_thread = thread;
}

static void add_link(struct store *store, struct link link)
{
    /* A visit goes before the span that begins with it. */
    bool is_visit = link.group >= link_group(LINK_OWNED, 0) && link.owned.kind == NODE_VISIT;

    store->error =
        store->error
            ?: sorter_add(store->sorter, (struct sort_key){{link.group, link.time, !is_visit}},
                          &link, sizeof link);
}

static void add_node(struct store *store, const struct node *node)
{
    size_t size = node->kind < NODE_ASYNC ? offsetof(struct node, parent) : sizeof *node;

    store->error =
        store->error
            ?: sorter_add(store->sorter, (struct sort_key){{node->group, node->begin, ~node->end}},
                          node, size);
}

static void add_owned(struct store *store, const struct node *node, uint64_t id)
{
    add_link(store, (struct link){link_group(LINK_OWNED, id), node->begin,
                                  .owned = {node->group, node->end, node->kind}});
}

static void add_argument(struct store *store, uint64_t start, const struct argument *argument)
{
    const struct value *value = &argument->value;
    size_t size = value->type == VALUE_STRING ? earlier(value->string.size, TEXT_MAX_BYTES) : 0;
    struct stored_argument stored = {store_name(store, argument->key, TEXT(""), false),
                                     value->type == VALUE_STRING ? size : (uint64_t)value->integer,
                                     value->type};

    if (store->arguments.size - start + sizeof stored + size > MAX_STORED_ARGUMENTS)
        return;
    paged_append(&store->arguments, &stored, sizeof stored);
    paged_append(&store->arguments, value->string.data, size);
}

static bool repeats_key(const struct span *span, const struct argument *argument)
{
    return span->key && span->key->value.type == VALUE_INT && argument->value.type == VALUE_INT &&
           argument->value.integer == span->key->value.integer &&
           text_equal(argument->key, span->key->key);
}

static void add_arguments(struct store *store, struct node *node, const struct span *span)
{
    uint64_t start = store->arguments.size;
    struct argument text = string_argument(TEXT("text"), span->text);

    if (span->key)
        add_argument(store, start, span->key);
    if (span->text.size)
        add_argument(store, start, &text);
    for (const struct argument *argument = span->arguments; argument; argument = argument->next) {
        if (!text_equal(argument->key, OWNER_KEY) && !repeats_key(span, argument))
            add_argument(store, start, argument);
    }
    if (store->arguments.size == start)
        return;
    paged_append(&store->arguments, &(struct stored_argument){0}, sizeof(struct stored_argument));
    node->arguments = start + 1;
}

/* Returns false if there are too many threads. */
static bool fill_node(struct store *store, struct node *node, const struct span *span,
                      enum node_kind kind)
{
    struct named_thread *thread = store_thread(store, span->pid, span->tid);
    const struct measurements *measured = span->measured;

    if (!thread)
        return false;
    if (span->thread_name)
        thread->name = *span->thread_name;
    if (span->process)
        thread->process_name = span->process->name;
    *node = (struct node){.group = node_group(thread, kind >= NODE_ASYNC),
                          .begin = span->begin,
                          .end = span->end,
                          .name = name_of(store, span->label),
                          .thread = thread,
                          .times[TIME_OVERHEAD] = span->overhead,
                          .kind = kind,
                          .has_times = measurements_have(measured, MEASUREMENT_CPU),
                          .is_open = span->incomplete == NO_END};
    if (node->has_times) {
        node->times[TIME_CPU] = measured->values[MEASUREMENT_CPU];
        node->times[TIME_RUNNABLE] = measured->values[MEASUREMENT_RUNNABLE];
        node->times[TIME_BLOCKED] = measured->values[MEASUREMENT_BLOCKED];
    }
    return true;
}

static void identify_async(struct store *store, struct node *node, const struct span *span)
{

    node->ids[ID_SERIAL] = span->serial;
    node->end_thread = span->end_tid ? store_thread(store, span->pid, span->end_tid) : NULL;
    if (!span->key)
        return;

    const struct value *key = &span->key->value;
    struct text key_text = value_text(key, (char[VALUE_TEXT_BYTES]){0});
    node->key = key->type == VALUE_INT ? (uint64_t)key->integer : 0;
    node->ids[ID_KEY] = XXH3_64bits_withSeed(key_text.data, key_text.size, span->pid);
    add_owned(store, node, node->ids[ID_KEY]);
}

/* Goes by the whole trace, so that slow and typical instances are treated alike. */
static void note_interleaving(struct store *store, const struct span *span)
{
    struct name *name = name_of(store, span->label);
    uint64_t key = span->label->hash + ((uint64_t)span->pid << 32 | span->tid);
    size_t slot = cache_index(key, LAST_ASYNC_BITS);

    name->interleaves |=
        span->as_owner || (span->end_tid && span->end_tid != span->tid) ||
        (store->last_async[slot].key == key && store->last_async[slot].end > span->begin + 1);
    store->last_async[slot].key = key;
    store->last_async[slot].end = span->end;
}

static void on_visit(void *state, const struct span *stretch)
{
    struct store *store = state;
    struct node node;

    if (!stretch->as_owner->counts || !store_keeps(store, stretch->begin, stretch->end) ||
        !fill_node(store, &node, stretch, NODE_VISIT))
        return;
    node.is_open = false;
    add_node(store, &node);
    add_owned(store, &node, stretch->as_owner->id.serial);
}

NOINLINE static void add_span(struct store *store, const struct span *span)
{
    enum node_kind kind = span->depth ? NODE_STACK : span->key ? NODE_ASYNC : NODE_SUSPENDED;
    struct node node;

    if (span->is_leaked || span->depth > MAX_DRAWN_DEPTH ||
        (span->incomplete && span->incomplete != NO_END) || !fill_node(store, &node, span, kind))
        return;
    add_arguments(store, &node, span);
    if (kind != NODE_STACK)
        identify_async(store, &node, span);
    if (span->owner)
        add_owned(store, &node, span->owner->id.serial);
    add_node(store, &node);
}

static void on_measure(void *state, const struct span *span, bool counts)
{
    struct store *store = state;

    if (counts && span->key && !span->incomplete)
        note_interleaving(store, span);
    /* A coroutine's span is leaving its stack, having worked for itself until now. */
    if (!counts && !span->serial && span->as_owner)
        on_visit(store, span);
    else if (counts && store_keeps(store, span->begin, span->end))
        add_span(store, span);
}

static void on_flow(void *state, const struct flow_point *from, const struct flow_point *to)
{
    struct store *store = state;

    if (!store_keeps(store, earlier(from->time, to->time), later(from->time, to->time)))
        return;

    const struct named_thread *sender = store_thread(store, from->pid, from->tid);
    const struct named_thread *receiver = store_thread(store, to->pid, to->tid);
    if (!sender || !receiver)
        return;
    add_link(store,
             (struct link){link_group(LINK_SENT, sender->number), from->time,
                           .other = {node_group(receiver, false), to->time}, .id = from->id});
    add_link(store,
             (struct link){link_group(LINK_RECEIVED, receiver->number), to->time,
                           .other = {node_group(sender, false), from->time}, .id = from->id});
}

static void on_band(void *state, const struct band *band)
{
    struct store *store = state;

    if (!store_keeps(store, band->begin, band->end))
        return;
    for (size_t at = store->last_window; at && store->windows[at - 1].end >= band->begin; at--)
        store->windows[at - 1].has_losses = true;
}

struct sink store_sink(struct store *store)
{
    static const struct sink_ops ops = {.measure = on_measure,
                                        .visit = on_visit,
                                        .flow = on_flow,
                                        .band = on_band,
                                        .finish = store_nest};

    merge_windows(store);
    store->nodes.slot_count = 32 * MIB / PAGED_PAGE;
    store->details.slot_count = store->links.slot_count = store->arguments.slot_count =
        8 * MIB / PAGED_PAGE;
    store->sorter = sorter_new();
    store->error = store->sorter ? store->error : -ENOMEM;
    return (struct sink){&ops, store};
}

void store_free(struct store *store)
{
    free(store->windows);
    sorter_free(store->sorter);
    paged_free(&store->nodes);
    paged_free(&store->links);
    paged_free(&store->arguments);
    paged_free(&store->details);
    table_free(&store->last_statements);
}
