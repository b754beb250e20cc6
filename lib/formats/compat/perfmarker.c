/* AMD Activity Logger's file: for each thread its id, a count of lines, and those lines by time. */
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/common/timeline.h"
#include "lib/formats/common/writer.h"

#include <inttypes.h>
#include <stdio.h>

#define NAME_COLUMN 50
#define TIME_COLUMN 20
#define SPAN_BYTES 140 /* both lines, without the strings */
#define SEPARATOR 3
#define MAX_NAMED_THREADS 8

/* The second word of a sort key, after the thread. Counts sort first, and are summed. */
enum sort_part {
    PART_COUNT, /* has a number of lines in place of the time; a thread may have many */
    PART_LINE,  /* a begin, or with no data an end */
};

struct marker_begin {
    uint16_t name_size, group_size;
    uint8_t incomplete;
    char strings[2 * NAME_MAX_BYTES];
};

struct perfmarker {
    struct writer writer;
    uint64_t thread, lines; /* the latest run of lines from one thread */
    uint32_t unbalanced[MAX_NAMED_THREADS];
    size_t unbalanced_count;
    bool more_unbalanced;
};

static void add(struct perfmarker *file, enum sort_part part, uint64_t value, const void *data,
                size_t size)
{
    writer_sort(&file->writer, &file->writer.sorter, (struct sort_key){{file->thread, part, value}},
                data, size);
}

static void count_lines(struct perfmarker *file)
{
    if (file->lines)
        add(file, PART_COUNT, file->lines, "", 0);
    file->lines = 0;
}

static void note_unbalanced(struct perfmarker *file, uint32_t tid)
{
    for (size_t i = 0; i < file->unbalanced_count; i++) {
        if (file->unbalanced[i] == tid)
            return;
    }
    if (file->unbalanced_count < MAX_NAMED_THREADS)
        file->unbalanced[file->unbalanced_count++] = tid;
    else
        file->more_unbalanced = true;
}

static void on_span(void *state, const struct span *span)
{
    struct perfmarker *file = state;
    uint64_t thread = (uint64_t)span->tid << 32 | span->pid;

    if (!span->depth)
        return; /* The format has no async spans. */
    struct marker_begin begin = {span->name.size, span->group.size, span->incomplete, ""};
    char *end = begin.strings;

    if (thread != file->thread)
        count_lines(file);
    file->thread = thread;
    file->lines += 2;
    file->writer.output->deferred += SPAN_BYTES + 2 * (span->name.size + span->group.size);
    text_copy(&end, span->name);
    text_copy(&end, span->group);
    add(file, PART_LINE, span->begin, &begin, end - (char *)&begin);
    add(file, PART_LINE, span->end, "", 0);
    if (span->incomplete)
        note_unbalanced(file, span->tid);
}

static const char *escape_space(UNUSED struct text text, UNUSED size_t at, uint32_t c)
{
    bool is_space = c == ' ' || (c >= '\t' && c <= '\r') || c == 0x85 || c == 0xa0 || c == 0x1680 ||
                    (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 || c == 0x202f ||
                    c == 0x205f || c == 0x3000;

    return is_space ? "&nbsp;" : NULL;
}

static void write_begin(struct output *output, const struct marker_begin *begin, uint64_t time)
{
    struct text name = {begin->strings, begin->name_size};
    struct text group = {begin->strings + name.size, begin->group_size};

    output_string(output, "clBeginPerfMarker   ");
    size_t start = output->used;
    plain_text(output, "", plain_name(name), escape_space);
    if (begin->incomplete) {
        output_string(output, "&nbsp;(");
        plain_text(output, "", text_of(timeline_flag(begin->incomplete)), escape_space);
        output_string(output, ")");
    }
    size_t width = output->used - start;
    plain_repeat(output, ' ', width < NAME_COLUMN ? NAME_COLUMN - width : SEPARATOR);
    start = output->used;
    output_number(output, time);
    plain_repeat(output, ' ', TIME_COLUMN + SEPARATOR - (output->used - start));
    plain_text(output, "", plain_name(group), escape_space);
}

static void warn_of_unbalanced(struct perfmarker *file)
{
    char list[MAX_NAMED_THREADS * sizeof ", 4294967295"] = "";

    for (size_t i = 0; i < file->unbalanced_count; i++)
        string_append(list, "%s%" PRIu32, i ? ", " : "", file->unbalanced[i]);
    snprintf(file->writer.warning, sizeof file->writer.warning,
             "unbalanced markers in thread%s %s%s; the missing begins and ends were filled in, "
             "and those markers' names say so",
             plural(file->unbalanced_count), list, file->more_unbalanced ? " and others" : "");
}

static void on_finish(void *state, UNUSED const struct report *report)
{
    struct perfmarker *file = state;
    struct output *output = file->writer.output;
    struct sorted record;
    uint64_t lines = 0;

    count_lines(file);
    output_string(output, "=====Perfmarker Output=====\n");
    while (writer_next_sorted(&file->writer, &file->writer.sorter, &record)) {
        const uint64_t *key = record.key.word;

        if (key[1] == PART_COUNT) {
            lines += key[2];
            continue;
        }
        if (lines)
            output_printf(output, "%" PRIu64 "\n%" PRIu64 "\n", key[0] >> 32, lines);
        lines = 0;
        if (record.size) {
            write_begin(output, record.data, key[2]);
        } else {
            output_field(output, "clEndPerfMarker     ", key[2]);
        }
        output_end_record(output, "\n");
    }
    if (file->unbalanced_count && !output->error)
        warn_of_unbalanced(file);
}

const struct format perfmarker_format = {
    .name = "perfmarker",
    .extension = ".amdtperfmarker",
    .description = "each thread's begins and ends, for AMD's CodeXL",
    .is_deferred = true,
    .state_size = sizeof(struct perfmarker),
    .ops = {.span = on_span, .band = timeline_on_band, .finish = on_finish},
};
