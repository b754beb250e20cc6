#include "tests/unit/support/checks.h"

#include "lib/model/schema.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#define CSV_COLUMNS 13
#define CHECKED_THREADS 8

static bool take(const char **at, const char *word)
{
    bool found = strncmp(*at, word, strlen(word)) == 0;

    *at += found ? strlen(word) : 0;
    return found;
}

static size_t skip_any(const char **at, const char *set)
{
    const char *from = *at;

    while (**at && strchr(set, **at))
        ++*at;
    return (size_t)(*at - from);
}

static bool take_token(const char **at, const char *word)
{
    skip_any(at, " \n");
    return take(at, word);
}

static bool take_string(const char **at)
{
    if (!take_token(at, "\""))
        return false;
    while (**at != '"') {
        if ((unsigned char)**at < ' ')
            return false;
        if (*(*at)++ != '\\' || take(at, "\"") || take(at, "\\"))
            continue;
        if (!take(at, "u") || skip_any(at, "0123456789abcdef") < 4)
            return false;
    }
    return take(at, "\"");
}

static bool take_number(const char **at)
{
    const char *digits = "0123456789";

    take(at, "-");
    if (!take(at, "0") && !skip_any(at, digits))
        return false;
    if (take(at, ".") && !skip_any(at, digits))
        return false;
    return !take(at, "e") || (skip_any(at, "+-") <= 1 && skip_any(at, digits));
}

static bool take_value(const char **at)
{
    bool is_object = take_token(at, "{");
    const char *closer = is_object ? "}" : "]";

    if (!is_object && !take(at, "["))
        return **at == '"' ? take_string(at)
                           : take(at, "true") || take(at, "false") || take_number(at);
    if (take_token(at, closer))
        return true;
    do {
        if ((is_object && !(take_string(at) && take_token(at, ":"))) || !take_value(at))
            return false;
    } while (take_token(at, ","));
    return take_token(at, closer);
}

bool is_json(const char *string)
{
    return is_safe_text(string) && take_value(&string) && take_token(&string, "") && !*string;
}

bool is_safe_text(const char *string)
{
    for (struct text rest = text_of(string); rest.size;) {
        uint32_t character;
        size_t size = text_decode(rest, &character);

        if (!size || (text_is_control(character) && character != '\n' && character != '\t'))
            return false;
        rest = (struct text){rest.data + size, rest.size - size};
    }
    return true;
}

static bool take_cell(const char **at)
{
    bool quoted = take(at, "\"");

    skip_any(at, " ");
    if (**at && strchr("=+-@\t\n", **at))
        return false;
    while (**at && !strchr(quoted ? "" : "\",\n", **at)) {
        if (!take(at, "\"\"") && *(*at)++ == '"')
            return true;
    }
    return !quoted;
}

bool is_safe_csv(const char *string)
{
    bool has_sched = memmem(string, strcspn(string, "\n"), "cpu_ns", strlen("cpu_ns"));
    int columns = CSV_COLUMNS + (has_sched ? 6 : 0);
    const char *at = string;

    while (*at) {
        for (int column = 1; column <= columns; column++) {
            if (!take_cell(&at) || !take(&at, column < columns ? "," : "\n"))
                return false;
        }
    }
    return is_safe_text(string);
}

void require_valid_event(const struct event *event)
{
    const struct member *member = schema_members(event->kind);

    REQUIRE(member && event->module < MAX_MODULES && event->time <= INT64_MAX);
    for (; member->type; member++) {
        if (member->type == MEMBER_STRING) {
            struct text text = *member_string(event, member);

            REQUIRE(text.size <= member->limit);
            REQUIRE(text.data ? !memchr(text.data, 0, text.size) : !text.size);
        } else if (member->type == MEMBER_TIME) {
            REQUIRE(member_get(event, member) <= INT64_MAX);
        } else {
            REQUIRE(!member->limit || member_get(event, member) <= member->limit);
        }
    }
}

_Static_assert(offsetof(struct event, cost) == 24, "print_event() has the whole header");

void print_event(FILE *file, const struct event *event)
{
    const struct measurements *readings = event_readings(event);

    fprintf(file,
            "kind %d at %" PRIu64 " in %" PRIu32 ", module %d, shortened %d%s%s%s%s:", event->kind,
            event->time, event->thread, event->module, event->shortened,
            event->is_paused ? ", paused" : "", event->is_derived ? ", derived" : "",
            event->is_usdt ? ", usdt" : "", event->is_replayed ? ", replayed" : "");
    for (const struct member *member = schema_members(event->kind); member->type; member++) {
        const struct text *text =
            member->type == MEMBER_STRING ? member_string(event, member) : NULL;

        if (!text)
            fprintf(file, " %" PRIu64, member_get(event, member));
        else if (text->data)
            fprintf(file, " '%.*s'", (int)text->size, text->data);
        else
            fputs(" -", file);
    }
    if (readings) {
        EACH_MEASUREMENT (readings->known, which)
            fprintf(file, " %s=%" PRIu64, measurement_types[which].key, readings->values[which]);
    }
    fputc('\n', file);
}

