#include "loader/sources/stacks/resolver.h"

#include "lib/base/units.h"
#include "loader/bpf/ring.h"
#include "loader/os/system.h"
#include "loader/os/watch.h"
#include "loader/sources/stacks/parts.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#define POLL_MILLISECONDS 20
#define IDLE_POLL_MILLISECONDS 4000
#define SWEEP_EVERY (2 * SECOND)
#define READ_MAPPINGS_EVERY (100 * MILLISECOND)
#define SCAN_EVERY (500 * MILLISECOND)
#define RESCAN_AFTER (100 * MILLISECOND)
#define SCAN_SHARE 100 /* scans take at most one part in so many of the time */
#define IDLE_SCAN_SHARE 10000
#define MAX_IDLE_SCAN_DELAY (10 * SECOND)
#define FINISH_TIMEOUT (30 * SECOND)
#define MAX_QUEUED (32 * MIB)

struct blocked_stack {
    struct table_node node;
    struct stack_record stack; /* cut after BLOCK_COPY_SIZE */
};

struct resolver {
    pthread_t thread;
    pthread_mutex_t lock; /* for the next four */
    struct table added;   /* of blocked_stacks, by thread */
    uint64_t added_until; /* or 0 while more are being added */
    struct batch ready;
    size_t ready_bytes;
    _Atomic uint64_t caught_up_at, cpu_changes;
    atomic_bool is_ready, is_idle, finishing, done;
    int wake;             /* an eventfd */
    atomic_bool released; /* by the first of the two threads to be through with it */
    /* The rest is the thread's own. */
    int targets;
    bool has_waits;
    struct ring ring;
    struct watch watch;
    struct describer describer;
    struct releases releases;
    struct thread_scan scan;
    uint64_t scanned_at, scan_cost; /* of the last look for deadlocks */
    struct known_deadlocks deadlocks;
    struct table blocked; /* as `added`, and being resolved */
    struct batch resolved;
};

/* What does not fit is dropped, and the builder counts it as lost. */
static void publish(struct resolver *resolver)
{
    struct batch *resolved = &resolver->resolved;

    pthread_mutex_lock(&resolver->lock);
    for (size_t i = 0; i < resolved->count && resolver->ready_bytes < MAX_QUEUED; i++) {
        batch_add_copy(&resolver->ready, &resolved->events[i]);
        resolver->ready_bytes += sizeof(struct event) + event_stack_size(&resolved->events[i]);
    }
    pthread_mutex_unlock(&resolver->lock);
    batch_clear(resolved);
}

static void scan_threads(struct resolver *resolver, uint64_t now)
{
    struct thread_scan *scan = &resolver->scan;

    scan_refresh(scan);
    resolver->scan_cost = clock_now() - scan->taken_at;
    resolver->scanned_at = scan->taken_at;
    deadlocks_find(&resolver->deadlocks, scan, &resolver->describer, now, &resolver->resolved);
    publish(resolver);
}

/* For a wait that no release has ended. */
static const struct task_identity *find_owner(struct resolver *resolver,
                                              const struct stack_record *wait, uint32_t own_tid)
{
    struct thread_scan *scan = &resolver->scan;
    const struct scanned_thread *owner = NULL;
    bool is_shared = !(wait->call.arguments[1] & FUTEX_PRIVATE_FLAG);

    if (wait->kind == STACK_OF_SCAN) {
        const struct scanned_thread *waiter = scan_find(scan, wait->task.tid);

        owner = waiter ? scan_find_holder(scan, waiter) : NULL;
    } else if (own_tid) {
        owner = scan_find_owner(scan, wait->task.pid, own_tid, is_shared);
        if (!owner && !wait->has_waker && clock_now() > scan->taken_at + RESCAN_AFTER) {
            scan_refresh(scan);
            owner = scan_find_owner(scan, wait->task.pid, own_tid, is_shared);
        }
    }
    return owner ? &owner->task : NULL;
}

static struct text name_or_none(const struct string *name, char buffer[NAME_MAX_BYTES])
{
    return *name->text ? text_shorten(text_of(name->text), buffer) : text_of(NULL);
}

