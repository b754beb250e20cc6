/*
 * Feeds the file to yajl, and says where it went wrong.
 *
 * yajl holds a whole token in memory, and takes only strict JSON. So a scan runs ahead of it, which
 * shortens long strings, blanks trailing commas, and quotes the NaN and Infinity that Python
 * writes.
 */
#include "lib/formats/chrome/import.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#define CHUNK (64 * KIB)
#define CHUNKS_PER_PROGRESS 16
#define MAX_STRING (256 * KIB) /* far more than we keep, since a long name is told by all of it */
#define MAX_NUMBER 8192
#define PERFETTO_SNIFF 256

enum place {
    OUTSIDE,
    IN_STRING,
    IN_EXCESS, /* the part of a string that yajl does not get */
    IN_WORD,
};

struct json_input {
    struct import *import;
    yajl_handle parser;
    bool stopped;
    char *fed, *end;       /* yajl has had the chunk up to `fed` */
    uint64_t line, column; /* of the chunk's start, from 0 */
    enum place place;
    size_t token_size;
    bool escaped;
    unsigned hex_digits; /* still to come in a \u escape */
    char previous;       /* the last byte outside strings that is no white space */
    char *comma;         /* that byte, if it is a comma in this chunk */
    bool owes_comma;     /* it is a comma that an earlier chunk held back */
    char chunk[CHUNK + 2];
};

struct position {
    uint64_t line, column;
};

static struct position position_of(const struct json_input *input, const char *at)
{
    struct position position = {input->line, input->column};
    const char *from = input->chunk;

    for (const char *found; (found = memchr(from, '\n', (size_t)(at - from))); from = found + 1)
        position = (struct position){position.line + 1, 0};
    position.column += (uint64_t)(at - from);
    return position;
}

static void stop(struct json_input *input, const char *at, enum message_kind kind,
                 const char *cause, const char *remedy)
{
    const struct json_walk *walk = &input->import->walk;
    struct position position = position_of(input, at);

    if (input->stopped || input->import->error)
        return;
    observer_say(input->import->file->observer, kind,
                 "line %" PRIu64 ", column %" PRIu64 ": %s; %s", position.line + 1,
                 position.column + 1, cause, remedy);
    input->stopped = true;
    /* A bare array may lack its closing bracket, which is how many tools write one. */
    input->import->is_cut =
        walk->event_depth || (walk->depth && (walk->is_wrapper || at < input->end));
    if (kind == MESSAGE_ERROR)
        input->import->error = -EINVAL;
}

static void refuse(struct json_input *input, const char *at, const char *cause)
{
    const struct import *import = input->import;

    if (!import->events)
        stop(input, at, MESSAGE_ERROR, cause,
             "this is not a trace: give a .tbpf capture or Chrome JSON");
    else if (!import->walk.depth && import->walk.has_list)
        stop(input, at, MESSAGE_WARNING, "text follows the end of the trace", "ignoring it");
    else if (at < input->end && *at == 0) /* as a crash can leave a file's last blocks */
        stop(input, at, MESSAGE_WARNING, "it breaks off into zero bytes",
             "using the events before that");
    else
        stop(input, at, MESSAGE_ERROR, cause, "mend the file there, or cut it off before that");
}

static void explain(struct json_input *input, yajl_status status, const char *at)
{
    char cause[256];

    if (status == yajl_status_client_canceled) {
        refuse(input, at,
               input->import->walk.depth ? "the JSON nests more than 1,000 levels deep"
                                         : "expected [ or {");
        return;
    }
    unsigned char *error = yajl_get_error(input->parser, 0, NULL, 0);
    const char *detail = error ? strstr((const char *)error, ": ") : NULL;
    detail = detail ? detail + 2 : "unknown cause";
    snprintf(cause, sizeof cause, "invalid JSON (%.*s)", (int)strcspn(detail, ".\n"), detail);
    yajl_free_error(input->parser, error);
    refuse(input, at, cause);
}

