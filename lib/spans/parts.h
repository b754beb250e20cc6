/*
 * What the builder's files offer each other. They are listed from the bottom up: each file calls
 * only those before it.
 */
#pragma once

#include "lib/spans/state.h"

/* budget.c: memory that a process makes us hold. Each fails once the process has had its share. */
bool budget_take(struct process *process, size_t size);
bool budget_is_short(const struct process *process);
void budget_return(struct process *process, size_t size);
void *budget_alloc(struct process *process, size_t size);
void budget_free(struct process *process, void *memory);
/* Doubles an array whose `*capacity` items are all in use, and zeroes the new ones. */
bool budget_grow(struct process *process, void *array, uint32_t *capacity, size_t item_size);

/* arguments.c */
struct argument *argument_new(struct process *process, struct text key, struct value value);
/* Takes the argument out of its list, and frees it. There may be none. */
void argument_remove(struct process *process, struct argument **link);
/* The link to the argument with this key, or else the NULL at the end. */
struct argument **arguments_find_link(struct argument_list *list, struct text key);
/* For an EVENT_ARGUMENT. A repeated key keeps its last value. */
void arguments_set(struct process *process, struct argument_list *list, const struct event *event);
struct argument async_key(const struct open_async *async);
/* Adds all of `from` to `to`, or with `to` NULL drops it. */
void arguments_move(struct process *process, struct argument_list *to, struct argument_list *from);

/* labels.c */
/* Adds none, so gives NULL for a name that is new. */
struct label *label_find(struct builder *builder, struct text name, struct text group,
                         bool is_async);
/* Gives the frame this label, in place of any other. Fails if the process is out of memory. */
bool frame_set_label(struct process *process, struct frame *frame, struct text name,
                     struct text group);
void frame_drop_label(struct process *process, struct frame *frame);

/* sites.c */
/* NULL if the marker has none, or past the cap. */
struct marker_site *site_of(struct builder *builder, const struct event *event);
/* One that has only a location, for an imported span. */
struct marker_site *site_at(struct builder *builder, struct text location);
/* Between events: frees the sites that no open span has, once upgrades have left very many. */
void sites_sweep(struct builder *builder);

/* given_names.c */
void given_names_note(const struct thread *thread);
/* Gives it the name that its program did, if any, in place of the kernel's. */
struct other_thread given_names_apply(const struct builder *builder, struct other_thread other);

/* residents.c */
void resident_add(struct thread *thread, uint32_t depth, uint64_t anchor);
void resident_remove(struct process *process, struct frame *frame);
struct frame *resident_frame(const struct resident *resident);
/* The last one before this address and serial number, or the first at or above the address. */
struct resident *resident_before(const struct process *process, uint64_t address, uint64_t serial);
struct resident *resident_from(const struct process *process, uint64_t address);
/* Gives the arguments that the thread has fired in doubt to their span, or drops them. */
void resident_settle(struct thread *thread, bool were_its_own);

/* owners.c */
/* The lineage of a frame at this depth. `frames` is NULL for one that is on no stack. */
struct lineage frame_lineage(const struct frame *frame, const struct frame *frames, uint32_t depth,
                             struct span_id own);
/* Sets the frame's `as_owner`. `key` is NULL for a suspended span. Fails for lack of memory. */
bool owner_make(struct process *process, struct frame *frame, const struct lineage *lineage,
                const struct argument *key);
/* These two take NULL too. */
struct span_owner *owner_hold(struct span_owner *owner);
void owner_release(struct process *process, struct span_owner *owner);
/* Takes a complete child, or a visit to another span, out of the owner's self time. */
void owner_cover(struct span_owner *owner, uint64_t begin, uint64_t end, uint64_t overhead);

/* selection.c */
/* For a frame that has its begin and its owner. `parent` is NULL unless it is on a stack. */
void selection_open(struct thread *thread, struct frame *frame, const struct frame *parent,
                    const struct event *event);
/* Gives a span its parent, and its values for --by. */
/* For an open span that has only now got its owner. */
void selection_inherit(struct frame *frame);
void selection_describe(struct builder *builder, struct span *span);
/* Has the last word on whether the span is selected. */
void selection_close(struct process *process, struct frame *frame, const struct span *span);
/* Whether a thread is in a selected span at `now`, counting only up to `depth`. */
bool selection_covers(const struct thread *thread, uint32_t depth, uint64_t now);
bool selection_covers_async(const struct process *process, const struct open_async *async,
                            uint64_t now);

/* measurements.c */
/* Sets the scheduler's measurements so that the times sum to the duration; runnable is the rest. */
void measurements_fit_times(struct measurements *measured, uint64_t duration,
                            struct sched_sums sums, uint64_t unknown);
