/*
 * Records through the decoder and the pipeline to every writer. As in a real trace, the input
 * chooses kinds, flags, strings and values, while times and thread records stay plausible.
 */
#include "loader/sources/records.h"
#include "bpf/record.h"
#include "lib/base/units.h"
#include "lib/pipeline/pipeline.h"
#include "tests/unit/support/checks.h"

#define THREADS 4
#define MAX_FORMATS 16
#define KINDS 27 /* the markers, one that is unknown, and then the kernel's records */
#define FIRST_METADATA 23
#define LONG_STRINGS 240 /* a size from here up stands for a longer run of the same bytes */

/* The input is a series of these, each followed by its strings. */
struct step {
    uint8_t kind, flags, thread, delay, origin, present, unreadable;
    uint8_t value[8];
    uint8_t size;
    uint8_t site, frame, anchor, cost;
};

struct kernel {
    struct pipeline *pipeline;
    struct batch batch;
    uint64_t time, markers;
    uint32_t serial;
    struct thread_record threads[THREADS];
};

/* Of one file, at the distances from 1 on: two begins, their ends, two scopes and an argument. */
static struct source_site sites[] = {{1, 1, 4, .letter = 'B'}, {2, 2, 3, .letter = 'B'},
                                     {3, 3, 1, .letter = 'E'}, {4, 4, 1, .letter = 'E'},
                                     {5, 5, 1, .letter = 'S'}, {6, 6, 1, .letter = 'S'},
                                     {7, 7, 1, .letter = 'A'}};

static void send_record(struct kernel *kernel, const void *record, size_t size)
{
    decode_record(&kernel->batch, record, size,
                  &(struct source_sites){sites, .count = COUNT_OF(sites)});
    for (size_t i = 0; i < kernel->batch.count; i++)
        require_valid_event(&kernel->batch.events[i]);
    pipeline_add_batch(kernel->pipeline, &kernel->batch);
}

static void send_metadata(struct kernel *kernel, struct thread_record *thread, uint8_t kind)
{
    thread->kind = kind;
    thread->time = kernel->time;
    send_record(kernel, thread, sizeof *thread);
    thread->lost = thread->gap_from = 0;
    if (kind == RECORD_THREAD_EXIT)
        thread->thread = 0;
}

static struct thread_record *thread_of(struct kernel *kernel, const struct step *step)
{
    uint32_t slot = step->thread % THREADS;
    struct thread_record *thread = &kernel->threads[slot];

    if (!thread->thread) {
        uint32_t serial = ++kernel->serial;
        *thread = (struct thread_record){.thread = serial,
                                         .process = slot / 2 + 1,
                                         .pid = slot / 2 + 1,
                                         .tid = serial,
                                         .born = kernel->time};
        send_metadata(kernel, thread, RECORD_THREAD);
    }
    return thread;
}

static void take_metadata(struct kernel *kernel, const struct step *step, struct text strings)
{
    struct thread_record *thread = thread_of(kernel, step);

    memcpy(thread->name, strings.data, strings.size < COMM_SIZE ? strings.size : COMM_SIZE);
    memcpy(thread->process_name, step->value, sizeof step->value);
    thread->paused = !!(step->flags & MARKER_PAUSED);
    if (step->present & 1) {
        thread->lost = step->origin;
        thread->gap_from = kernel->time;
        thread->gap_until = kernel->time += 4U * step->delay;
    }
    send_metadata(kernel, thread, RECORD_THREAD + step->kind % KINDS - FIRST_METADATA);
}

/* In a block of its exact size, so that ASan sees any read past the end. */
static void take_marker(struct kernel *kernel, const struct step *step, struct text strings)
{
    size_t size = step->size < LONG_STRINGS || !strings.size
                      ? strings.size
                      : (step->size - LONG_STRINGS + 1) * 128U;
    struct marker_hit *record = malloc(sizeof *record + size);

    *record =
        (struct marker_hit){.head = {.kind = step->kind % KINDS,
                                     .flags = step->flags,
                                     .thread = thread_of(kernel, step)->thread,
                                     .time = kernel->time,
                                     .origin = step->origin,
                                     .present = step->present,
                                     .unreadable = step->unreadable},
                            .site = step->site % (COUNT_OF(sites) + 2),
                            .cost = step->cost,
                            .frame = UINT64_C(1024) * step->frame,
                            .anchor = step->anchor < 128 ? 0 : MIB + UINT64_C(8) * step->anchor};
    memcpy(&record->head.value, step->value, sizeof record->head.value);
    for (size_t i = 0; i < size; i++)
        ((char *)(record + 1))[i] = strings.data[i % strings.size];
    send_record(kernel, record, sizeof *record + size);
    kernel->markers++;
    free(record);
}

static void take_steps(struct kernel *kernel, struct text input)
{
    while (input.size >= sizeof(struct step)) {
        const struct step *step = (const struct step *)input.data;
        size_t size = step->size < LONG_STRINGS ? step->size : 5;
        size_t left = input.size - sizeof *step;
        struct text strings = {(const char *)(step + 1), size < left ? size : left};

        kernel->time += step->delay < 250 ? step->delay : SECOND;
        (step->kind % KINDS < FIRST_METADATA ? take_marker : take_metadata)(kernel, step, strings);
        input = (struct text){strings.data + strings.size, left - strings.size};
    }
}

static void check_file(const struct format *format, struct captured *captured)
{
    char *file = capture_finish(captured);

    if (format == &chrome_format || format == &stats_format || format == &snpe_format)
        REQUIRE(is_json(file));
    if (format == &csv_format)
        REQUIRE(is_safe_csv(file));
    if (!format->is_binary)
        REQUIRE(is_safe_text(file));
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct filter filters[] = {
        {.depth = 0}, {.exclude = {(const char *[]){"b*"}, 1}, .min_duration = 9, .depth = 3}};
    struct captured captured[MAX_FORMATS];
    struct sink sinks[MAX_FORMATS + 1];
    struct kernel kernel = {.time = SECOND};
    size_t count = 0;

    for (; formats[count]; count++)
        sinks[count] = capture_start(&captured[count], formats[count]);
    sinks[count] = nesting_sink();
    kernel.pipeline = pipeline_new(
        &(struct pipeline_setup){&filters[size % 2], sinks, .sink_count = count + 1}, kernel.time);
    take_steps(&kernel, (struct text){(const char *)data, size});
    REQUIRE(pipeline_finish(kernel.pipeline, kernel.time, "fuzz") == 0);
    REQUIRE(pipeline_totals(kernel.pipeline)->events == kernel.markers);
    REQUIRE(builder_backlog(pipeline_builder(kernel.pipeline)) == 0);
    pipeline_free(kernel.pipeline);
    batch_free(&kernel.batch);
    for (size_t i = 0; i < count; i++)
        check_file(formats[i], &captured[i]);
    return 0;
}
