/* The mean time of slow and of typical instances, as one tree for a pair of flame graphs. */
#include "lib/explain/state.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_FLAME_FRAMES 20000 /* past that, time stays with the frame around it */

struct flame_job {
    struct store *store;
    struct flame_frame *root, *around; /* the second is for the details of a piece */
    size_t frame_count;
    enum time_state state;
    enum flame_side side;
    double weight;
    uint64_t time;
};

/* Adds the job's time to a frame inside `outer`, and returns it. NULL gives NULL, as the cap does.
 */
static struct flame_frame *add_to(struct flame_job *job, struct flame_frame *outer,
                                  enum frame_kind kind, const struct name *name)
{
    const uintptr_t key[] = {kind, kind == FRAME_STATE ? job->state : (uintptr_t)name};
    struct flame_frame *frame =
        outer ? table_get(&outer->children, job->frame_count < MAX_FLAME_FRAMES ? SIZE_MAX : 0,
                          sizeof *frame, key, sizeof key)
              : NULL;

    if (!frame)
        return NULL;
    job->frame_count += !frame->times[FLAME_TAIL] && !frame->times[FLAME_TYPICAL];
    frame->kind = kind;
    frame->name = name;
    frame->state = job->state;
    frame->times[job->side] += job->weight * (double)job->time;
    return frame;
}

static struct flame_frame *add_to_path(struct flame_job *job, struct flame_frame *outer,
                                       enum frame_kind kind, const struct name_path *path)
{
    return path ? add_to(job, add_to_path(job, outer, kind, path->parent), kind, path->name)
                : outer;
}

static void add_detail(void *context, const struct detail *detail)
{
    struct flame_job *job = context;
    const struct blame *blame = &detail->blame;
    struct flame_frame *frame = job->around;
    bool is_throttling = blame->kind == BLAME_STALL && blame->stall == STALL_THROTTLED;

    if (is_throttling != (job->state == TIME_THROTTLED))
        return;
    job->time = detail->time;
    if (blame->callers)
        frame = add_to_path(job, frame, FRAME_FUNCTION, blame->callers);
    else if (blame->function)
        frame = add_to(job, frame, FRAME_FUNCTION, blame->function);
    if (blame->call)
        frame = add_to(job, frame, FRAME_FUNCTION, blame->call);
    if (blame->on)
        frame = add_to(job, frame, FRAME_OBJECT, blame->on);
    if (blame->by)
        add_to(job, frame,
               blame->kind == BLAME_STALL ? FRAME_RIVAL
               : blame->is_lock           ? FRAME_HOLDER
                                          : FRAME_WAKER,
               blame->by);
}

static void add_piece(void *context, const struct piece *piece)
{
    struct flame_job *job = context;

    for (job->state = 0; job->state < TIME_IDLE; job->state++) {
        job->time = piece->own[job->state];
        if (!job->time)
            continue;
        job->root->times[job->side] += job->weight * (double)job->time;
        job->around = add_to_path(job, job->root, FRAME_SPAN, piece->path);
        if (job->state != TIME_UNKNOWN)
            job->around = add_to(job, job->around, FRAME_STATE, NULL);
        piece_each_reason(job->store, piece, job->state, add_detail, job);
    }
}

/* Samples can add up to more than the time that they were taken in. */
static void fit(struct flame_frame *frame, enum flame_side side, double scale)
{
    double inner = 0;

    frame->times[side] *= scale;
    TABLE_EACH (&frame->children, const struct flame_frame, child)
        inner += child->times[side];
    scale = inner * scale > frame->times[side] ? frame->times[side] / inner : scale;
    TABLE_EACH (&frame->children, struct flame_frame, child)
        fit(child, side, scale);
}

void flames_find(struct walk *walk, const struct span_samples *samples,
                 struct explanation *explanation)
{
    struct flame_job job = {walk->store, .root = calloc(1, sizeof *job.root)};
    const struct span_sample *end = samples->list + samples->count;
    double weights[RANK_LOW + 1] = {0};

    explanation->flames = job.root;
    if (!job.root) {
        walk->store->error = -ENOMEM;
        return;
    }
    for (const struct span_sample *sample = samples->list; sample < end; sample++)
        weights[sample->rank] += sample->weight;
    for (const struct span_sample *sample = samples->list; sample < end; sample++) {
        if (sample->rank != RANK_TAIL && sample->rank != RANK_TYPICAL)
            continue;
        job.side = sample->rank == RANK_TAIL ? FLAME_TAIL : FLAME_TYPICAL;
        job.weight = sample->weight * sample->scale / weights[sample->rank];
        legs_find(walk, sample->node);
        path_find(walk);
        pieces_visit(walk, add_piece, &job);
    }
    fit(job.root, FLAME_TAIL, 1);
    fit(job.root, FLAME_TYPICAL, 1);
}

static void free_children(struct flame_frame *frame)
{
    TABLE_EACH (&frame->children, struct flame_frame, child)
        free_children(child);
    table_free(&frame->children);
}

void flames_free(struct flame_frame *root)
{
    if (root)
        free_children(root);
    free(root);
}
