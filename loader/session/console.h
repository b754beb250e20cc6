/* What a person sees of a run on standard error: the status line, warnings and the summary. */
#pragma once

#include "loader/attach/coverage.h"
#include "loader/output/outputs.h"
#include "loader/sources/load.h"

/* Starts zeroed, but for the first five members. */
struct console {
    const struct program *program;
    const struct load *load;
    const struct fast *fast; /* or NULL */
    struct coverage *coverage;
    const struct outputs *outputs;
    bool shares_terminal; /* with `top`, which holds messages back by itself */
    struct spool *messages;
    bool has_status_line;
    uint64_t last_time, last_events;
    bool warned_of_forks, warned_of_cost, warned_of_loss;
    bool reported_death; /* of a launched command */
    uint32_t bystanders[MAX_BYSTANDERS];
    size_t bystander_count;
    struct string advice;      /* on a span that markers inflate, for the end */
    struct string unknown_key; /* as in struct report */
    bool has_conditions;
    struct output summary; /* held until the files are safe */
};

/* Prints the line that scripts wait for. */
void console_begin(struct console *console, uint64_t duration);
/* Call a few times a second. */
void console_update(struct console *console, const struct pipeline *pipeline);
/* A sink that takes the final report. */
struct sink console_sink(struct console *console);
/* Waits until the messages so far are written, and prints later ones directly. */
void console_flush(struct console *console);
/* After the outputs are closed. */
void console_end(struct console *console, const struct totals *totals);
