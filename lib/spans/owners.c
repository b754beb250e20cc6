/* Async and suspended spans as the parents of others, which may outlive them. */
#include "lib/spans/parts.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_CHAIN 64 /* or spans that each begin their successor would all be kept */
#define TITLE_MAX (NAME_MAX_BYTES + sizeof " -9223372036854775808")

struct lineage frame_lineage(const struct frame *frame, const struct frame *frames, uint32_t depth,
                             struct span_id own)
{
    struct lineage lineage = {.own = own, .root = own};
    const struct span_owner *owner = frame->owner;

    while (frames && !owner && --depth) {
        const struct frame *outer = &frames[depth - 1];

        owner = outer->owner;
        if (!frame_counts(outer))
            continue;
        lineage.root = (struct span_id){outer->begin, own.tid, outer->serial};
        lineage.parent = lineage.parent.time ? lineage.parent : lineage.root;
    }
    if (owner && (owner->counts || owner->parent_id.time)) {
        lineage.root = owner->root_id;
        if (!lineage.parent.time)
            lineage.parent = owner->counts ? owner->id : owner->parent_id;
    }
    return lineage;
}

bool owner_make(struct process *process, struct frame *frame, const struct lineage *lineage,
                const struct argument *key)
{
    struct span_owner *owner = budget_alloc(process, sizeof *owner + (key ? TITLE_MAX : 0));
    struct span_owner *parent =
        frame->owner && frame->owner->depth < MAX_CHAIN ? frame->owner : NULL;
    struct text name = frame->label->name;

    if (!owner)
        return false;
    *owner = (struct span_owner){.parent = owner_hold(parent),
                                 .label = label_hold(frame->label),
                                 .id = lineage->own,
                                 .parent_id = lineage->parent,
                                 .root_id = lineage->root,
                                 .counts = frame_counts(frame),
                                 .is_unselected = frame->is_unselected,
                                 .references = 1,
                                 .depth = parent ? parent->depth + 1 : 1};
    if (key) {
        char *title = (char *)(owner + 1);

        snprintf(title, TITLE_MAX, key->value.type == VALUE_INT ? "%.*s %" PRId64 : "%.*s",
                 (int)name.size, name.data, key->value.integer);
        owner->title = text_of(title);
    }
    frame->as_owner = owner;
    return true;
}

struct span_owner *owner_hold(struct span_owner *owner)
{
    if (owner)
        owner->references++;
    return owner;
}

void owner_release(struct process *process, struct span_owner *owner)
{
    while (owner && --owner->references == 0) {
        struct span_owner *parent = owner->parent;

        label_release(owner->label);
        budget_free(process, owner);
        owner = parent;
    }
}

/* Children may run side by side, and come in the order of their ends, so only a new part counts. */
void owner_cover(struct span_owner *owner, uint64_t begin, uint64_t end, uint64_t overhead)
{
    struct open_async *async = owner ? owner->open : NULL;

    if (!async || end <= async->covered_until)
        return;

    uint64_t part = end - earlier(later(begin, async->covered_until), end);
    async->frame.children += part - earlier(overhead, part);
    async->covered_until = end;
}
