/* Runs the stages of import.h, and says what was left out. */

#include "lib/formats/chrome/import.h"

#include <errno.h>

static void warn_of_oddities(const struct import *import)
{
    static const char *const wording[ODD_COUNT][2] = {
        [ODD_PHASE] = {"skipped", "whose \"ph\" is missing or has no counterpart here"},
        [ODD_TIME] = {"skipped", "whose \"ts\" or \"dur\" is missing, or no time in microseconds"},
        [ODD_VALUE] = {"skipped", "with no counter value or flow id"},
        [ODD_THREADS] = {"skipped", "beyond the first 65,536 threads or processes"},
        [ODD_DEPTH] = {"skipped", "because too many spans were open at once"},
        [ODD_OVERLAP] = {"made async spans of", "that overlap others on a thread without nesting"},
    };

    for (int kind = 0; kind < ODD_COUNT; kind++) {
        uint64_t count = import->oddities[kind];
        const char *phases = kind == ODD_PHASE ? import->skipped_phases : "";

        if (count)
            observer_warn(import->file->observer, "%s %s event%s %s%s%s", wording[kind][0],
                          format_count(count).text, plural(count), wording[kind][1],
                          *phases ? ": " : "", phases);
    }
    if (import->samples)
        observer_warn(
            import->file->observer,
            "ignored the %s stack sample%s in its \"samples\", since only spans are read; "
            "chrome://tracing shows them",
            format_count(import->samples).text, plural(import->samples));
}

static void warn_of_own(const struct import *import)
{
    const struct own_metadata *own = &import->own;

    if (own->started && !own->completed)
        observer_warn(
            import->file->observer,
            "it has no completion record: the tracer is still running, was killed, or the "
            "file was cut, so spans and losses may be missing");
    if (own->capped)
        observer_warn(
            import->file->observer,
            "limits kept %s event%s out of it, in whole or part; a .tbpf capture holds all",
            format_count(own->capped).text, plural(own->capped));
    if (own->filtered)
        observer_warn(
            import->file->observer,
            "filters or a pause left %s event%s out of it, so its statistics cover only the "
            "rest; a .tbpf capture is not filtered",
            format_count(own->filtered).text, plural(own->filtered));
}

/* Settles the trace's bounds and the offset of its times. */
static void place_in_time(struct import *import)
{
    const struct own_metadata *own = &import->own;

    if (import->first > import->last)
        import->first = import->last = 0;
    if (own->started && import->first >= 0) {
        import->offset = own->origin;
        import->first = LEAD_IN;
        if (import->last < (int64_t)(LEAD_IN + own->duration))
            import->last = (int64_t)(LEAD_IN + own->duration);
    } else if (import->first < (int64_t)MICROSECOND) {
        import->offset = MICROSECOND - (uint64_t)import->first;
    }
}

static const char *stop_reason(const struct import *import)
{
    const struct own_metadata *own = &import->own;

    if (*own->stop_reason)
        return own->stop_reason;
    return import->is_cut || (own->started && !own->completed) ? STOP_INCOMPLETE : "end of file";
}

static void finish(struct import *import)
{
    const struct own_metadata *own = &import->own;
    struct skipped_event skipped = {own->capped, import->dropped_arguments};

    for (int kind = 0; kind < ODD_COUNT; kind++)
        skipped.events += kind == ODD_OVERLAP ? 0 : import->oddities[kind];
    if (own->lost > import->placed_losses)
        batch_add(import->batch, &(struct event){.kind = EVENT_GAP,
                                                 .gap.lost = own->lost - import->placed_losses});
    if (skipped.events || skipped.arguments)
        batch_add(import->batch, &(struct event){.kind = EVENT_SKIPPED, .skipped = skipped});
    if (own->has_options)
        batch_add(import->batch,
                  &(struct event){.kind = EVENT_OPTIONS, .options = text_of(own->options)});
    warn_of_oddities(import);
    warn_of_own(import);
    import->source.end = (uint64_t)import->last + import->offset;
    import->source.stop_reason = stop_reason(import);
}

static int next_batch(struct source *source, struct batch *batch)
{
    struct import *import = (struct import *)source;

    import->batch = batch;

    bool is_done = replay_some(import);
    if (import->error || !is_done)
        return import->error ? import->error : 1;
    finish(import);
    return 0;
}

static void close_import(struct source *source)
{
    struct import *import = (struct import *)source;

    sorter_free(import->unpaired);
    sorter_free(import->ordered.sorter);
    sorter_free(import->measured.sorter);
    heap_free(&import->thread_ends.heap);
    import_free_tasks(import);
    free(import->scratch);
}

int chrome_open(struct trace_file *file, struct source **source)
{
    struct import *import = calloc(1, sizeof *import);

    if (!import)
        return observer_out_of_memory(file->observer);
    import->file = file;
    import->first = INT64_MAX;
    import->last = INT64_MIN;
    import->unpaired = sorter_new();
    import->ordered.sorter = sorter_new();
    import->measured.sorter = sorter_new();
    import->scratch = calloc(1, RECORD_MAX);
    if (import->unpaired && import->ordered.sorter && import->measured.sorter && import->scratch) {
        input_parse(import);
        place_in_time(import);
        pairs_match(import);
    } else {
        import_fail(import, -ENOMEM);
    }
    sorter_free(import->unpaired);
    import->unpaired = NULL;
    import->source = (struct source){.next = next_batch,
                                     .close = close_import,
                                     .start = (uint64_t)import->first + import->offset};

    int error = import->error;
    if (error)
        source_free(&import->source);
    else
        *source = &import->source;
    return error;
}