/* `at` is where the bytes stand in the chunk, or would. */
static void parse(struct json_input *input, const char *bytes, size_t size, const char *at)
{
    if (input->stopped || input->import->error || size == 0)
        return;
    yajl_status status = yajl_parse(input->parser, (const unsigned char *)bytes, size);
    if (status == yajl_status_ok)
        return;
    size_t used = bytes == at ? yajl_get_bytes_consumed(input->parser) : 0;
    /* yajl stops on or just after the byte at fault. */
    if (used && (used >= size || at[used]))
        used--;
    explain(input, status, at + (used < size ? used : size));
}

static void feed(struct json_input *input, char *until)
{
    parse(input, input->fed, (size_t)(until - input->fed), input->fed);
    input->fed = until;
}

static void insert(struct json_input *input, char *at, const char *byte)
{
    feed(input, at);
    parse(input, byte, 1, at);
}

/* Each of these scans on from `at`, and returns where it left off. */
static char *scan_string(struct json_input *input, char *at)
{
    if (input->escaped || input->hex_digits) {
        input->hex_digits = input->escaped ? (*at == 'u' ? 4 : 0) : input->hex_digits - 1;
        input->escaped = false;
        input->token_size++;
        return at + 1;
    }
    if (input->place == IN_STRING && input->token_size > MAX_STRING) {
        feed(input, at);
        input->place = IN_EXCESS;
    }
    char *from = at;
    /* The chunk ends with a quote of our own. */
    while (*at != '"' && *at != '\\' && *at != '\t')
        at++;
    input->token_size += (size_t)(at - from) + 1;
    if (at == input->end)
        return at;
    if (*at == '\t')
        *at = ' ';
    input->escaped = *at == '\\';
    if (*at == '"') {
        input->fed = input->place == IN_EXCESS ? at : input->fed;
        input->place = OUTSIDE;
        input->token_size = 0;
    }
    return at + 1;
}

static char *scan_word(struct json_input *input, char *at)
{
    if (isalpha((unsigned char)*at) && ++input->token_size < sizeof "Infinity")
        return at + 1;
    insert(input, at, "\"");
    input->place = OUTSIDE;
    return at;
}

static void settle_comma(struct json_input *input, char *at)
{
    bool trails = *at == ']' || *at == '}';

    if (trails && input->comma)
        *input->comma = ' ';
    if (!trails && input->owes_comma)
        insert(input, at, ",");
    input->comma = NULL;
    input->owes_comma = false;
}

static bool starts_word(const struct json_input *input, const char *at)
{
    return (*at == 'N' || *at == 'I' || (*at == '-' && at[1] == 'I')) &&
           (input->previous == ':' || input->previous == ',' || input->previous == '[');
}

