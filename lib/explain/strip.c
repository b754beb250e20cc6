/* The states along one instance's critical path, in order of time. */
#include "lib/explain/state.h"

#include <math.h>

struct strip {
    struct store *store;
    uint64_t begin, duration;
    bool is_idle; /* the present piece waits for work */
    double times[STRIP_SLICES][TIME_STATES];
};

static void add_stretch(struct strip *strip, enum time_state state, uint64_t begin, uint64_t end)
{
    double width = (double)later(strip->duration, 1) / STRIP_SLICES;
    double from = (double)(later(begin, strip->begin) - strip->begin) / width;
    double until = (double)(later(end, strip->begin) - strip->begin) / width;

    for (size_t slice = (size_t)from; slice < STRIP_SLICES && (double)slice < until; slice++)
        strip->times[slice][state] += fmin(until, (double)slice + 1) - fmax(from, (double)slice);
}

static void add_state(void *context, const struct detail *detail)
{
    struct strip *strip = context;

    add_stretch(strip, strip->is_idle && detail->state == TIME_BLOCKED ? TIME_IDLE : detail->state,
                detail->begin, detail->end);
}

static void add_piece(void *context, const struct piece *piece)
{
    struct strip *strip = context;

    strip->is_idle = piece->own[TIME_IDLE];
    if (piece->own[TIME_QUEUED])
        add_stretch(strip, TIME_QUEUED, piece->begin, piece->end);
    piece_each_detail(strip->store, piece, DETAIL_STATE, add_state, strip);
}

void strip_fill(struct walk *walk, struct instance *instance)
{
    struct strip strip = {walk->store, store_node(walk->store, walk->legs[0].node).begin,
                          .duration = instance->duration};

    pieces_visit(walk, add_piece, &strip);
    for (size_t slice = 0; slice < STRIP_SLICES; slice++) {
        double *times = strip.times[slice];
        enum time_state most = TIME_UNKNOWN;

        times[TIME_UNKNOWN] = 1;
        for (enum time_state state = 0; state < TIME_STATES; state++)
            times[TIME_UNKNOWN] -= state == TIME_UNKNOWN ? 0 : times[state];
        for (enum time_state state = 0; state < TIME_STATES; state++)
            most = times[state] > times[most] ? state : most;
        instance->strip[slice] = (uint8_t)most;
    }
}
