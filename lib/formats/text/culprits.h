/* Waits, stalls and deadlocks in words that are safe for a terminal. */
#pragma once

#include "lib/base/output.h"
#include "lib/stats/stats.h"

/* " on cache_lock", " in fdatasync on /data/log" or " in a sleep"; empty if neither is known. */
struct string describe_blocker(struct text on, struct text call);
/* "flusher (pid 7, tid 9)", or "indexer (of search, pid 7, tid 9)". */
struct string describe_other(const struct other_thread *thread);
/* "the longest blocked on cache_lock, held by flusher (pid 7, tid 9)", or empty. */
struct string describe_longest_wait(const struct wait_site *site);
/* "behind indexer" or "throttled by the cgroup /shop.slice". `name` is printable. */
struct string describe_stall(enum stall_kind kind, const char *name);
/* The same with its counts, and with where it struck. */
struct string describe_stall_site(const struct stall_site *site);
/* The program's own functions, after the one that they called: "fsync < flush < main". */
struct string describe_frames(struct text frames);

struct line_visitor {
    void (*visit)(void *context, const char *line);
    void *context;
};

/* Those that were last seen at `since` or later. `start` is the trace's. */
void describe_deadlocks(const struct deadlocks *deadlocks, uint64_t start, uint64_t since,
                        bool has_whole_stacks, struct line_visitor visitor);

/* For scripts: a member of a JSON object each, after `prefix`. */
void json_stalls(struct output *output, const char *prefix, const struct stall_sites *stalls);
void json_deadlocks(struct output *output, const char *prefix, const struct deadlocks *deadlocks,
                    uint64_t start);

/* The words before the name of the thread that a wait was for. */
static inline const char *holder_words(bool is_lock, bool is_last_reader)
{
    return is_last_reader ? "held by readers, last by" : is_lock ? "held by" : "woken by";
}
