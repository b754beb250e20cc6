/* The functions of <tracebpf/trace.h>. */
#include "lib/api/export.h"
#include "lib/api/messages.h"
#include "lib/base/version.h"
#include "lib/formats/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* The sizes in the first release. They stay as they are when the structs grow. */
#define END_OF(type, member) (offsetof(type, member) + sizeof(((type *)0)->member))
#define FIRST_SINK_SIZE END_OF(struct tracebpf_sink, log_mask)
#define FIRST_TOTALS_SIZE END_OF(struct tracebpf_totals, whole)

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
        messages_send(&call->sink, TRACEBPF_MESSAGE_ERROR, "out of memory");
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
        messages_send(&call->sink, is_error ? TRACEBPF_MESSAGE_ERROR : TRACEBPF_MESSAGE_WARNING,
                      "%s", text);
}

static bool on_progress(void *context, double share)
{
    struct call *call = context;

    if (!call->stop && share >= 0)
        messages_send(&call->sink, TRACEBPF_MESSAGE_DEBUG, "%.0f%% read", 100 * share);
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
    messages_settle_mask(&call->sink);
    return 0;
}

static void conclude(struct call *call, struct tracebpf_totals *out)
{
    struct tracebpf_totals *totals = &call->totals;

    if (totals->lost || totals->capped || totals->blind_intervals)
        messages_send(&call->sink, TRACEBPF_MESSAGE_WARNING,
                      "the trace is not whole: %" PRIu64 " events lost, %" PRIu64
                      " capped, %" PRIu64 " blind intervals",
                      totals->lost, totals->capped, totals->blind_intervals);
    messages_send(&call->sink, TRACEBPF_MESSAGE_INFO, "read %" PRIu64 " events, %" PRIu64 " spans",
                  totals->events, totals->spans);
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

    messages_send(&call->sink, TRACEBPF_MESSAGE_DEBUG, "libtracebpf %s is reading", VERSION);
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

    return error ? error : run(&call, fd, totals);
}

int tracebpf_read_file(const char *path, const struct tracebpf_sink *sink,
                       struct tracebpf_totals *totals)
{
    struct call call = {0};
    int error = prepare(&call, sink, totals);

    if (error || !path)
        return error ? error : -EINVAL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0) {
        error = errno;
        messages_send(&call.sink, TRACEBPF_MESSAGE_ERROR, "cannot open it: %s", strerror(error));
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
