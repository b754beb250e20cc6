/* Reads Chrome JSON, ours or anyone's: runs the stages of chrome.h, and says what was left out. */
#include "lib/formats/chrome/import.h"

#include <errno.h>

#define RECORDS_PER_PROGRESS 16384

void import_fail(struct import *import, int error)
{
    if (import->error)
        return;
    import->error = error;
    if (error == -ENOMEM)
        source_say(import->source, MESSAGE_ERROR, "out of memory");
    else
        source_say(import->source, MESSAGE_ERROR,
                   "cannot sort its events in a temporary file: %s; set TMPDIR to a folder with "
                   "room for twice the uncompressed trace",
                   strerror(-error));
}

void import_progress(struct import *import, double share)
{
    if (!import->error && !source_progress(import->source, share))
        import->error = -ECANCELED;
}

void import_store(struct import *import, struct sorter *sorter, struct sort_key key,
                  const struct record *record)
{
    int error = sorter_add(sorter, key, record, record_size(record));

    if (error)
        import_fail(import, error);
}

const struct record *import_next(struct import *import, struct sorter *sorter, struct sort_key *key)
{
    const void *data = NULL;
    size_t size;
    int result = import->error ? 0 : sorter_next(sorter, key, &data, &size);

    if (result < 0)
        import_fail(import, result);
    if (result <= 0)
        return NULL;
    /* Parsing was the first half. Pairing may make a few more records than were expected. */
    if (++import->handled % RECORDS_PER_PROGRESS == 0 && import->handled <= import->stored)
        import_progress(import, 0.5 + 0.5 * (double)import->handled / (double)import->stored);
    return data;
}

static void warn_of_oddities(const struct import *import)
{
    static const char *const wording[ODD_COUNT][2] = {
        [ODD_PHASE] = {"skipped", "whose \"ph\" is missing or has no counterpart here"},
        [ODD_TIME] = {"skipped", "whose \"ts\" or \"dur\" is missing, or no time in microseconds"},
        [ODD_VALUE] = {"skipped", "with no counter value or flow id"},
        [ODD_LANES] = {"skipped", "beyond the first 65,536 threads or processes"},
        [ODD_DEPTH] = {"skipped", "because too many spans were open at once"},
        [ODD_OVERLAP] = {"made async spans of", "that overlap others on a thread without nesting"},
    };

    for (int kind = 0; kind < ODD_COUNT; kind++) {
        uint64_t count = import->oddities[kind];
        const char *phases = kind == ODD_PHASE ? import->skipped_phases : "";

        if (count)
            source_say(import->source, MESSAGE_WARNING, "%s %s event%s %s%s%s", wording[kind][0],
                       format_count(count).text, plural(count), wording[kind][1],
                       *phases ? ": " : "", phases);
    }
    if (import->samples)
        source_say(import->source, MESSAGE_WARNING,
                   "ignored the %s stack sample%s in its \"samples\", since only spans are read; "
                   "chrome://tracing shows them",
                   format_count(import->samples).text, plural(import->samples));
}

static void warn_of_own(const struct import *import)
{
    const struct own *own = &import->own;

    if (own->started && !own->completed)
        source_say(import->source, MESSAGE_WARNING,
                   "it has no completion record: the tracer is still running, was killed, or the "
                   "file was cut, so spans and losses may be missing");
    if (own->capped)
        source_say(import->source, MESSAGE_WARNING,
                   "limits kept %s event%s out of it, in whole or part; a .tbpf capture holds all",
                   format_count(own->capped).text, plural(own->capped));
    if (own->filtered)
        source_say(import->source, MESSAGE_WARNING,
                   "filters or a pause left %s event%s out of it, so its statistics cover only the "
                   "rest; a .tbpf capture is not filtered",
                   format_count(own->filtered).text, plural(own->filtered));
}

/* Settles the trace's bounds and the offset of its times. */
static void place_in_time(struct import *import)
{
    const struct own *own = &import->own;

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

static void add_skipped(struct import *import)
{
    uint64_t skipped = import->own.capped;

    for (int kind = 0; kind < ODD_COUNT; kind++)
        skipped += kind == ODD_OVERLAP ? 0 : import->oddities[kind];
    if (skipped)
        builder_add(import->builder, &(struct event){.kind = EVENT_SKIPPED, .number = skipped});
    if (import->dropped_arguments)
        builder_add(import->builder, &(struct event){.kind = EVENT_SKIPPED_ARGUMENTS,
                                                     .number = import->dropped_arguments});
}

static const char *stop_reason(const struct import *import)
{
    const struct own *own = &import->own;

    if (*own->stop_reason)
        return own->stop_reason;
    return import->is_cut || (own->started && !own->completed) ? STOP_INCOMPLETE : "end of file";
}

static void finish(struct import *import)
{
    const struct own *own = &import->own;

    if (own->lost > import->placed_losses)
        builder_add(import->builder, &(struct event){.kind = EVENT_GAP,
                                                     .number = own->lost - import->placed_losses});
    add_skipped(import);
    if (own->has_options)
        builder_add(import->builder,
                    &(struct event){.kind = EVENT_OPTIONS, .text = text_of(own->options)});
    warn_of_oddities(import);
    warn_of_own(import);
    int error = builder_finish(import->builder, (uint64_t)import->last + import->offset,
                               stop_reason(import));
    if (error)
        import_fail(import, error);
}

static void run_stages(struct import *import)
{
    input_parse(import);
    place_in_time(import);
    pairs_match(import);
    sorter_free(import->unpaired);
    import->unpaired = NULL;
    if (import->error)
        return;
    import->builder = source_begin(import->source, (uint64_t)import->first + import->offset);
    if (!import->builder)
        import->error = -ECANCELED;
    else
        emit_host(import);
    replay_all(import);
    if (!import->error)
        finish(import);
}

int chrome_read(struct source *source)
{
    struct import *import = calloc(1, sizeof *import);

    if (!import) {
        source_say(source, MESSAGE_ERROR, "out of memory");
        return -ENOMEM;
    }
    import->source = source;
    import->first = INT64_MAX;
    import->last = INT64_MIN;
    import->unpaired = sorter_new();
    import->ordered = sorter_new();
    import->measured = sorter_new();
    import->scratch = calloc(1, RECORD_MAX);
    if (import->unpaired && import->ordered && import->measured && import->scratch)
        run_stages(import);
    else
        import_fail(import, -ENOMEM);

    int error = import->error;
    sorter_free(import->unpaired);
    sorter_free(import->ordered);
    sorter_free(import->measured);
    lanes_free(import);
    free(import->scratch);
    free(import);
    return error;
}