static char *scan_outside(struct json_input *input, char *at)
{
    for (; at < input->end && input->place == OUTSIDE; at++) {
        char byte = *at;

        if (byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t')
            continue;
        if (input->previous == ',')
            settle_comma(input, at);
        if (byte == '"') {
            input->place = IN_STRING;
            input->token_size = 0;
        } else if (byte == ',') {
            input->comma = at;
            input->token_size = 0;
        } else if (starts_word(input, at)) {
            insert(input, at, "\"");
            input->place = IN_WORD;
            input->token_size = 0;
        } else if (byte == '}' || byte == ']') {
            input->token_size = 0;
        } else if (++input->token_size == MAX_NUMBER) {
            feed(input, at);
            refuse(input, at, "a number is thousands of digits long");
        }
        input->previous = byte;
    }
    return at;
}

static void scan_chunk(struct json_input *input)
{
    *input->end = '"';
    for (char *at = input->fed; at < input->end;) {
        at = input->place == OUTSIDE   ? scan_outside(input, at)
             : input->place == IN_WORD ? scan_word(input, at)
                                       : scan_string(input, at);
    }
    if (input->comma) {
        *input->comma = ' ';
        input->comma = NULL;
        input->owes_comma = true;
    }
    if (input->place != IN_EXCESS)
        feed(input, input->end);
}

static bool read_chunk(struct json_input *input)
{
    struct trace_file *file = input->import->file;
    struct position position = position_of(input, input->end);
    ssize_t size = file_read(file, input->chunk, CHUNK);

    /* The scan looks one byte past a minus. */
    if (size > 0 && input->chunk[size - 1] == '-') {
        ssize_t more = file_read(file, input->chunk + size, 1);
        size = more < 0 ? more : size + more;
    }
    if (size < 0)
        input->import->error = (int)size;
    input->line = position.line;
    input->column = position.column;
    input->fed = input->chunk;
    input->end = input->chunk + (size > 0 ? size : 0);
    return size > 0;
}

/*
 * Each of its packets starts with a line feed and a size. JSON can start so too, but has no control
 * characters, which a packet's tags and small numbers are.
 */
static bool is_perfetto(struct text start)
{
    const unsigned char *bytes = (const unsigned char *)start.data;
    bool is_binary = false;
    size_t next = 0;
    size_t at = 1;

    if (start.size < 3 || bytes[0] != '\n')
        return false;
    for (bool goes_on = true; goes_on && at < MIN(start.size, 5); at++) {
        next |= (size_t)(bytes[at] & 0x7f) << 7 * (at - 1);
        goes_on = bytes[at] & 0x80;
    }
    next += at;
    for (size_t i = 1; i < MIN(start.size, PERFETTO_SNIFF); i++)
        is_binary |= bytes[i] && bytes[i] < ' ' && !isspace(bytes[i]);
    return is_binary && (next >= start.size || bytes[next] == '\n');
}

static void check_encoding(struct json_input *input)
{
    size_t size = (size_t)(input->end - input->chunk);

    if (size >= 3 && memcmp(input->chunk, "\xef\xbb\xbf", 3) == 0)
        input->fed += 3;
    else if (size >= 2 &&
             (memcmp(input->chunk, "\xff\xfe", 2) == 0 || memcmp(input->chunk, "\xfe\xff", 2) == 0))
        stop(input, input->chunk, MESSAGE_ERROR, "it is UTF-16 text",
             "convert it with: iconv -f UTF-16 -t UTF-8");
    else if (is_perfetto((struct text){input->chunk, size}))
        stop(input, input->chunk, MESSAGE_ERROR, "it is a Perfetto trace, which is not read here",
             "convert it with Perfetto's `traceconv json IN OUT.json`, or with \"Convert to "
             ".json\" at https://ui.perfetto.dev");
}

static void check_end(struct json_input *input)
{
    const struct import *import = input->import;
    const struct json_walk *walk = &import->walk;
    bool is_empty_list = walk->has_list && !walk->depth && !import->oddities[ODD_PHASE];

    if (!import->events && !is_empty_list)
        refuse(input, input->end,
               walk->depth      ? "it ends before its first event does"
               : walk->has_list ? "nothing in its array has a \"ph\""
                                : "found no \"traceEvents\" and no array of events");
    else if (walk->depth)
        stop(input, input->end, MESSAGE_WARNING,
             walk->event_depth ? "it is cut short in the middle of an event"
                               : "it ends without its closing bracket",
             "using every whole event");
}

static void parse_chunks(struct json_input *input)
{
    struct import *import = input->import;

    input->end = input->chunk;
    for (uint64_t count = 0; !input->stopped && !import->error && read_chunk(input); count++) {
        if (count == 0)
            check_encoding(input);
        scan_chunk(input);
        if (count % CHUNKS_PER_PROGRESS == CHUNKS_PER_PROGRESS - 1) {
            double share = file_share(import->file);
            import_progress(import, share < 0 ? share : share / 2);
        }
    }
    check_end(input);
}

void input_parse(struct import *import)
{
    struct json_input *input = calloc(1, sizeof *input);
    yajl_handle parser = yajl_alloc(&field_callbacks, NULL, import);

    if (input && parser) {
        input->import = import;
        input->parser = parser;
        yajl_config(parser, yajl_dont_validate_strings, 1);
        yajl_config(parser, yajl_allow_multiple_values, 1);
        parse_chunks(input);
    } else {
        import_fail(import, -ENOMEM);
    }
    if (parser)
        yajl_free(parser);
    free(input);
}
