/* Pairs the entries and exits of one thread's calls. */
#ifndef LOADER_SOURCES_USDT_CALLS_H
#define LOADER_SOURCES_USDT_CALLS_H

#include "loader/sources/usdt/translate.h"

/* Starts zeroed. */
struct call_state {
    uint64_t highest; /* of the stack pointers seen */
    uint64_t carried; /* the stack pointer, if the last thing seen was a jump to an entry */
};

/* What to do with the thread's open spans, in this order. */
struct call_step {
    uint32_t kept;  /* those above were abandoned */
    uint32_t ended; /* of the rest, this many end */
    bool begins;
    bool ends_unseen; /* a call from before the trace ends */
    bool leaves;      /* by a jump to code without probes */
};

/* Both, in this order, for each record of a call site. `open` may have changed in between. */
struct call_step calls_enter(struct call_state *state, const struct usdt_span *open, uint32_t depth,
                             const struct call_site *site, const struct probe_hit_record *record);
struct call_step calls_exit(struct call_state *state, const struct usdt_span *open, uint32_t depth,
                            const struct call_site *site, const struct probe_hit_record *record);

#endif