/* Adds what the span's two readings give: to `measured`, or as arguments in `storage`. */
void measurements_subtract(struct span *span, struct measurements *measured,
                           struct argument storage[MEASUREMENT_COUNT]);
/* Draws the readings that are of the whole process as counters. */
void measurements_plot(struct process *process, const struct event *event);
/* Takes an imported span's location, overhead and measurements back from its arguments. */
void measurements_import(struct process *process, struct frame *frame, struct span *span,
                         struct measurements *measured);

/* flows.c */
void flows_add(struct thread *thread, const struct event *event);
/* The frame's span has just been emitted, or dropped. */
void flows_settle(struct builder *builder, struct frame *frame, bool drawn);
/* The frame's span is leaving its thread's track, so instants stand in for it. */
void flows_detach(struct thread *thread, struct frame *frame);
unsigned flows_arriving(const struct frame *frame);
void flows_forget(struct builder *builder);

/* frame.c */
/* Names a frame that has no label yet. Fails if the process has used up its memory. */
bool frame_open(struct process *process, struct frame *frame, const struct span_edge *edge);
/* Replaces the strings that an end has, and counts the end. */
void frame_amend(struct process *process, struct frame *frame, const struct span_edge *edge);
/* For a span whose times are set. `measured` may be NULL. */
uint64_t frame_idle_time(const struct frame *frame, const struct span *span,
                         const struct measurements *measured);
/* Emits a span whose times and place the caller has set. Returns whether it is drawn. */
bool frame_close(struct process *process, struct frame *frame, struct span *span,
                 struct measurements *measured, bool too_deep);
void frame_discard(struct process *process, struct frame *frame);

/* points.c */
void points_instant(struct thread *thread, const struct event *event);
void points_counter(struct thread *thread, const struct event *event);

/* stalls.c: for a thread that has a schedule. */
void stalls_add(struct thread *thread, const struct event *event);
void stalls_add_stolen(struct thread *thread, uint64_t begin, uint64_t end, uint64_t time);

/* schedule.c. All but the first need a thread that has a schedule. */
void schedule_start(struct thread *thread, uint32_t cpu);
void schedule_apply(struct thread *thread, const struct event *event);
void schedule_seen_running(struct thread *thread, uint64_t time);
void schedule_see_marker(struct thread *thread, const struct event *event);
/* For the top span, at the thread's clock. The second fails if the span's times are unknown. */
void schedule_begin_span(struct thread *thread);
bool schedule_end_span(struct thread *thread, struct measurements *measured);
/* The thread's counts at a time, and their rise since then, which fails if it is unknown. */
struct sched_counts schedule_read(const struct thread *thread, uint64_t time);
bool schedule_since(const struct thread *thread, struct sched_counts begin, uint64_t from,
                    uint64_t until, struct sched_counts *rise);
/* Draws the present state up to `time`, and forgets it. */
void schedule_cut(struct thread *thread, uint64_t time, bool exited);
void schedule_free(struct thread *thread);
/* 0 unless it is blocked. */
uint64_t schedule_blocked_since(const struct thread *thread);
void schedule_lose(struct thread *thread, uint64_t until);

/* waits.c */
void waits_place(struct thread *thread, const struct event *event);
void waits_place_sample(struct thread *thread, const struct event *event);
void waits_add_stack(struct builder *builder, const struct event *event);
void waits_add_hold(struct builder *builder, const struct event *event);
/* For a thread with a `lock_wait`, as its innermost span is closed. */
void waits_end_span(struct thread *thread, uint64_t serial, bool is_complete);
void waits_end_thread(struct thread *thread);
/* Writes the stacks that have come before their waits. */
void waits_checkpoint(const struct builder *builder, const struct checkpoint_writer *writer);
/* Gives up on the stacks that have not come. */
void waits_settle(struct builder *builder);

/* deadlocks.c */
void deadlocks_add(struct builder *builder, const struct event *event);

/* visits.c */
/* Returns NULL past the cap. */
struct visit *visits_enter(struct thread *thread, struct span_owner *owner,
                           const struct event *event);
/* Ends the innermost. Unless `is_exact`, it ended at some time before. */
void visits_leave(struct thread *thread, uint64_t time, bool is_exact);
/* The span ends now, so takes what its visitors have done so far. */
void visits_collect(struct process *process, struct open_async *async, uint64_t time);
void visits_cut(struct thread *thread);

/* async.c */
void async_begin(struct thread *thread, const struct event *event);
void async_end(struct thread *thread, const struct event *event);
void async_enter(struct thread *thread, const struct event *event);
void async_leave(struct thread *thread, const struct event *event);
void async_add_span(struct thread *thread, const struct event *event);
/* Takes over the frame of a span that is being suspended. NULL, past a cap, leaves it be. */
struct open_async *async_adopt(struct thread *thread, const struct frame *frame);
void async_close(struct process *process, struct open_async *async, uint64_t time,
                 enum incomplete flag);
