/* One instance's critical path as a list that fits a screen or two. */
#include "lib/explain/culprits.h"

#include <errno.h>
#include <stdlib.h>

#define MINOR_SHARE 100 /* a step with less than this part of the time is merged with others */
#define MAX_STEP_DEPTH 8
#define MAX_TELLING 40 /* short steps that are listed for their arguments, as statements are */

struct step_list {
    struct store *store;
    struct instance *instance;
    uint64_t begin;
    uint32_t telling;
    uint32_t hidden_below; /* deeper pieces only add their times to the last step */
    struct suspect_sums sums;
};

static uint64_t account_of(const struct step *step, enum time_state state)
{
    return (step->start * (MAX_STEP_DEPTH + 1) + step->depth) * TIME_STATES + state;
}

static void add_times(struct step_list *listing, struct step *step, const struct piece *piece)
{
    for (enum time_state state = 0; state < TIME_STATES; state++) {
        step->times[state] += piece->own[state];
        if (piece->own[state])
            suspects_add(&listing->sums, account_of(step, state), piece, state, 1);
    }
}

static void find_culprits(struct step_list *listing, struct step *step)
{
    for (enum time_state state = 0; state < TIME_STATES; state++) {
        double time;
        const struct culprit *culprit = culprit_take(
            listing->store, suspects_of(&listing->sums, account_of(step, state)), &time);

        step->culprits[state] = 2 * time > (double)step->times[state] ? culprit : NULL;
        /* Hot code states its own shares. */
        if (step->culprits[state] && culprit->blame.kind != BLAME_CODE)
            step->unblamed[state] =
                step->times[state] - earlier((uint64_t)time, step->times[state]);
    }
}

/* As the turns of a loop are. */
static bool is_repeat(const struct step *last, const struct step *step, const struct piece *piece)
{
    uint64_t mean = last->spans ? last->duration / last->spans : 0;

    return piece->is_span && piece->node && !piece->node->arguments && !last->arguments &&
           last->path == step->path && last->thread == step->thread && step->duration <= 2 * mean &&
           mean <= 2 * step->duration;
}

/* Whether it is only the moment between two spans. */
static bool is_slight(const struct step *step)
{
    return step->is_minor && !step->spans;
}

static struct step *merge_with_last(struct step_list *listing, const struct step *step,
                                    const struct piece *piece)
{
    struct instance *instance = listing->instance;
    struct step *last = instance->step_count ? &instance->steps[instance->step_count - 1] : NULL;

    if (last && instance->step_count > 1 && is_slight(last) && last[-1].depth == step->depth &&
        (is_repeat(last - 1, step, piece) || (last[-1].is_minor && step->is_minor))) {
        instance->step_count--;
        last--;
        last->duration += last[1].duration;
        for (enum time_state state = 0; state < TIME_STATES; state++)
            last->times[state] += last[1].times[state];
    }
    if (!last || last->depth != step->depth || is_slight(step) != is_slight(last) ||
        !((last->is_minor && step->is_minor) || is_repeat(last, step, piece)))
        return NULL;
    free(last->arguments);
    last->arguments = NULL;
    last->path = last->path == step->path ? last->path : NULL;
    last->duration += step->duration;
    last->spans += step->spans;
    return last;
}

static void add_piece(void *context, const struct piece *piece)
{
    struct step_list *listing = context;
    struct instance *instance = listing->instance;
    uint64_t arguments = piece->node ? piece->node->arguments : 0;
    struct step step = {piece->path,
                        piece->from,
                        piece->to,
                        .thread = piece->thread,
                        .start = piece->begin - earlier(listing->begin, piece->begin),
                        .duration = piece->end - piece->begin,
                        .spans = piece->is_span,
                        .depth = piece->depth};

    instance->idle += piece->own[TIME_IDLE];
    if (piece->depth > listing->hidden_below && instance->step_count) {
        add_times(listing, &instance->steps[instance->step_count - 1], piece);
        return;
    }

    bool is_short = step.duration < instance->duration / MINOR_SHARE;
    step.is_minor = is_short && !(arguments && !step.depth && listing->telling++ < MAX_TELLING);

    struct step *added = merge_with_last(listing, &step, piece);
    listing->hidden_below = added || is_short ? step.depth : MAX_STEP_DEPTH;
    if (!added && (added = ARRAY_PUSH(instance->steps, instance->step_count))) {
        *added = step;
        added->arguments = store_copy_arguments(listing->store, arguments);
    }
    if (added)
        add_times(listing, added, piece);
    else
        listing->store->error = -ENOMEM;
}

void steps_list(struct walk *walk, struct instance *instance)
{
    struct node root = store_node(walk->store, walk->legs[0].node);
    struct step_list listing = {walk->store, instance, root.begin, .hidden_below = MAX_STEP_DEPTH,
                                .sums.store = walk->store};
    size_t kept = 0;

    instance->thread = root.thread;
    instance->is_open = root.is_open;
    instance->arguments = store_copy_arguments(walk->store, root.arguments);
    pieces_visit(walk, add_piece, &listing);
    for (size_t i = 0; i < instance->step_count; i++) {
        if (is_slight(&instance->steps[i]) &&
            instance->steps[i].duration < instance->duration / MINOR_SHARE)
            free(instance->steps[i].arguments);
        else
            instance->steps[kept++] = instance->steps[i];
    }
    instance->step_count = kept;
    for (size_t i = 0; i < kept; i++)
        find_culprits(&listing, &instance->steps[i]);
    suspects_free(&listing.sums);
    if (walk->store->keeps_states)
        strip_fill(walk, instance);
}

void instance_free(struct instance *instance)
{
    for (size_t i = 0; i < instance->step_count; i++)
        free(instance->steps[i].arguments);
    free(instance->steps);
    free(instance->arguments);
}
