/*
 * A page is the fixed text in web/, followed by a trace's figures as JSON. These are the
 * files that write the JSON, from the bottom up. web/page.js starts the scripts that show it.
 */
#pragma once

#include "lib/explain/explain.h"
#include "lib/formats/common/paths.h"

/* data.c */

/* All of the page that comes before the JSON, and after it. */
void page_begin(struct output *output, const char *title);
void page_end(struct output *output);

/* Each writes `before`, and then a JSON string. The first takes printable text and line feeds. */
void page_string(struct output *output, const char *before, const char *string);
void page_text(struct output *output, const char *before, struct text text);
/* These write members of an object, each after a comma. */
void page_number(struct output *output, const char *key, uint64_t number);
void page_prose(struct output *output, const char *key, const struct report *report,
                void (*compose)(struct output *, const struct report *));
/* The members that name a span, after `before`. */
void page_name(struct output *output, const char *before, struct text name, struct text group,
               bool is_async);

static inline void page_label(struct output *output, const char *before, const struct label *label)
{
    page_name(output, before, label->name, label->group, label->is_async);
}

/* origin.c: which programs a trace is of, and where and when they ran. Starts zeroed. */
struct trace_origin {
    struct table programs, hosts;
    struct origin_name *recent; /* the program of the last span */
    uint64_t wall_offset;       /* from the trace's clock to that since 1970, or 0 if unknown */
    bool is_merged;
};

void origin_add_event(struct trace_origin *origin, const struct event *event);
void origin_add_span(struct trace_origin *origin, const struct span *span);
/* "shop and postgres on db1" */
struct string origin_title(const struct trace_origin *origin);
/* "2026-03-01 14:05:09 UTC", or empty. */
struct string origin_date(const struct trace_origin *origin, const struct report *report);
void origin_free(struct trace_origin *origin);

/* heat.c: for each row, how many spans began in each stretch of time, by their duration. */
#define HEAT_CACHE_BITS 8

/* Starts zeroed. */
struct heat_maps {
    const struct report *report;
    struct heat_map *maps; /* one for each row */
    struct table by_key;
    struct heat_map *cache[1 << HEAT_CACHE_BITS];
    uint64_t from, until;
    uint64_t losses; /* a bit for each column in which the trace is not whole */
};

/* The sink takes another reading of the report's trace. Its state is NULL for lack of memory. */
struct sink heat_sink(struct heat_maps *heat, const struct report *report);
/* The members for all maps, and for that of one row if it holds each of the row's spans. */
void heat_write_axis(struct output *output, const struct heat_maps *heat);
void heat_write_map(struct output *output, const struct heat_maps *heat, size_t row);
void heat_free(struct heat_maps *heat);

/* explanation.c */
void page_explanations(struct output *output, const struct findings *findings);
/* The members of a span that draw its timeline. */
void page_timeline(struct output *output, const struct instance *instance);

/* statistics.c */

/* What a page has learnt by reading its trace again. */
struct page_extras {
    struct heat_maps heat;
    struct findings findings;
    struct table timelines; /* of struct page_timeline */
};

struct page_timeline {
    struct table_node node; /* by the address of a struct slow_span */
    const struct instance *instance;
};

/* How many of the row's slowest spans the page lists. */
size_t page_ranked_count(const struct report *report, size_t index);
/* The members for the totals, rows, slowest spans, waits and stalls. */
void page_statistics(struct output *output, const struct report *report,
                     const struct page_extras *extras);
void page_frames(struct output *output, struct paths *paths);

/* summary.c */

/* The state of a writer that sums a trace up for a page, or its first member. */
struct page {
    struct paths paths;
    struct trace_origin origin;
};

/* These take the place of those in paths.h. */
void page_on_event(void *state, const struct event *event);
void page_on_measure(void *state, const struct span *span, bool counts);
void page_release(void *state);
/* Writes the trace's object, and leaves it open. */
void page_summary(struct page *page, const struct report *report, const struct page_extras *extras);
