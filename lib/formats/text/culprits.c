#include "lib/formats/text/culprits.h"

#include "lib/formats/common/json.h"
#include "lib/model/call_stack.h"

#include <inttypes.h>

#define MAX_SHOWN_FRAME 160
#define MAX_FOLDED_FRAMES 5
#define MAX_FOREIGN_FRAMES 3 /* of a stack with none of the program's own */

struct string describe_blocker(struct text on, struct text call)
{
    struct string text = {""};

    if (!call.size && (text_equal(on, TEXT(ON_SLEEP)) || text_equal(on, TEXT(ON_PAGE_FAULT))))
        return string_format(" in a %.*s", (int)on.size, on.data);
    if (call.size)
        string_append(text.text, " in %s", printable(call).text);
    if (on.size)
        string_append(text.text, " on %s", printable(on).text);
    return text;
}

struct string describe_other(const struct other_thread *thread)
{
    struct string text = string_format("%.1100s (", printable(thread->name).text);

    if (thread->process_name.size && !text_equal(thread->name, thread->process_name))
        string_append(text.text, "of %s, ", printable(thread->process_name).text);
    if (!thread->pid)
        string_append(text.text, "in another PID namespace)");
    else if (thread->pid == thread->tid)
        string_append(text.text, "pid %" PRIu32 ")", thread->pid);
    else
        string_append(text.text, "pid %" PRIu32 ", tid %" PRIu32 ")", thread->pid, thread->tid);
    return text;
}

struct string describe_longest_wait(const struct wait_site *site)
{
    const struct wait *wait = &site->longest;

    if (!wait->on.size && !wait->call.size && !wait->holds)
        return (struct string){""};

    struct string text = string_format("%sblocked%.3000s", site->count > 1 ? "the longest " : "",
                                       describe_blocker(wait->on, wait->call).text);
    if (wait->holds)
        string_append(text.text, ", %s %s",
                      holder_words(wait->holds->is_lock, wait->holds->is_last_reader),
                      describe_other(&wait->holds->holder).text);
    return text;
}

struct string describe_stall(enum stall_kind kind, const char *name)
{
    if (kind == STALL_RIVAL)
        return string_format("waiting for a CPU behind %.2000s", name);
    if (kind == STALL_THROTTLED)
        return string_format("throttled by the cgroup %.2000s", name);
    return string_format("%s",
                         kind == STALL_STOLEN
                             ? "waiting for a CPU that was stolen by the hypervisor or interrupts"
                             : "waiting for an idle CPU to wake up");
}

struct string describe_stall_site(const struct stall_site *site)
{
    static const char *const places[] = {[STALLED_IN_SPAN] = "in spans",
                                         [STALLED_IN_IDLE_SPAN] = "in idle spans",
                                         [STALLED_BETWEEN_SPANS] = "between spans"};
    struct other_thread rival = {text_of(site->name), text_of(site->process_name), site->pid,
                                 site->tid};
    struct string text = describe_stall(
        site->kind,
        (site->kind == STALL_RIVAL ? describe_other(&rival) : printable(rival.name)).text);

    if (site->count == 1)
        string_append(text.text, ", once");
    else
        string_append(text.text, ", %s times for at most %s", format_count(site->count).text,
                      format_time(site->max).text);
    for (size_t place = 0, count = 0; place < COUNT_OF(places); place++) {
        if (site->by_place[place] == site->total)
            string_append(text.text, ", %s", places[place]);
        else if (site->by_place[place])
            string_append(text.text, "%s %s %s", count++ ? "," : ":",
                          format_time(site->by_place[place]).text, places[place]);
    }
    return text;
}

static struct string shown_frame(struct text frame)
{
    return printable(text_cut(frame, MAX_SHOWN_FRAME, (char[MAX_SHOWN_FRAME]){0}));
}

struct string describe_frames(struct text frames)
{
    bool has_own = call_stack_own_function(frames).data;
    struct string text = {""};
    struct text called = text_of(NULL);
    size_t count = 0, most = has_own ? MAX_FOLDED_FRAMES : MAX_FOREIGN_FRAMES;

    for (struct stack_line line; call_stack_next(&frames, &line);) {
        if (has_own ? !line.is_own : line.is_kernel) {
            called = count || (line.is_kernel && called.data) ? called : line.function;
            continue;
        }
        if (!count && called.data && has_own)
            string_append(text.text, "%s < ", shown_frame(called).text);
        if (count <= most)
            string_append(text.text, "%s%s", count ? " < " : "",
                          count < most ? shown_frame(line.function).text : "...");
        count++;
    }
    return count ? text : string_format("(no frame outside the kernel; see -v)");
}

static const struct deadlock_event *find_holder(const struct deadlocks *deadlocks,
                                                const struct deadlock_event *waiter)
{
    for (size_t i = 0; i < deadlocks->count; i++) {
        if (deadlocks->threads[i].last.tid == waiter->holder_tid)
            return &deadlocks->threads[i].last;
    }
    return NULL;
}

