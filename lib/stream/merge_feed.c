/*
 * Readers push events, and a merge must pull them. So each reader runs on a stack of its own, and
 * hands control back whenever it has filled a batch. With no threads, signals still interrupt a
 * read, and messages come in the same order every time.
 */
#include "lib/stream/merge_state.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

#define STACK_SIZE MIB
#define GUARD_SIZE (64 * KIB)

static void on_start(void *state, uint64_t time)
{
    ((struct feed *)state)->start = time;
}

static void on_event(void *state, const struct event *event)
{
    struct feed *feed = state;
    size_t size = event->name.size + event->group.size + event->text.size;

    if (feed->count == FEED_EVENTS || feed->strings_used + size > FEED_STRINGS)
        swapcontext(&feed->reader, &feed->caller);
    struct event *copy = &feed->events[feed->count++];
    char *cursor = feed->strings + feed->strings_used;

    *copy = *event;
    copy->memo = NULL;
    copy->name = text_copy(&cursor, event->name);
    copy->group = text_copy(&cursor, event->group);
    copy->text = text_copy(&cursor, event->text);
    feed->strings_used += size;
}

static void on_finish(void *state, const struct report *report)
{
    struct feed *feed = state;

    feed->end = report->totals->end;
    snprintf(feed->stop_reason, sizeof feed->stop_reason, "%s",
             report->stop_reason ? report->stop_reason : "");
}

static void on_message(void *context, enum message_kind kind, const char *text)
{
    const struct input *input = context;

    if (!input->merge->cancelled)
        merge_say(input->merge, input, kind, "%s", text);
}

static double mean_share(const struct merge *merge)
{
    double sum = 0;

    for (size_t i = 0; i < merge->count; i++) {
        if (merge->inputs[i].feed.share < 0)
            return -1;
        sum += merge->inputs[i].feed.share;
    }
    return sum / (double)merge->count;
}

static bool on_progress(void *context, double share)
{
    struct input *input = context;
    struct merge *merge = input->merge;
    const struct reading *reading = merge->reading;

    input->feed.share = share;
    if (!merge->cancelled && reading->progress)
        merge->cancelled = !reading->progress(reading->context, mean_share(merge));
    return !merge->cancelled;
}

/* makecontext() passes only ints. */
static void run_reader(unsigned high, unsigned low)
{
    static const struct sink_ops ops = {.start = on_start, .event = on_event, .finish = on_finish};
    struct input *input = (struct input *)(uintptr_t)((uint64_t)high << 32 | low);
    struct feed *feed = &input->feed;
    const struct reading reading = {.filter = &(struct filter){.depth = 0},
                                    .sinks = &(struct sink){&ops, feed},
                                    .sink_count = 1,
                                    .context = input,
                                    .message = on_message,
                                    .progress = on_progress};

    feed->error = read_trace(input->given->fd, &reading);
    feed->share = 1;
    feed->is_running = false;
}

static void refill(struct feed *feed)
{
    feed->next = feed->count = feed->strings_used = 0;
    swapcontext(&feed->caller, &feed->reader);
}

static void prepare_reader(struct input *input)
{
    struct feed *feed = &input->feed;
    uint64_t address = (uintptr_t)input;

    getcontext(&feed->reader);
    feed->reader.uc_stack = (stack_t){.ss_sp = feed->stack + GUARD_SIZE, .ss_size = STACK_SIZE};
    feed->reader.uc_link = &feed->caller;
    makecontext(&feed->reader, (void (*)(void))run_reader, 2, (unsigned)(address >> 32),
                (unsigned)address);
}

int feed_start(struct input *input)
{
    struct feed *feed = &input->feed;
    char *stack = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

    feed->stack = stack == MAP_FAILED ? NULL : stack;
    if (!feed->stack || mprotect(stack + GUARD_SIZE, STACK_SIZE, PROT_READ | PROT_WRITE)) {
        merge_say(input->merge, input, MESSAGE_ERROR, "out of memory");
        return -ENOMEM;
    }
    prepare_reader(input);
    feed->is_running = true;
    refill(feed);
    return feed->error;
}

struct event *feed_peek(struct input *input)
{
    struct feed *feed = &input->feed;

    if (feed->next == feed->count && feed->is_running)
        refill(feed);
    return feed->next < feed->count ? &feed->events[feed->next] : NULL;
}

/* A cancelled reader must still run to its end, to free what it holds. */
void feed_close(struct input *input)
{
    struct feed *feed = &input->feed;

    while (feed->is_running)
        refill(feed);
    if (feed->stack)
        munmap(feed->stack, GUARD_SIZE + STACK_SIZE);
}
