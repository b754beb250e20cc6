/* The functions of <tracebpf/trace.h>. */
#include "lib/include/tracebpf/trace.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/version.h"
#include "lib/formats/formats.h"
#include "lib/model/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* The sizes in the first release. They stay as they are when the structs grow. */
#define END_OF(type, member) (offsetof(type, member) + sizeof(((type *)0)->member))
#define FIRST_SINK_SIZE END_OF(struct tracebpf_sink, log_mask)
#define FIRST_TOTALS_SIZE END_OF(struct tracebpf_totals, whole)

/* Memory that is reused from span to span. Zero it first, and free `data` at the end. */
struct export_buffer {
    void *data;
    size_t capacity;
};

/* The buffer holds the span, then its arguments, then all their strings. */
struct cursor {
    struct tracebpf_argument *argument;
    char *string;
};

static const char *export_text(struct cursor *cursor, struct text text)
{
    const char *copy = cursor->string;

    text_copy(&cursor->string, text);
    *cursor->string++ = 0;
    return copy;
}

static struct tracebpf_argument *export_argument(struct cursor *cursor,
                                                 const struct argument *argument)
{
    static const enum tracebpf_value_type types[] = {[VALUE_INT] = TRACEBPF_VALUE_INT,
                                                     [VALUE_DOUBLE] = TRACEBPF_VALUE_DOUBLE,
                                                     [VALUE_STRING] = TRACEBPF_VALUE_STRING};
    struct tracebpf_argument *copy = cursor->argument++;

    *copy = (struct tracebpf_argument){.size = sizeof *copy, .type = types[argument->value.type]};
    copy->key = export_text(cursor, argument->key);
    copy->string = export_text(cursor, argument->value.string);
    if (argument->value.type == VALUE_INT)
        copy->integer = argument->value.integer;
    else if (argument->value.type == VALUE_DOUBLE)
        copy->real = argument->value.real;
    return copy;
}

static size_t strings_size(const struct argument *argument)
{
    return argument->key.size + argument->value.string.size + 2;
}

static bool reserve(struct export_buffer *buffer, const struct span *span, struct cursor *cursor)
{
    size_t count = span->key != NULL;
    size_t size = span->name.size + span->group.size + span->text.size + span->location.size + 4 +
                  (span->key ? strings_size(span->key) : 0);

    for (const struct argument *argument = span->arguments; argument; argument = argument->next) {
        count++;
        size += strings_size(argument);
    }
    size += sizeof(struct tracebpf_span) + count * sizeof(struct tracebpf_argument);
    if (size > buffer->capacity) {
        free(buffer->data);
        buffer->data = malloc(2 * size);
        buffer->capacity = buffer->data ? 2 * size : 0;
    }
    if (!buffer->data)
        return false;
    cursor->argument = (void *)((char *)buffer->data + sizeof(struct tracebpf_span));
    cursor->string = (char *)(cursor->argument + count);
    return true;
}

/* The copy lasts until the next call. Returns NULL for lack of memory. */
static const struct tracebpf_span *export_span(struct export_buffer *buffer,
                                               const struct span *span)
{
    static const enum tracebpf_incomplete flags[] = {[COMPLETE] = TRACEBPF_COMPLETE,
                                                     [NO_BEGIN] = TRACEBPF_NO_BEGIN,
                                                     [NO_END] = TRACEBPF_NO_END,
                                                     [ACROSS_GAP] = TRACEBPF_GAP};
    struct cursor cursor;

    if (!reserve(buffer, span, &cursor))
        return NULL;
    struct tracebpf_span *copy = buffer->data;
    *copy = (struct tracebpf_span){.size = sizeof *copy,
                                   .begin_ns = span->begin,
                                   .end_ns = span->end,
                                   .duration_ns = span->duration,
                                   .self_ns = span->self,
                                   .overhead_ns = span->overhead,
                                   .pid = span->pid,
                                   .tid = span->tid,
                                   .depth = span->depth,
                                   .incomplete = flags[span->incomplete]};
    copy->name = export_text(&cursor, span->name);
    copy->group = export_text(&cursor, span->group);
    copy->text = export_text(&cursor, span->text);
    copy->location = export_text(&cursor, span->location);
    if (span->key)
        copy->async_key = export_argument(&cursor, span->key);

    const struct tracebpf_argument **link = &copy->arguments;
    for (const struct argument *argument = span->arguments; argument; argument = argument->next) {
        struct tracebpf_argument *exported = export_argument(&cursor, argument);
        *link = exported;
        link = &exported->next;
    }
    return copy;
}

static void send_message(const struct tracebpf_sink *sink, enum tracebpf_message_kind kind,
                         struct string line)
{
    if (sink->log && sink->log_mask & kind)
        sink->log(sink->context, kind, printable(text_of(line.text)).text);
}

/* Sets the sink's mask to the kinds that are to be logged. */
static void settle_mask(struct tracebpf_sink *sink)
{
    const char *wanted = secure_getenv(LOG_LEVEL_VARIABLE);
    enum log_level level;

    if (!sink->log_mask)
        sink->log_mask = TRACEBPF_MESSAGE_ERROR | TRACEBPF_MESSAGE_WARNING;
    if (!wanted || !*wanted)
        return;
    if (log_level_parse(wanted, &level))
        sink->log_mask = (UINT64_C(2) << level) - 1;
    else
        send_message(sink, TRACEBPF_MESSAGE_WARNING, string_format(LOG_LEVEL_UNKNOWN, wanted));
}