static void resolve(struct resolver *resolver, const struct stack_record *stack)
{
    struct text frames = describe_stack(&resolver->describer, stack);
    struct event event =
        EVENT(EVENT_STACK, stack->thread, stack->time, .stack = {frames, .pid = stack->task.pid});
    struct blocker blocker;
    char on[NAME_MAX_BYTES], call[NAME_MAX_BYTES];

    if (stack->kind == STACK_OF_RELEASE) {
        releases_add(&resolver->releases, stack, frames);
        return;
    }
    if (stack->kind != STACK_OF_SAMPLE) {
        blocker_describe(&blocker, &resolver->describer, stack, frames);
        holders_add(&resolver->resolved, &resolver->releases, stack, &blocker,
                    find_owner(resolver, stack, blocker.owner));
        event.stack.on = name_or_none(&blocker.on, on);
        event.stack.call = name_or_none(&blocker.call, call);
    }
    if (frames.size)
        batch_add_copy(&resolver->resolved, &event);
    publish(resolver);
}

/* Kernel frames and files are read only as a thread is woken, or by a scan. */
static void resolve_scanned(void *context, struct stack_record *scanned)
{
    struct resolver *resolver = context;
    struct blocked_stack *blocked =
        table_find(&resolver->blocked, &scanned->thread, sizeof scanned->thread);
    struct stack_record *stack = blocked ? &blocked->stack : NULL;

    if (!stack || stack->time != scanned->time)
        return;
    stack->kind = STACK_OF_SCAN;
    stack->file = scanned->file;
    stack->kernel_bytes = scanned->kernel_bytes;
    memcpy(stack->kernel, scanned->kernel, sizeof stack->kernel);
}

static void resolve_blocked(struct resolver *resolver, uint64_t until)
{
    scan_threads(resolver, until);
    TABLE_EACH (&resolver->blocked, struct blocked_stack, blocked) {
        blocked->stack.woken = until;
        blocked->stack.has_waker = false;
        blocked->stack.file.kind = FILE_UNKNOWN;
    }
    if (table_count(&resolver->blocked))
        scan_stacks(&resolver->scan, resolve_scanned, resolver);
    TABLE_EACH (&resolver->blocked, struct blocked_stack, blocked) {
        if (!resolver->released)
            resolve(resolver, &blocked->stack);
    }
    table_free(&resolver->blocked);
}

/* Returns their `until`, or 0 if there are none. */
static uint64_t take_added(struct resolver *resolver)
{
    pthread_mutex_lock(&resolver->lock);
    uint64_t until = resolver->added_until;
    if (until) {
        resolver->blocked = resolver->added;
        resolver->added = (struct table){0};
        resolver->added_until = 0;
    }
    pthread_mutex_unlock(&resolver->lock);
    return until;
}

/* Early, since a process may be gone by the time that its stack comes. */
static void read_mappings(struct resolver *resolver)
{
    struct traced_process state;
    uint32_t pid;

    for (void *key = NULL; bpf_map_get_next_key(resolver->targets, key, &pid) == 0; key = &pid) {
        if (bpf_map_lookup_elem(resolver->targets, &pid, &state) == 0 &&
            (state.announced || state.has_unmarked))
            spaces_scan(&resolver->describer.spaces, (pid_t)pid, state.serial);
    }
}

static void work(struct resolver *resolver)
{
    struct spaces *spaces = &resolver->describer.spaces;
    uint64_t began = clock_now();
    uint64_t blocked_until = take_added(resolver);
    /* Before the mappings, so that all which these stacks can be in are known. */
    uint64_t end = ring_end(&resolver->ring);
    size_t size;

    if (watch_read(&resolver->watch, resolver->cpu_changes,
                   &(struct watch_visitors){.mapping = spaces_add}, spaces) != WATCH_WHOLE)
        spaces_doubt(spaces);
    for (const void *stack;
         !resolver->released && (stack = ring_next(&resolver->ring, end, &size));)
        resolve(resolver, stack);
    if (blocked_until)
        resolve_blocked(resolver, blocked_until);
    resolver->caught_up_at = began;
}

static void release(struct resolver *resolver)
{
    if (!atomic_exchange(&resolver->released, true))
        return;
    table_free(&resolver->added);
    batch_free(&resolver->ready);
    batch_free(&resolver->resolved);
    deadlocks_forget(&resolver->deadlocks);
    scan_close(&resolver->scan);
    releases_free(&resolver->releases);
    describer_free(&resolver->describer);
    watch_close(&resolver->watch);
    ring_close(&resolver->ring);
    close_fd(&resolver->wake);
    free(resolver);
}

static bool is_scan_due(const struct resolver *resolver)
{
    uint64_t delay = later(SCAN_EVERY, SCAN_SHARE * resolver->scan_cost);

    if (resolver->is_idle)
        delay = later(delay, earlier(IDLE_SCAN_SHARE * resolver->scan_cost, MAX_IDLE_SCAN_DELAY));
    return resolver->has_waits && clock_now() >= resolver->scanned_at + delay;
}

