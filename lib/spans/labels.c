/* Keeps one label for each distinct name and group that is in use. */
#include "lib/spans/parts.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define LABELS_BETWEEN_SWEEPS 50000
#define KEY_MAX (2 * NAME_MAX_BYTES + 2)

/* The name, a NUL, the group, and for async spans another NUL. */
static struct text make_key(struct text name, struct text group, bool is_async,
                            char buffer[KEY_MAX])
{
    char *end = buffer;

    text_copy(&end, name);
    *end++ = 0;
    text_copy(&end, group.size ? group : DEFAULT_GROUP);
    *end = 0;
    return (struct text){buffer, (size_t)(end - buffer) + is_async};
}

/* Labels outlive their references until now, so that a name which comes back is not made anew. */
static void sweep(struct builder *builder)
{
    TABLE_EACH (&builder->labels, struct label, label) {
        if (label->references)
            continue;
        table_delete(&builder->labels, label);
    }
    memset(builder->labels_by_name, 0, sizeof builder->labels_by_name);
    memset(builder->known_begins, 0, sizeof builder->known_begins);
    builder->sweep_at = table_count(&builder->labels) + LABELS_BETWEEN_SWEEPS;
}

static struct label *add_label(struct builder *builder, struct text key, size_t name_size,
                               bool is_async)
{
    if (table_count(&builder->labels) >= builder->sweep_at)
        sweep(builder);

    struct label *label = table_add_new(&builder->labels, sizeof *label, key.data, key.size);
    if (!label)
        return NULL;
    label->name = (struct text){(const char *)(label + 1), name_size};
    label->group =
        (struct text){label->name.data + name_size + 1, key.size - name_size - 1 - is_async};
    label->backlog = (uint16_t)(SPAN_OVERHEAD + 2 * (label->name.size + label->group.size));
    label->hash = XXH3_64bits(key.data, key.size);
    label->is_async = is_async;
    label->is_kept = filter_keeps(builder->filter, label->name, label->group);
    label->is_idle = filter_is_idle(builder->filter, label->name, label->group);
    label->is_in_default_group = text_equal(label->group, DEFAULT_GROUP);

    struct label *namesake =
        table_find(&builder->labels, key.data, is_async ? key.size - 1 : key.size + 1);
    if (namesake)
        (is_async ? label : namesake)->has_namesake = true;
    return label;
}

/* A cheap hash, which tells most names apart by their first and last bytes. */
static uint64_t hash_ends(struct text name)
{
    uint64_t first = 0;
    uint64_t last = 0;

    if (name.size >= sizeof first) {
        memcpy(&first, name.data, sizeof first);
        memcpy(&last, name.data + name.size - sizeof last, sizeof last);
    } else {
        for (size_t i = 0; i < name.size; i++)
            first = first << 8 | (unsigned char)name.data[i];
    }
    return first + (last ^ last >> 29) * 31 + name.size;
}

NOINLINE struct label *label_find(struct builder *builder, struct text name, struct text group,
                                  bool is_async)
{
    size_t index = cache_index(hash_ends(name) + group.size, LABEL_CACHE_BITS);
    /* Stack spans use the even entries, and async spans the odd ones. */
    struct label **cached = &builder->labels_by_name[(index & ~1U) | is_async];
    char buffer[KEY_MAX];

    if (!name.data || name.size > NAME_MAX_BYTES || group.size > NAME_MAX_BYTES)
        return NULL;
    if (*cached && text_equal(name, (*cached)->name) &&
        (group.size ? text_equal(group, (*cached)->group) : (*cached)->is_in_default_group))
        return *cached;

    struct text key = make_key(name, group, is_async, buffer);
    return *cached = table_find(&builder->labels, key.data, key.size);
}

/* A new label is charged to the process, which bounds their number. */
bool frame_set_label(struct process *process, struct frame *frame, struct text name,
                     struct text group)
{
    name = name.data ? name : UNKNOWN_NAME;

    struct label *label = label_find(process->builder, name, group, frame->is_async);
    size_t bytes = 0;
    if (!label && name.size <= NAME_MAX_BYTES && group.size <= NAME_MAX_BYTES) {
        char buffer[KEY_MAX];
        struct text key = make_key(name, group, frame->is_async, buffer);

        bytes = sizeof *label + key.size;
        if (budget_take(process, bytes) &&
            !(label = add_label(process->builder, key, name.size, frame->is_async)))
            budget_return(process, bytes);
    }
    if (!label)
        return false;
    frame_drop_label(process, frame);
    frame->label = label_hold(label);
    frame->label_bytes = (uint16_t)bytes;
    process->builder->backlog += label->backlog;
    return true;
}

void frame_drop_label(struct process *process, struct frame *frame)
{
    if (frame->label_bytes)
        budget_return(process, frame->label_bytes);
    process->builder->backlog -= frame->label ? frame->label->backlog : 0;
    label_release(frame->label);
    frame->label = NULL;
    frame->label_bytes = 0;
}
