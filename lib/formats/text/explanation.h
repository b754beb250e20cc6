/* The findings of `explain` in words, which are safe for a terminal. */
#pragma once

#include "lib/base/output.h"
#include "lib/explain/explain.h"

void explanation_write(struct output *output, const struct findings *findings);

/* Of the first explanation, such as "79.3 ms in load, blocked on cache_lock"; or empty. */
struct string explanation_first_cause(const struct findings *findings);

/* The same piece by piece, for other layouts. */

/* A row of a table. The columns that do not apply are empty. */
struct explained_row {
    struct figure start, time;
    struct string place, state;
    uint32_t depth;
    double share; /* of the difference, or of the instance */
    bool is_step;
    bool is_note;                   /* on the row before it, and has only a state */
    const struct tail_cause *cause; /* what it tells: one of these two, or neither */
    const struct step *step;
};

struct explanation_writer {
    void (*heading)(void *context, const char *text);
    void (*sentence)(void *context, const char *text);
    void (*row)(void *context, const struct explained_row *row);
    void *context;
};

void explanation_emit(const struct findings *findings, const struct explanation_writer *writer);

/* Its parts. The first leaves out the instances, and the last the deadlocks. */
void explanation_emit_tail(const struct findings *findings, const struct explanation *explanation,
                           const struct explanation_writer *writer);
struct string describe_instance(const struct explanation *explanation,
                                const struct instance *instance);
void explanation_emit_steps(const struct instance *instance,
                            const struct explanation_writer *writer);
void explanation_emit_rest(const struct findings *findings,
                           const struct explanation_writer *writer);

/* Such as "waiting for a CPU". Empty for TIME_UNKNOWN. */
const char *describe_state(enum time_state state);

/*
 * explanation_json.c: the states in JSON. They are also the page's CSS classes, and its timelines
 * tell them apart by their first letters.
 */
extern const char *const time_state_keys[TIME_STATES];

/* explanation_culprit.c */
/* It starts with the state, as in "blocked on cache_lock in load, held by flusher". */
struct string describe_culprit(const struct culprit *culprit);
/* A row for the statement and the stack of each holder. Takes NULL too. */
void culprit_write_notes(const struct culprit *culprit, bool is_step,
                         const struct explanation_writer *writer);