static void describe_deadlocked(const struct deadlocks *deadlocks,
                                const struct deadlock_event *thread, bool has_whole_stacks,
                                struct line_visitor visitor)
{
    const struct deadlock_event *holder = find_holder(deadlocks, thread);
    struct string line = string_format(
        "  %.1500s waits for %.1100s, held by ",
        describe_other(&(struct other_thread){thread->name, .pid = thread->pid, .tid = thread->tid})
            .text,
        printable(thread->lock).text);
    struct text frames = thread->frames;

    if (holder == thread)
        string_append(line.text, "itself");
    else
        string_append(line.text, "%s%stid %" PRIu32, holder ? printable(holder->name).text : "",
                      holder ? ", " : "", thread->holder_tid);
    visitor.visit(visitor.context, line.text);
    if (!has_whole_stacks)
        visitor.visit(visitor.context,
                      string_format("    %.4500s", describe_frames(frames).text).text);
    for (struct stack_line frame; has_whole_stacks && call_stack_next(&frames, &frame);)
        visitor.visit(visitor.context,
                      string_format("    %.4500s", shown_frame(frame.whole).text).text);
}

static bool starts_cycle(const struct deadlocks *deadlocks, size_t index)
{
    return !index ||
           deadlocks->threads[index].last.first_tid != deadlocks->threads[index - 1].last.first_tid;
}

void describe_deadlocks(const struct deadlocks *deadlocks, uint64_t start, uint64_t since,
                        bool has_whole_stacks, struct line_visitor visitor)
{
    for (size_t i = 0; i < deadlocks->count; i++) {
        const struct deadlocked *thread = &deadlocks->threads[i];
        uint64_t began = thread->last.since;

        if (thread->last_seen < since)
            continue;
        for (size_t next = i + 1; next < deadlocks->count && !starts_cycle(deadlocks, next); next++)
            began = later(began, deadlocks->threads[next].last.since);
        if (starts_cycle(deadlocks, i))
            visitor.visit(
                visitor.context,
                string_format("A deadlock, from %s to at least %s:",
                              began > start ? format_time(began - start).text : "before the trace",
                              format_time(later(thread->last_seen, start) - start).text)
                    .text);
        describe_deadlocked(deadlocks, &thread->last, has_whole_stacks, visitor);
    }
}

void json_stalls(struct output *output, const char *prefix, const struct stall_sites *stalls)
{
    output_printf(output, "%s\"stalls\": [", prefix);
    for (size_t i = 0; i < stalls->count; i++) {
        const struct stall_site *site = &stalls->list[i];

        output_printf(output, "%s{\"ns\": %" PRIu64 ", \"state\": \"%s\"", i ? ", " : "",
                      site->total, site->kind == STALL_THROTTLED ? "throttled" : "runnable");
        json_string(output, site->kind == STALL_RIVAL ? ", \"by\": " : ", \"on\": ",
                    stall_title(site->kind, text_of(site->name)));
        if (site->pid)
            output_printf(output, ", \"by_pid\": %" PRIu32 ", \"by_tid\": %" PRIu32, site->pid,
                          site->tid);
        output_printf(output,
                      ", \"count\": %" PRIu64 ", \"max_ns\": %" PRIu64 ", \"in_spans_ns\": %" PRIu64
                      ", \"in_idle_spans_ns\": %" PRIu64 ", \"between_spans_ns\": %" PRIu64 "}",
                      site->count, site->max, site->by_place[STALLED_IN_SPAN],
                      site->by_place[STALLED_IN_IDLE_SPAN], site->by_place[STALLED_BETWEEN_SPANS]);
    }
    output_string(output, "]");
}

void json_deadlocks(struct output *output, const char *prefix, const struct deadlocks *deadlocks,
                    uint64_t start)
{
    output_printf(output, "%s\"deadlocks\": [", prefix);
    for (size_t i = 0; i < deadlocks->count; i++) {
        const struct deadlocked *seen = &deadlocks->threads[i];
        const struct deadlock_event *thread = &seen->last;

        output_string(output, !i ? "[" : starts_cycle(deadlocks, i) ? "], [" : ", ");
        json_string(output, "{\"thread\": ", thread->name);
        output_printf(output, ", \"pid\": %" PRIu32 ", \"tid\": %" PRIu32, thread->pid,
                      thread->tid);
        json_string(output, ", \"on\": ", thread->lock);
        output_field(output, ", \"by_tid\": ", thread->holder_tid);
        output_field(output, ", \"seen_ns\": ", later(seen->first_seen, start) - start);
        json_string(output, ", \"stack\": ", thread->frames);
        output_string(output, "}");
    }
    output_string(output, deadlocks->count ? "]]" : "]");
}
