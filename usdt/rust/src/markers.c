/* SPDX-License-Identifier: MIT */
/*
 * What the crate calls while a tracer is attached; sys.rs declares it.
 *
 * Unlike a scope in C, a guard can be moved, and dropped in any order. So each thread lists its
 * open guards. When one is dropped from under others, those go on as async spans with their true
 * begins.
 */
#include <tracebpf/package.h>

/* Past this many, the spans of a recursion nest unchecked, and others are async from the start. */
#define MAX_LISTED 128
#define UNLISTED UINT64_MAX
#define BATCH 1024

#define BEGIN_SCOPE (TRACEBPF_BEGIN_ | TRACEBPF_SCOPED_)
#define END_SCOPE (TRACEBPF_END_ | TRACEBPF_SCOPED_)

struct begun {
    uint64_t serial; /* never 0 */
    const void *frame;
};

static _Thread_local struct guards {
    uint64_t depth, last_serial;
    uint64_t unlisted;
    const void *last_listed_frame;    /* while the list is full */
    uint64_t serials[1 + MAX_LISTED]; /* by depth; the first stays 0 */
} own;

/* Threads take serial numbers in batches, so that they do not fight over a cache line. */
TRACEBPF_HOT_ uint64_t next_serial(struct guards *guards)
{
    static uint64_t taken;

    if (TRACEBPF_RARELY_(guards->last_serial % BATCH == 0))
        guards->last_serial = __atomic_fetch_add(&taken, BATCH, __ATOMIC_RELAXED);
    return ++guards->last_serial;
}

uint64_t tracebpf_rust_new_id(void)
{
    return tracebpf_automatic_id_(next_serial(&own));
}

void tracebpf_rust_fire(unsigned kind, const char *name, const char *group, const char *text,
                        uint64_t value)
{
    tracebpf_fire_trusted_(kind, name, group, text, value);
}

/* With no name, the span has that of its site. */
__attribute__((noinline)) static struct begun begin(const char *site, const char *name,
                                                    const char *group, const void *frame)
{
    const unsigned safe = TRACEBPF_SAFE_NAME_ | TRACEBPF_SAFE_GROUP_;
    struct begun begun = {next_serial(&own), frame};

    if (own.depth < MAX_LISTED) {
        own.serials[++own.depth] = begun.serial;
        own.last_listed_frame = frame;
    } else if (frame < own.last_listed_frame) {
        own.unlisted++;
        begun.serial = UNLISTED;
    } else {
        tracebpf_record_(TRACEBPF_ASYNC_BEGIN_ | safe, site, frame, 0, name, group, 0,
                         tracebpf_automatic_id_(begun.serial));
        return begun;
    }
    tracebpf_record_(BEGIN_SCOPE | safe, site, frame, 0, name, group, 0, 0);
    return begun;
}

struct begun tracebpf_rust_begin_named(const char *site, const char *name, const char *group)
{
    return begin(site, name, group, TRACEBPF_FRAME_());
}

struct begun tracebpf_rust_begin(const char *site)
{
    struct guards *guards = &own;
    const void *frame = TRACEBPF_FRAME_();

    if (TRACEBPF_RARELY_(guards->depth >= MAX_LISTED - 1))
        return begin(site, 0, 0, frame);

    const struct begun begun = {next_serial(guards), frame};
    guards->serials[++guards->depth] = begun.serial;
    tracebpf_bare_(BEGIN_SCOPE, site, frame, 0, 0);
    return begun;
}

static void make_async(uint64_t serial)
{
    tracebpf_fire_trusted_(TRACEBPF_MAKE_ASYNC_, 0, 0, 0, tracebpf_automatic_id_(serial));
}

__attribute__((cold, noinline)) static uint64_t end_below_top(const char *site, uint64_t serial,
                                                              const void *frame)
{
    uint64_t depth = own.depth;

    while (depth && own.serials[depth] != serial)
        depth--;
    if (depth) {
        for (; own.unlisted; own.unlisted--)
            make_async(next_serial(&own));
        for (; own.depth > depth; own.depth--)
            make_async(own.serials[own.depth]);
        own.depth--;
    } else if (serial != UNLISTED) {
        return tracebpf_automatic_id_(serial);
    } else if (own.unlisted) {
        own.unlisted--;
    } else {
        return 0;
    }
    tracebpf_bare_(END_SCOPE, site, frame, 0, 0);
    return 0;
}

/* Returns the id of the async span that the caller has to end instead, or 0. */
uint64_t tracebpf_rust_end(const char *site, uint64_t serial, const void *frame)
{
    struct guards *guards = &own;

    if (TRACEBPF_RARELY_((guards->serials[guards->depth] ^ serial) | guards->unlisted))
        return end_below_top(site, serial, frame);
    guards->depth--;
    tracebpf_bare_(END_SCOPE, site, frame, 0, 0);
    return 0;
}

/* For a span that began untraced. Under others of ours, its end would flag or close those. */
void tracebpf_rust_end_unseen(const char *site)
{
    if (!own.depth)
        tracebpf_bare_(END_SCOPE, site, TRACEBPF_FRAME_(), 0, 0);
}
