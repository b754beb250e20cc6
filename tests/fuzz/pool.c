/* Plays a process that writes anything to its pool, and tells the kernel anything, at any time. */
#include "loader/sources/fast/pool.h"
#include "lib/formats/formats.h"
#include "lib/pipeline/pipeline.h"
#include "loader/sources/fast/block.h"
#include "tests/unit/support/checks.h"

#include <stdlib.h>
#include <sys/mman.h>

#define THREADS 3
#define BLOCKS 4
#define START 1000000

struct step {
    uint8_t action, thread, block, next, delay, flags;
    uint16_t position;
    uint64_t word;
};

struct world {
    struct pipeline *pipeline;
    struct batch batch;
    struct tracebpf_pool_ *pool;
    struct pool_merge merge;
    struct pool_blocks source;
    struct approvals approvals;
    uint64_t time;
};

/* Checks the events only now, when any that points into the cache of markers may be stale. */
static void deliver(struct world *world)
{
    for (size_t i = 0; i < world->batch.count; i++) {
        const struct event *event = &world->batch.events[i];

        for (size_t j = 0; event->kind == EVENT_RUN && j < event->run.count; j++)
            require_valid_event(event->run.repeats[j].like);
        if (event->kind != EVENT_RUN)
            require_valid_event(event);
    }
    pipeline_add_batch(world->pipeline, &world->batch);
    block_reader_use(&world->merge.reader, &world->batch);
}

static void advance(struct world *world)
{
    while (!pool_merge_advance(&world->merge, world->time))
        deliver(world);
}

/* Mostly the first few, and else any at all. */
static uint16_t block_of(uint8_t choice)
{
    return choice < 240 ? choice % BLOCKS : (uint16_t)(TRACEBPF_MAILBOX_ + choice - 243);
}

static uint16_t words_in(const uint64_t *block)
{
    return (uint16_t)block[0] / sizeof *block;
}

/* A fence or a marker at the block's end. Its head is plausible unless the flags say not. */
static void append(const struct world *world, uint64_t *block, const struct step *step)
{
    uint64_t size = step->next % 8 ? step->next % 12 : step->next;
    uint64_t at = words_in(block) ? words_in(block) : 1;
    uint64_t flags =
        (step->word & ~(0xffULL << TRACEBPF_WORDS_SHIFT_)) | size << TRACEBPF_WORDS_SHIFT_;

    for (uint64_t i = 0; i < size && at + i < TRACEBPF_BLOCK_WORDS_; i++)
        block[at + i] = i == 1 && !(step->flags & 2) ? world->time : step->word >> i % 3;
    block[at] = size == 1         ? TRACEBPF_FENCE_ | step->flags >> 4
                : step->flags & 1 ? step->word
                                  : flags << 32 | step->position;
    block[0] = (at + size) * sizeof *block;
}

static void send_record(struct world *world, const uint64_t *block, const struct step *step)
{
    struct pool_record record = {
        .head = {.thread = 1 + step->thread % THREADS, .time = world->time},
        .block = block_of(step->block),
        .used = step->flags & 1 ? step->position : words_in(block),
        .next = block_of(step->next),
        .leases = step->flags >> 4,
        .interrupted = step->flags & 2};

    advance(world);
    (step->flags & 4 ? pool_merge_position : pool_merge_lease)(&world->merge, &world->source,
                                                               &record);
}

static void take_step(struct world *world, const struct step *step)
{
    uint64_t *block =
        (uint64_t *)world->pool + (size_t)(step->block % BLOCKS) * TRACEBPF_BLOCK_WORDS_;

    world->time += step->delay < 250 ? step->delay : LEASE_NS;
    switch (step->action % 16) {
    case 0:
        block[step->position % TRACEBPF_BLOCK_WORDS_] = step->word;
        break;
    case 1:
        world->pool->block_states[step->block % BLOCKS] = step->flags % 4;
        break;
    case 2:
        pool_merge_poll(&world->merge, world->time);
        advance(world);
        break;
    case 3:
        if (step->flags & 1)
            pool_merge_survey(&world->source);
        else
            pool_merge_sweep(&world->merge, &world->source, world->time);
        break;
    case 4:
        pool_merge_end(&world->merge, &world->source, 1 + step->thread % THREADS, world->time);
        break;
    case 5:
        approve(&world->approvals, &(struct approval_record){.self = 1,
                                                             .range = step->word,
                                                             .module_id = (uint32_t)step->word,
                                                             .slot = step->position});
        break;
    case 6:
    case 7:
    case 8:
        send_record(world, block, step);
        break;
    default:
        append(world, block, step);
    }
}

static void begin(struct world *world, const struct pipeline_setup *setup)
{
    world->pipeline = pipeline_new(setup, START);
    world->pool = world->approvals.pool =
        mmap(NULL, TRACEBPF_POOL_SIZE_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    world->time = START;
    world->batch.takes_runs = true;
    block_reader_use(&world->merge.reader, &world->batch);
    world->merge.reader.until = START + 20ULL * LEASE_NS;
    world->source.owner.conversion.ns_a_tick = 1ULL << 32;
    pool_merge_adopt(&world->source, world->pool, BLOCKS);
    for (uint32_t thread = 1; thread <= THREADS; thread++)
        pipeline_add(
            world->pipeline,
            &(struct event){.kind = EVENT_THREAD, .thread = thread, .description.tid = thread});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct world *world = calloc(1, sizeof *world);
    struct captured captured;
    struct sink sinks[] = {capture_start(&captured, &chrome_format), nesting_sink()};
    const struct filter filter = {0};
    struct step step;

    begin(world, &(struct pipeline_setup){&filter, sinks, .sink_count = 2});
    for (size_t at = 0; at + sizeof step <= size; at += sizeof step)
        take_step(world, memcpy(&step, data + at, sizeof step));
    pool_merge_end(&world->merge, &world->source, 0, MERGE_NOTHING);
    deliver(world);
    REQUIRE(!world->merge.leased && !heap_first(&world->merge.queue.heap));
    REQUIRE(pipeline_finish(world->pipeline, world->time, "fuzz") == 0);

    const struct totals *totals = pipeline_totals(world->pipeline);
    REQUIRE(totals->events == world->merge.reader.markers);
    REQUIRE(totals->lost == world->merge.reader.lost);
    REQUIRE(totals->capped_by[CAP_THREADS] == 0);
    REQUIRE(totals->end <= world->time + 2ULL * LEASE_NS);
    pipeline_free(world->pipeline);
    batch_free(&world->batch);

    char *file = capture_finish(&captured);
    REQUIRE(is_json(file) && is_safe_text(file));
    free(file);
    heap_free(&world->merge.queue.heap);
    munmap(world->pool, TRACEBPF_POOL_SIZE_);
    free(world);
    return 0;
}