/* What has been drawn on one thread's track. */
struct track {
    struct drawn {
        uint64_t begin, end;
    } * items;
    size_t count;
    uint64_t last_end;
};

/* Spans come in the order of their ends, but for leaked ones, which are cut short long after. */
static void draw(struct track *tracks, uint32_t tid, struct drawn drawn, bool may_be_late)
{
    if (tid >= CHECKED_THREADS)
        return;
    struct track *track = &tracks[tid];

    REQUIRE(may_be_late || track->last_end < drawn.end);
    track->last_end = may_be_late ? track->last_end : drawn.end;
    if (!(track->count & (track->count + 1)))
        REQUIRE((track->items = reallocarray(track->items, 2 * track->count + 1, sizeof drawn)));
    track->items[track->count++] = drawn;
}

static int compare_begins(const void *left, const void *right)
{
    const struct drawn *a = left, *b = right;

    return (a->begin > b->begin) - (a->begin < b->begin);
}

/* No two edges may share a time, since a viewer would have to break the tie. */
static void check_nesting(struct track *track)
{
    uint64_t ends[MAX_DRAWN_DEPTH];
    size_t depth = 0;

    if (track->count)
        qsort(track->items, track->count, sizeof *track->items, compare_begins);
    for (size_t i = 0; i < track->count; i++) {
        const struct drawn *drawn = &track->items[i];

        while (depth && ends[depth - 1] < drawn->begin)
            depth--;
        REQUIRE(!i || drawn[-1].begin < drawn->begin);
        REQUIRE(!depth || drawn->end < ends[depth - 1]);
        if (drawn->begin < drawn->end) {
            REQUIRE(depth < MAX_DRAWN_DEPTH);
            ends[depth++] = drawn->end;
        }
    }
}

static void on_span(void *state, const struct span *span)
{
    REQUIRE(span->begin < span->end && span->self <= span->duration);
    REQUIRE(span->name.size <= NAME_MAX_BYTES && span->text.size <= TEXT_MAX_BYTES);
    if (span->depth)
        draw(state, span->tid, (struct drawn){span->begin, span->end}, span->is_cut_short);
}

static void on_instant(void *state, const struct point *point)
{
    draw(state, point->tid, (struct drawn){point->time, point->time}, true);
}

static void on_band(void *state, const struct band *band)
{
    REQUIRE(band->begin < band->end);
    if (band->kind == BAND_GAP)
        draw(state, band->tid, (struct drawn){band->begin, band->end}, false);
}

static void on_finish(void *state, const struct report *report)
{
    struct track *tracks = state;
    uint64_t spans = 0;

    for (size_t i = 0; i < report->row_count; i++) {
        const struct row *row = report->rows[i];

        REQUIRE(row->self <= row->total && row->total <= row->sum);
        spans += row->durations.count + row->incomplete;
    }
    REQUIRE(spans == report->totals->spans);
    for (size_t tid = 0; tid < CHECKED_THREADS; tid++) {
        check_nesting(&tracks[tid]);
        free(tracks[tid].items);
    }
    free(tracks);
}

struct sink nesting_sink(void)
{
    static const struct sink_ops ops = {
        .span = on_span, .instant = on_instant, .band = on_band, .finish = on_finish};

    return (struct sink){&ops, calloc(CHECKED_THREADS, sizeof(struct track))};
}

char *read_whole(int fd, size_t *size)
{
    off_t end = lseek(fd, 0, SEEK_END);
    char *data = calloc(1, (size_t)end + 1);

    REQUIRE(data && pread(fd, data, (size_t)end, 0) == end);
    if (size)
        *size = (size_t)end;
    return data;
}

struct sink capture_start(struct captured *captured, const struct format *format)
{
    output_init(&captured->output, memfd_create(format->name, 0), false);
    captured->output.rewritable = true;
    return captured->sink = writer_new(format, &captured->output);
}

char *capture_finish(struct captured *captured)
{
    REQUIRE(output_finish(&captured->output) == 0);
    char *file = read_whole(captured->output.fd, NULL);

    close(captured->output.fd);
    writer_free(captured->sink.state);
    return file;
}
