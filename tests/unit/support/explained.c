#include "tests/unit/support/explained.h"

struct findings findings;
int readings;

static int read_fired(void *context, const struct pipeline_setup *setup)
{
    readings++;
    trace.pipeline = pipeline_new(setup, START);
    for (uint32_t thread = 1; thread <= EXPLAINED_THREADS; thread++)
        add_thread(thread, 1);
    (*(void (**)(void))context)();

    int error = pipeline_finish(trace.pipeline, 0, "test");
    pipeline_free(trace.pipeline);
    trace.pipeline = NULL;
    return error;
}

const struct explanation *explain_fired(void (*fire)(void), const char *span,
                                        const struct filter *filter)
{
    static struct filter kept;
    struct question question = {&kept,
                                span,
                                true,
                                read_fired,
                                &fire,
                                .observer = &(struct observer){0},
                                .wants_pictures = true};

    kept = filter ? *filter : (struct filter){.depth = 0};
    readings = 0;
    findings_free(&findings);
    assert_int_equal(explain(&question, &findings), 0);
    for (const struct explanation *one = findings.list; one < findings.list + findings.count;
         one++) {
        int64_t sum = 0;

        for (size_t i = 0; i < one->cause_count; i++) {
            assert_true(!i || one->causes[i].ns <= one->causes[i - 1].ns);
            sum += one->causes[i].ns;
        }
        if (one->cause_count)
            assert_int_equal(sum, one->tail.mean - one->typical.mean);
    }
    return findings.count ? findings.list : NULL;
}

const char *cause_text(const struct tail_cause *cause)
{
    static const char *const states[TIME_STATES] = {" cpu",      " runnable", " blocked",
                                                    " overhead", "",          " queued"};
    static struct string text;

    text = (struct string){""};
    for (const struct name_path *path = cause->path; path; path = path->parent)
        text = string_format("%.*s%s%.4000s", (int)path->name->text.size, path->name->text.data,
                             *text.text ? "/" : "", text.text);
    string_append(text.text, "%s", states[cause->state]);
    if (cause->from || cause->to)
        string_append(text.text, " %s>%s", cause->from ? printable(cause->from->text).text : "",
                      cause->to ? printable(cause->to->text).text : "");
    return text.text;
}

const char *explained_as(const struct format *format, int columns)
{
    static char *file;
    struct captured captured;

    capture_start(&captured, format);
    captured.output.columns = columns;
    format->explain(&captured.output, &findings);
    free(file);
    return file = capture_finish(&captured);
}

struct filter filter_where(const char *condition)
{
    struct filter filter = {.where.count = 1};
    size_t at;

    assert_null(condition_parse(filter.where.list, condition, &at));
    return filter;
}