struct call {
    struct tracebpf_sink sink;
    struct tracebpf_totals totals;
    struct export_buffer buffer;
    int stop; /* a negative errno, once no more spans are to be passed on */
};

/* Taken before the timeline's depth limit, so that the caller gets what the statistics count. */
static void on_span(void *state, const struct span *span, bool counts)
{
    struct call *call = state;

    if (!counts || call->stop || !call->sink.span)
        return;
    const struct tracebpf_span *copy = export_span(&call->buffer, span);
    if (!copy) {
        send_message(&call->sink, TRACEBPF_MESSAGE_ERROR, string_format("out of memory"));
        call->stop = -ENOMEM;
    } else if (call->sink.span(call->sink.context, copy)) {
        call->stop = -ECANCELED;
    }
}

static void on_finish(void *state, const struct report *report)
{
    struct call *call = state;
    const struct totals *totals = report->totals;

    call->totals = (struct tracebpf_totals){.begin_ns = totals->start,
                                            .end_ns = totals->end,
                                            .events = totals->events,
                                            .spans = totals->spans,
                                            .incomplete = totals->incomplete,
                                            .lost = totals->lost,
                                            .capped = totals->capped,
                                            .blind_intervals = totals->blind_count,
                                            .whole = report->is_whole};
}

static void on_message(void *context, enum message_kind kind, const char *text)
{
    struct call *call = context;
    bool is_error = kind == MESSAGE_ERROR;

    if (!call->stop)
        send_message(&call->sink, is_error ? TRACEBPF_MESSAGE_ERROR : TRACEBPF_MESSAGE_WARNING,
                     string_format("%s", text));
}

static bool on_progress(void *context, double share)
{
    struct call *call = context;

    if (!call->stop && share >= 0)
        send_message(&call->sink, TRACEBPF_MESSAGE_DEBUG,
                     string_format("%.0f%% read", 100 * share));
    return !call->stop;
}

/* Checks the caller's structs, which may be from an older or a newer header. */
static int prepare(struct call *call, const struct tracebpf_sink *sink,
                   struct tracebpf_totals *totals)
{
    if (totals && totals->size < FIRST_TOTALS_SIZE)
        return -EINVAL;
    if (totals)
        memset((char *)totals + sizeof totals->size, 0, totals->size - sizeof totals->size);
    if (!sink || sink->size < FIRST_SINK_SIZE)
        return -EINVAL;
    for (size_t i = sizeof *sink; i < sink->size; i++) {
        if (((const char *)sink)[i])
            return -E2BIG;
    }
    memcpy(&call->sink, sink, sink->size < sizeof *sink ? sink->size : sizeof *sink);
    settle_mask(&call->sink);
    return 0;
}

static void conclude(struct call *call, struct tracebpf_totals *out)
{
    struct tracebpf_totals *totals = &call->totals;

    if (totals->lost || totals->capped || totals->blind_intervals)
        send_message(&call->sink, TRACEBPF_MESSAGE_WARNING,
                     string_format("the trace is not whole: %" PRIu64 " events lost, %" PRIu64
                                   " capped, %" PRIu64 " blind intervals",
                                   totals->lost, totals->capped, totals->blind_intervals));
    send_message(
        &call->sink, TRACEBPF_MESSAGE_INFO,
        string_format("read %" PRIu64 " events, %" PRIu64 " spans", totals->events, totals->spans));
    if (!out)
        return;
    totals->size = out->size;
    memcpy(out, totals, out->size < sizeof *totals ? out->size : sizeof *totals);
}

static int run(struct call *call, int fd, struct tracebpf_totals *totals)
{
    static const struct sink_ops ops = {.measure = on_span, .finish = on_finish};
    const struct filter everything = {0};
    const struct sink sink = {&ops, call};
    const struct reading reading = {
        .setup = {.filter = &everything, .sinks = &sink, .sink_count = 1},
        .observer = {on_message, on_progress, call}};

    send_message(&call->sink, TRACEBPF_MESSAGE_DEBUG,
                 string_format("libtracebpf %s is reading", VERSION));
    int error = read_trace(fd, &reading);
    free(call->buffer.data);
    if (call->stop)
        return call->stop;
    if (!error)
        conclude(call, totals);
    return error;
}

int tracebpf_read_fd(int fd, const struct tracebpf_sink *sink, struct tracebpf_totals *totals)
{
    struct call call = {0};
    int error = prepare(&call, sink, totals);

    return error ?: run(&call, fd, totals);
}

int tracebpf_read_file(const char *path, const struct tracebpf_sink *sink,
                       struct tracebpf_totals *totals)
{
    struct call call = {0};
    int error = prepare(&call, sink, totals);

    if (error || !path)
        return error ?: -EINVAL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0) {
        error = errno;
        send_message(&call.sink, TRACEBPF_MESSAGE_ERROR,
                     string_format("cannot open it: %s", strerror(error)));
        return -error;
    }
    error = run(&call, fd, totals);
    close(fd);
    return error;
}

const char *tracebpf_version(void)
{
    return VERSION;
}
