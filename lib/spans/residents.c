/*
 * Finds the open spans of coroutines and fibers by address, wherever they are: on any thread's
 * stack, or suspended. A coroutine's go by their anchors, and a fiber's by their frames.
 */
#include "lib/spans/parts.h"

#include <search.h>

static int compare(const void *left, const void *right)
{
    const struct resident *a = left, *b = right;

    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

void resident_add(struct thread *thread, uint32_t depth, uint64_t anchor)
{
    struct process *process = thread->process;
    struct frame *frame = &thread->frames[depth - 1];
    struct resident *resident = budget_alloc(process, sizeof *resident);

    if (!resident)
        return;
    *resident = (struct resident){anchor ? anchor : frame->address, ++process->last_serial,
                                  anchor != 0, thread, .depth = depth};
    if (!tsearch(resident, &process->residents, compare)) {
        budget_free(process, resident);
        return;
    }
    process->anchored += resident->is_anchored;
    frame->resident = resident;
    frame->is_bare = false;
}

struct frame *resident_frame(const struct resident *resident)
{
    return resident->thread ? &resident->thread->frames[resident->depth - 1]
                            : &resident->suspended->frame;
}

void resident_settle(struct thread *thread, bool were_its_own)
{
    struct resident *resident = thread->doubted;

    if (!resident)
        return;
    thread->builder->totals->doubtful_arguments += were_its_own ? 0 : resident->doubtful.events;
    arguments_move(thread->process, were_its_own ? &resident_frame(resident)->arguments : NULL,
                   &resident->doubtful);
    thread->doubted = NULL;
    resident->doubter = NULL;
}

void resident_remove(struct process *process, struct frame *frame)
{
    struct resident *resident = frame->resident;

    if (resident->doubter)
        resident_settle(resident->doubter, true);
    tdelete(resident, &process->residents, compare);
    process->anchored -= resident->is_anchored;
    budget_free(process, resident);
    frame->resident = NULL;
}

/* A search that matches nothing passes both of its neighbours on the way down. */
struct search {
    struct resident key;
    struct resident *below, *above;
};

static int note_neighbour(const void *key, const void *item)
{
    struct search *search = (struct search *)key;
    bool is_below = compare(item, &search->key) < 0;

    *(is_below ? &search->below : &search->above) = (struct resident *)item;
    return is_below ? 1 : -1;
}

struct resident *resident_before(const struct process *process, uint64_t address, uint64_t serial)
{
    struct search search = {.key = {.address = address, .serial = serial}};

    tfind(&search, &process->residents, note_neighbour);
    return search.below;
}

struct resident *resident_from(const struct process *process, uint64_t address)
{
    struct search search = {.key.address = address};

    tfind(&search, &process->residents, note_neighbour);
    return search.above;
}