static void *run(void *argument)
{
    struct resolver *resolver = argument;
    uint64_t next_reading = 0, swept_at = 0;

    /* While the probes are being attached, so that it takes no CPU from a traced span. */
    symbols_add_kernel(&resolver->describer.kernel);
    resolver->is_ready = true;
    for (bool is_last = false; !is_last && !resolver->released;) {
        ring_wait(&resolver->ring, resolver->is_idle ? IDLE_POLL_MILLISECONDS : POLL_MILLISECONDS);
        is_last = resolver->finishing;
        work(resolver);
        if (!resolver->finishing && clock_now() >= next_reading) {
            read_mappings(resolver);
            next_reading = clock_now() + READ_MAPPINGS_EVERY;
        }
        if (!resolver->finishing && is_scan_due(resolver))
            scan_threads(resolver, clock_now());
        if (!resolver->finishing && resolver->caught_up_at > swept_at + SWEEP_EVERY) {
            swept_at = resolver->caught_up_at;
            describer_sweep(&resolver->describer, swept_at - SWEEP_EVERY / 2);
        }
    }
    resolver->done = true;
    release(resolver);
    return NULL;
}

int resolver_start(struct resolver **started, const struct program *program)
{
    struct resolver *resolver = calloc(1, sizeof *resolver);

    if (!resolver)
        return -ENOMEM;
    *started = resolver;
    resolver->targets = program->processes;
    resolver->has_waits = program->settings.stacks;
    resolver->scan.threads_link = resolver->scan.stacks_link = -1;
    /* The attacher warns if there can be no watch; /proc then has to do. */
    if (watch_open(&resolver->watch))
        watch_close(&resolver->watch);
    int error = ring_open(&resolver->ring, program->stack_ring, STACK_RING_SIZE);
    resolver->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    error = error ?: ring_wake_on(&resolver->ring, resolver->wake);
    if (!error && resolver->has_waits)
        error = scan_open(&resolver->scan, program->scan_threads, program->scan_stacks);
    error = error ?: thread_start(&resolver->thread, run, resolver);
    if (error)
        resolver->released = true;
    else
        pthread_detach(resolver->thread);
    return error;
}

bool resolver_is_ready(const struct resolver *resolver)
{
    return resolver->is_ready;
}

void resolver_set_idle(struct resolver *resolver, bool is_idle)
{
    if (atomic_exchange(&resolver->is_idle, is_idle) && !is_idle)
        eventfd_write(resolver->wake, 1);
}

void resolver_add_blocked(struct resolver *resolver, const struct stack_record *stack)
{
    const size_t size = STACK_HEAD_SIZE + BLOCK_COPY_SIZE;

    pthread_mutex_lock(&resolver->lock);
    struct blocked_stack *blocked =
        table_put(&resolver->added, MAX_BLOCKED, offsetof(struct blocked_stack, stack) + size,
                  &stack->thread, sizeof stack->thread);
    if (blocked)
        memcpy(&blocked->stack, stack, size);
    resolver->added_until = 0;
    pthread_mutex_unlock(&resolver->lock);
}

void resolver_look_at_blocked(struct resolver *resolver, uint64_t until)
{
    pthread_mutex_lock(&resolver->lock);
    resolver->added_until = until;
    pthread_mutex_unlock(&resolver->lock);
}

static void take_ready(struct resolver *resolver, struct batch *batch)
{
    pthread_mutex_lock(&resolver->lock);
    for (size_t i = 0; i < resolver->ready.count; i++)
        batch_add_copy(batch, &resolver->ready.events[i]);
    batch_clear(&resolver->ready);
    resolver->ready_bytes = 0;
    pthread_mutex_unlock(&resolver->lock);
}

uint64_t resolver_deliver(struct resolver *resolver, uint64_t cpu_changes, struct batch *batch)
{
    uint64_t caught_up_at = resolver->caught_up_at;

    resolver->cpu_changes = cpu_changes;
    take_ready(resolver, batch);
    return caught_up_at;
}

void resolver_finish(struct resolver *resolver, struct batch *batch)
{
    uint64_t deadline = clock_now() + FINISH_TIMEOUT;

    resolver->finishing = true;
    resolver_set_idle(resolver, false);
    for (bool is_last = false; !is_last; poll(NULL, 0, !is_last)) {
        is_last = resolver->done || clock_now() >= deadline;
        take_ready(resolver, batch);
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