/* Gives an argument to the thread's latest async span. Returns false if that is not open. */
bool async_take_argument(struct thread *thread, const struct event *event);
void async_import_owner(struct process *process, struct frame *frame);
void async_forget_latest(struct thread *thread);
void async_cut(struct process *process, uint64_t time);

/* stack.c */
void stack_restart(struct thread *thread, uint64_t time, enum incomplete flag);
bool stack_push(struct thread *thread, const struct event *event, uint64_t time);
/* `readings` are those at its end, or NULL. */
void stack_pop(struct thread *thread, uint64_t time, enum incomplete flag,
               const struct measurements *readings);
/* Closes the spans above `depth`, as leaked, so that they end just before `time`. */
void stack_unwind(struct thread *thread, uint32_t depth, uint64_t time);
void stack_cut(struct thread *thread, uint64_t time, enum incomplete flag);
/* Draws the span of an end that has no begin: inside the top span, or around all so far. */
void stack_end_unopened(struct thread *thread, const struct event *event);
/* Takes a span out without ending it, once the caller has a copy of its frame. */
void stack_remove(struct thread *thread, uint32_t depth, uint64_t time);
/* Closes the oldest of the spans that are parked above the top one, until `kept` are left. */
void stack_close_parked(struct thread *thread, uint32_t kept);

/* leaks.c */
/* Before the begin is pushed. */
void leaks_see_begin(struct thread *thread, const struct event *event);
/* Before a plain end is judged: flags the scopes of calls that longjmp has left. */
void leaks_unwind_scopes(struct thread *thread, const struct event *end);
/* Puts back a parked span that the plain end may be for. Returns false if it can close none. */
bool leaks_see_end(struct thread *thread, const struct event *event);
/* The depth of the stack without the spans on top whose calls returned before this marker. */
uint32_t leaks_live_depth(const struct thread *thread, const struct event *event);
/* Puts back the last span that was parked above the top one. */
void leaks_revive(struct thread *thread);
/* How well a plain end suits a span, by where the two markers are. */
enum fit {
    FIT_NONE,
    FIT_FRAME,   /* they fired in one call */
    FIT_FOLLOWS, /* and the end stands later in the source, or else in the same function */
    FIT_PARTNER, /* and is the very one that the source text pairs with the begin */
    FIT_KNOWN,   /* it has closed such spans before */
};
enum fit leaks_fit(const struct frame *frame, const struct event *end);

/* suspension.c */
/* Suspends and resumes spans, so that the innermost is the one that the marker is in. */
void suspension_follow(struct thread *thread, const struct event *event);
/* Whether an end concerns coroutines or fibers, which pair by address and not by nesting. */
bool suspension_concerns(const struct thread *thread, const struct event *end);
/* Closes the end's span if it is of such a one, and not the top of this thread's stack. */
bool suspension_end(struct thread *thread, const struct event *event);
/* Clears the stack above `depth`, whose span is ending: by suspending, or else as leaked. */
void suspension_unwind(struct thread *thread, uint32_t depth, const struct event *end);
/* The thread exits, but the spans of its coroutines may go on in another. */
void suspension_leave_coroutines(struct thread *thread, uint64_t time);
/* After a begin has been pushed. */
void suspension_see_push(struct thread *thread, const struct event *event);

/* pairing.c */
/* For an event whose turn has come: a marker of the thread's stack, or one from the scheduler. */
void pairing_apply(struct thread *thread, const struct event *event);
void pairing_make_async(struct thread *thread, const struct event *event);

/* lookahead.c */
void lookahead_add(struct thread *thread, const struct event *event);
/* Applies the held events, since no more evidence will come. */
void lookahead_settle(struct thread *thread, bool thread_ended);

/* tasks.c */
void tasks_describe(struct builder *builder, const struct event *event);
void tasks_name_thread(struct thread *thread, struct text name);
void tasks_set_cgroup(struct thread *thread, struct text path);
void tasks_pause(struct process *process, uint64_t time, bool paused);
void tasks_gap(struct thread *thread, const struct event *event);
void tasks_exec(struct thread *thread, uint64_t time);
void tasks_end_thread(struct thread *thread, uint64_t time, bool exited);
void tasks_end_process(struct builder *builder, const struct event *event);

/* fast_path.c: takes as many of the markers as it can, from the first on. Returns how many. */
size_t fast_path_add(struct thread *thread, const struct repeat *repeats, size_t count);
