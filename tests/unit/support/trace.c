#include "tests/unit/support/trace.h"

#include "lib/model/schema.h"

struct trace trace;

static FILE *log_file, *rows_file;

static int64_t since_start(uint64_t time)
{
    return (int64_t)(time - START);
}

static void print_label(FILE *file, struct text name, struct text group)
{
    fprintf(file, "%.*s", (int)name.size, name.data);
    if (!text_equal(group, TEXT("Default")))
        fprintf(file, "[%.*s]", (int)group.size, group.data);
}

static void print_arguments(const struct argument *argument)
{
    for (; argument; argument = argument->next) {
        fprintf(log_file, " %.*s=", (int)argument->key.size,
                argument->key.size ? argument->key.data : "");
        if (argument->value.type == VALUE_INT)
            fprintf(log_file, "%" PRId64, argument->value.integer);
        else if (argument->value.type == VALUE_DOUBLE)
            fprintf(log_file, "%g", argument->value.real);
        else if (argument->value.string.size)
            fwrite(argument->value.string.data, 1, argument->value.string.size, log_file);
    }
}

static void end_line(uint32_t tid)
{
    if (tid != 1)
        fprintf(log_file, " tid=%" PRIu32, tid);
    fputc('\n', log_file);
}

static void on_span(__attribute__((unused)) void *state, const struct span *span)
{
    static const char *const flags[] = {"", " (no begin)", " (no end)", " (gap)"};

    fprintf(log_file, "%" PRIu32 " ", span->depth);
    print_label(log_file, span->name, span->group);
    fprintf(log_file, " %" PRId64 "..%" PRId64, since_start(span->begin), since_start(span->end));
    if (!span->incomplete)
        fprintf(log_file, " self=%" PRIu64, span->self);
    if (measurements_have(span->measured, MEASUREMENT_CPU)) {
        const uint64_t *values = span->measured->values;

        fprintf(log_file, " sched=%" PRIu64 "/%" PRIu64 "/%" PRIu64 "/%" PRIu64,
                values[MEASUREMENT_CPU], values[MEASUREMENT_RUNNABLE], values[MEASUREMENT_BLOCKED],
                values[MEASUREMENT_SWITCHES]);
    }
    print_arguments(span->key);
    print_arguments(span->arguments);
    if (span->text.size)
        fprintf(log_file, " text=%.*s", (int)span->text.size, span->text.data);
    fputs(flags[span->incomplete], log_file);
    end_line(span->tid);
}

static void on_point(__attribute__((unused)) void *state, const struct point *point)
{
    print_label(log_file, point->name, point->group);
    fprintf(log_file, " at %" PRId64, since_start(point->time));
    print_arguments(point->arguments);
    end_line(point->tid);
}

static void on_flow(__attribute__((unused)) void *state, const struct flow_point *from,
                    const struct flow_point *to)
{
    fprintf(log_file, "arrow %" PRId64 "->%" PRId64, since_start(from->time),
            since_start(to->time));
    end_line(to->tid);
}

static void on_band(__attribute__((unused)) void *state, const struct band *band)
{
    static const char *const kinds[] = {"gap", "pause", "blind", "before"};

    fprintf(log_file, "%s %" PRId64 "..%" PRId64, kinds[band->kind], since_start(band->begin),
            since_start(band->end));
    end_line(band->tid);
}

static void on_wait(__attribute__((unused)) void *state, const struct wait *wait)
{
    struct text frames = wait->stack ? wait->stack->frames : TEXT("");

    fprintf(log_file, "wait %" PRId64 "..%" PRId64 " in %.*s", since_start(wait->begin),
            since_start(wait->end), (int)frames.size, frames.data);
    end_line(wait->tid);
}

static void on_finish(__attribute__((unused)) void *state, const struct report *report)
{
    trace.totals = *report->totals;
    for (size_t i = 0; i < report->row_count; i++) {
        const struct row *row = report->rows[i];

        print_label(rows_file, row->label->name, row->label->group);
        fprintf(rows_file, " count=%" PRIu64 " total=%" PRIu64 " self=%" PRIu64 "\n",
                row->durations.count, row->total, row->self);
    }
}

struct pipeline_setup trace_open(const struct filter *filter, const struct sink *sinks,
                                 size_t count)
{
    static const struct sink_ops ops = {.span = on_span,
                                        .instant = on_point,
                                        .counter = on_point,
                                        .flow = on_flow,
                                        .band = on_band,
                                        .wait = on_wait,
                                        .finish = on_finish};
    static struct sink all[MAX_SINKS];
    static size_t log_size, rows_size;

    free(trace.log);
    free(trace.rows);
    trace = (struct trace){.filter = filter ? *filter : (struct filter){.depth = 0}};
    log_file = open_memstream(&trace.log, &log_size);
    rows_file = open_memstream(&trace.rows, &rows_size);
    all[0] = (struct sink){&ops, NULL};
    all[1] = nesting_sink();
    for (size_t i = 0; i < count; i++)
        all[2 + i] = sinks[i];
    return (struct pipeline_setup){&trace.filter, all, .sink_count = 2 + count};
}

void trace_close(void)
{
    fclose(log_file);
    fclose(rows_file);
}

void trace_start_with(const struct filter *filter, const struct sink *sinks, size_t count)
{
    struct pipeline_setup setup = trace_open(filter, sinks, count);

    trace.pipeline = pipeline_new(&setup, START);
    add_thread(1, 1);
}

void trace_start(const struct filter *filter)
{
    trace_start_with(filter, NULL, 0);
}

void trace_finish(uint64_t time)
{
    assert_int_equal(pipeline_finish(trace.pipeline, START + time, "test"), 0);
    trace_close();
    assert_int_equal(builder_backlog(pipeline_builder(trace.pipeline)), 0);
    pipeline_free(trace.pipeline);
    trace.pipeline = NULL;
}

void trace_add(struct event event)
{
    event.thread = event.thread ? event.thread : 1;
    event.time += START;
    for (const struct member *member = schema_members(event.kind); member->type; member++) {
        if (member->type == MEMBER_TIME && member_get(&event, member))
            member_set(&event, member, member_get(&event, member) + START);
    }
    pipeline_add(trace.pipeline, &event);
}

void lose_switches(uint64_t time, uint64_t count)
{
    pipeline_add(trace.pipeline, &(struct event){.kind = EVENT_SCHED_GAP,
                                                 .time = START + time,
                                                 .gap = {count, START + time}});
}

void add_thread(uint32_t thread, uint32_t process)
{
    THREAD(0, thread, process);
}

size_t count_of(const char *string, const char *part)
{
    size_t size = strlen(part);
    size_t count = 0;

    /* Not strstr(), which under ASan measures all the rest of the string on each call. */
    for (; *string; string++)
        count += *string == *part && strncmp(string, part, size) == 0;
    return count;
}
