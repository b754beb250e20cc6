#include "loader/symbols/resolver.h"

#include "lib/base/units.h"
#include "loader/bpf/program.h"
#include "loader/bpf/ring.h"
#include "loader/os/system.h"
#include "loader/os/watch.h"
#include "loader/symbols/describe.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>

#define POLL_MILLISECONDS 20
#define SCAN_EVERY (100 * MILLISECOND)
#define FINISH_TIMEOUT (30 * SECOND)
#define MAX_QUEUED (32 * MIB)

/* A stack_record, or its text. */
struct stack_item {
    struct stack_item *next;
    uint64_t time;
    uint32_t thread, pid;
    size_t size;
    max_align_t data[];
};

struct stack_queue {
    pthread_mutex_t lock;
    struct stack_item *first, *last;
    size_t bytes;
};

struct resolver {
    pthread_t thread;
    struct stack_queue added, ready;
    _Atomic uint64_t caught_up_at, cpu_changes;
    atomic_bool finishing, done;
    atomic_bool released; /* by the first of the two threads to be through with it */
    /* The rest is the thread's own. */
    int targets;
    struct ring ring;
    struct watch watch;
    struct describer describer;
};

/* What does not fit is dropped, and the builder counts it as lost. */
static void put(struct stack_queue *queue, const struct stack_record *stack, const void *data,
                size_t size)
{
    struct stack_item *item = malloc(sizeof *item + size);

    if (!item)
        return;
    *item = (struct stack_item){NULL, stack->time, stack->thread, stack->pid, size};
    memcpy(item->data, data, size);
    pthread_mutex_lock(&queue->lock);
    if (queue->bytes < MAX_QUEUED) {
        *(queue->first ? &queue->last->next : &queue->first) = item;
        queue->last = item;
        queue->bytes += sizeof *item + size;
        item = NULL;
    }
    pthread_mutex_unlock(&queue->lock);
    free(item);
}

/* Empties the queue. `visit` may be NULL. */
static void take_all(struct stack_queue *queue, void (*visit)(void *, const struct stack_item *),
                     void *context)
{
    pthread_mutex_lock(&queue->lock);
    struct stack_item *item = queue->first;
    queue->first = NULL;
    queue->bytes = 0;
    pthread_mutex_unlock(&queue->lock);

    for (struct stack_item *next; item; item = next) {
        next = item->next;
        if (visit)
            visit(context, item);
        free(item);
    }
}

static void resolve(struct resolver *resolver, const struct stack_record *stack)
{
    struct text text = describe_stack(&resolver->describer, stack);

    put(&resolver->ready, stack, text.data, text.size);
}

static void resolve_item(void *resolver, const struct stack_item *item)
{
    resolve(resolver, (const void *)item->data);
}

/* Early, since a process may be gone by the time that its stack comes. */
static void scan_targets(struct resolver *resolver)
{
    struct traced_process state;
    uint32_t pid;

    for (void *key = NULL; bpf_map_get_next_key(resolver->targets, key, &pid) == 0; key = &pid) {
        if (bpf_map_lookup_elem(resolver->targets, &pid, &state) == 0 && state.announced)
            spaces_scan(&resolver->describer.spaces, (pid_t)pid, state.serial);
    }
}

static void work(struct resolver *resolver)
{
    struct spaces *spaces = &resolver->describer.spaces;
    uint64_t began = clock_now();
    /* Before the mappings, so that all which these stacks can be in are known. */
    uint64_t end = ring_end(&resolver->ring);
    size_t size;

    if (watch_read(&resolver->watch, resolver->cpu_changes,
                   &(struct watch_visitors){.mapping = spaces_add}, spaces) != WATCH_WHOLE)
        spaces_doubt(spaces);
    for (const void *stack;
         !resolver->released && (stack = ring_next(&resolver->ring, end, &size));)
        resolve(resolver, stack);
    take_all(&resolver->added, resolver->released ? NULL : resolve_item, resolver);
    resolver->caught_up_at = began;
}

static void release(struct resolver *resolver)
{
    if (!atomic_exchange(&resolver->released, true))
        return;
    take_all(&resolver->added, NULL, NULL);
    take_all(&resolver->ready, NULL, NULL);
    describer_free(&resolver->describer);
    watch_close(&resolver->watch);
    ring_close(&resolver->ring);
    free(resolver);
}

static void *run(void *argument)
{
    struct resolver *resolver = argument;
    uint64_t next_scan = 0;

    for (bool is_last = false; !is_last && !resolver->released;) {
        ring_wait(&resolver->ring, POLL_MILLISECONDS);
        is_last = resolver->finishing;
        work(resolver);
        if (!resolver->finishing && clock_now() >= next_scan) {
            scan_targets(resolver);
            next_scan = clock_now() + SCAN_EVERY;
        }
    }
    resolver->done = true;
    release(resolver);
    return NULL;
}

int resolver_start(struct resolver **started, int ring, int targets)
{
    struct resolver *resolver = calloc(1, sizeof *resolver);

    if (!resolver)
        return -ENOMEM;
    *started = resolver;
    resolver->targets = targets;
    /* The attacher warns if there can be no watch; /proc then has to do. */
    if (watch_open(&resolver->watch))
        watch_close(&resolver->watch);
    int error = ring_open(&resolver->ring, ring, STACK_RING_SIZE);
    error = error ?: thread_start(&resolver->thread, run, resolver);
    if (error)
        resolver->released = true;
    else
        pthread_detach(resolver->thread);
    return error;
}

void resolver_add(struct resolver *resolver, const struct stack_record *stack)
{
    put(&resolver->added, stack, stack, sizeof *stack);
}

static void deliver_item(void *batch, const struct stack_item *item)
{
    if (item->size)
        batch_add_copy(batch, &EVENT(EVENT_STACK, item->thread, item->time,
                                     .stack = {{(const char *)item->data, item->size}, item->pid}));
}

uint64_t resolver_deliver(struct resolver *resolver, uint64_t cpu_changes, struct batch *batch)
{
    uint64_t caught_up_at = resolver->caught_up_at;

    resolver->cpu_changes = cpu_changes;
    take_all(&resolver->ready, deliver_item, batch);
    return caught_up_at;
}

void resolver_finish(struct resolver *resolver, struct batch *batch)
{
    uint64_t deadline = clock_now() + FINISH_TIMEOUT;

    resolver->finishing = true;
    for (bool is_last = false; !is_last; poll(NULL, 0, !is_last)) {
        is_last = resolver->done || clock_now() >= deadline;
        take_all(&resolver->ready, deliver_item, batch);
    }
}

/* The thread may be stuck in a file, so it is never waited for. */
void resolver_close(struct resolver *resolver)
{
    if (!resolver)
        return;
    resolver->finishing = true;
    release(resolver);
}
