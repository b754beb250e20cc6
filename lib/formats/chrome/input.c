/*
 * Hands the file to json-c one event at a time, and says where it went wrong.
 *
 * json-c builds a tree in memory, so it cannot be given the whole file. It gets one piece: a small
 * value, which nearly every event is. For a larger array or object we step over the brackets and
 * separators, and try each member as a piece. We do the same where a tree may differ from its text:
 * json-c clamps integers to 64 bits, ends a key at a NUL, and keeps one value for a repeated key.
 */
#include "lib/base/varint.h"
#include "lib/formats/chrome/import.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <sys/param.h>

#define CHUNK (64 * KIB)
#define CHUNKS_PER_PROGRESS 16
#define MAX_PIECE (16 * KIB)   /* its tree can take 300 times as much */
#define MAX_PIECE_DEPTH 16     /* a tree is read and freed by recursion */
#define MAX_STRING (256 * KIB) /* far more than we keep, since a long name is told by all of it */
#define MAX_ESCAPE 6
#define PERFETTO_SNIFF 256
#define SPACE " \n\r\t"

/* What comes next in the innermost array or object that we have stepped into. */
enum json_place {
    AT_MEMBER,
    AT_COLON,
    AT_VALUE,
    AT_COMMA
};

struct json_input {
    struct import *import;
    struct json_tokener *tokener;
    locale_t c_locale;
    struct json_object *piece; /* from the latest parse(); NULL is also JSON's null */
    size_t piece_size;         /* or the offset of its error */
    enum json_tokener_error status;
    enum json_place place;
    bool stopped, drained;
    uint64_t chunks;
    uint64_t line, column; /* of the buffer's start, from 0 */
    char *at, *end;        /* what is still to be parsed, with a NUL after it */
    char buffer[1 + MAX_STRING + MAX_ESCAPE + CHUNK];
};

/* Drops what has been parsed from the buffer. */
static void shift(struct json_input *input)
{
    const char *from = input->buffer;
    size_t left = (size_t)(input->end - input->at);

    for (const char *found; (found = memchr(from, '\n', (size_t)(input->at - from)));) {
        from = found + 1;
        input->line++;
        input->column = 0;
    }
    input->column += (uint64_t)(input->at - from);
    input->at = memmove(input->buffer, input->at, left + 1);
    input->end = input->at + left;
}

/* Reads on until `size` bytes lie ahead, or the file ends. */
static void look_ahead(struct json_input *input, size_t size)
{
    struct import *import = input->import;

    while ((size_t)(input->end - input->at) < size && !input->drained && !import->error) {
        shift(input);
        ssize_t count = file_read(import->file, input->end, CHUNK);
        if (count < 0)
            import->error = (int)count;
        input->drained = count <= 0;
        input->end += MAX(count, 0);
        *input->end = 0;
        if (++input->chunks % CHUNKS_PER_PROGRESS == 0) {
            double share = file_share(import->file);
            import_progress(import, share < 0 ? share : share / 2);
        }
    }
}

static void stop(struct json_input *input, enum message_kind kind, const char *cause,
                 const char *remedy)
{
    const struct json_walk *walk = &input->import->walk;

    if (input->stopped || input->import->error)
        return;
    shift(input);
    observer_say(input->import->file->observer, kind,
                 string_format("line %" PRIu64 ", column %" PRIu64 ": %s; %s", input->line + 1,
                               input->column + 1, cause, remedy)
                     .text);
    input->stopped = true;
    /* A bare array may lack its closing bracket, which is how many tools write one. */
    input->import->is_cut =
        walk->event_depth || (walk->depth && (walk->is_wrapper || input->at < input->end));
    if (kind == MESSAGE_ERROR)
        input->import->error = -EINVAL;
}

static void refuse(struct json_input *input, const char *cause)
{
    const struct import *import = input->import;

    if (!import->events)
        stop(input, MESSAGE_ERROR, cause,
             "this is not a trace: give a .tbpf capture or Chrome JSON");
    else if (!import->walk.depth && import->walk.has_list)
        stop(input, MESSAGE_WARNING, "text follows the end of the trace", "ignoring it");
    else if (!*input->at) /* as a crash can leave a file's last blocks */
        stop(input, MESSAGE_WARNING, "it breaks off into zero bytes",
             "using the events before that");
    else
        stop(input, MESSAGE_ERROR, cause, "mend the file there, or cut it off before that");
}

/* A file that merely ends too soon is left to check_end(). */
static void refuse_syntax(struct json_input *input, const char *detail)
{
    if (input->at < input->end)
        refuse(input, string_format("invalid JSON (%s)", detail).text);
}

/* Parses the first value in the next `size` bytes, or up to the NUL that ends the buffer. */
static bool parse(struct json_input *input, size_t size)
{
    json_object_put(input->piece);
    input->piece = NULL;
    if (!input->tokener && !(input->tokener = json_tokener_new_ex(MAX_PIECE_DEPTH))) {
        import_fail(input->import, -ENOMEM);
        return false;
    }
    /* json-c copies the thread's locale in each call, unless that is the C locale. */
    locale_t locale = uselocale(input->c_locale);
    size = MIN(size, (size_t)(input->end + 1 - input->at));
    input->piece = json_tokener_parse_ex(input->tokener, input->at, (int)size);
    uselocale(locale);
    input->status = json_tokener_get_error(input->tokener);
    input->piece_size = json_tokener_get_parse_end(input->tokener);
    /* It stops just after a NUL, and in a comment it then passes an inner value off as whole. */
    if (input->piece_size && !input->at[input->piece_size - 1]) {
        input->piece_size--;
        input->status = json_tokener_error_parse_eof;
    }
    if (input->status == json_tokener_success)
        return true;
    /* json_tokener_reset() would keep half of a surrogate pair, and spoil the next escape. */
    json_tokener_free(input->tokener);
    input->tokener = NULL;
    return false;
}

/* Counts off the keys of a tree, and fails at an integer that may have been clamped. */
static bool check_tree(struct json_object *value, size_t *keys)
{
    enum json_type type = json_object_get_type(value);
    int64_t number = type == json_type_int ? json_object_get_int64(value) : 0;
    bool is_whole = number != INT64_MIN && number != INT64_MAX;
    struct json_object_iter member;

    for (size_t i = 0; type == json_type_array && i < json_object_array_length(value); i++)
        is_whole &= check_tree(json_object_array_get_idx(value, i), keys);
    if (type == json_type_object) {
        json_object_object_foreachC (value, member)
            is_whole &= check_tree(member.val, keys);
        *keys -= (size_t)json_object_object_length(value);
    }
    return is_whole;
}

/* A tree lost a repeated key if its text has more keys. Counting too many there only costs time. */
static bool is_exact(const struct json_input *input)
{
    const char *end = input->at + input->piece_size;
    bool has_nul = memchr(input->at, '\\', input->piece_size) &&
                   memmem(input->at, input->piece_size, "\\u0000", MAX_ESCAPE);
    size_t keys = 0;

    for (const char *at = input->at + 1; (at = memchr(at, ':', (size_t)(end - at))); at++)
        keys += at[-1] == '"' || strchr(SPACE "'/", at[-1]);
    return !has_nul && check_tree(input->piece, &keys) && keys == 0;
}

static void refuse_piece(struct json_input *input)
{
    input->at = MIN(input->at + input->piece_size, input->end);
    refuse_syntax(input, json_tokener_error_desc(input->status));
}

/* Stepping into a piece that has an error keeps the events before that error. */
static void take_container(struct json_input *input)
{
    struct import *import = input->import;

    if (import->walk.depth + MAX_PIECE_DEPTH <= MAX_JSON_DEPTH && parse(input, MAX_PIECE) &&
        is_exact(input)) {
        fields_value(import, input->piece);
        input->at += input->piece_size;
    } else if (import->walk.depth < MAX_JSON_DEPTH) {
        fields_open(import, *input->at++ == '[');
        input->place = AT_MEMBER;
    } else {
        refuse(input, "the JSON nests more than 1,000 levels deep");
    }
}

/* A number, or a word such as null, in a container that we have stepped into. */
static void take_scalar(struct json_input *input)
{
    struct text digits = {input->at, strspn(input->at, "-0123456789")};

    if (parse(input, MAX_PIECE)) {
        if (json_object_is_type(input->piece, json_type_int))
            fields_scalar(input->import, digits, true);
        else
            fields_value(input->import, input->piece);
        input->at += input->piece_size;
    } else if (input->status == json_tokener_continue) {
        refuse(input, "a number or a comment is 16 KiB long or more");
    } else {
        refuse_piece(input);
    }
}

/* Goes on to a string's closing quote, a NUL, or the first place past `size` outside an escape. */
static char *skip_string(char *at, size_t size)
{
    for (const char *limit = at + size; at < limit && *at && *at != '"';)
        at += *at == '\\' ? strnlen(at, at[1] == 'u' ? MAX_ESCAPE : 2) : 1;
    return at;
}

/* json-c would hold all of a string, so a quote of ours closes a long one early. */
static void take_string(struct json_input *input, bool is_key)
{
    look_ahead(input, 1 + MAX_STRING + MAX_ESCAPE);
    char *end = skip_string(input->at + 1, MAX_STRING);
    char displaced = *end;

    *end = '"';
    bool is_valid = parse(input, (size_t)(end + 1 - input->at));
    *end = displaced;
    if (!is_valid) {
        refuse_piece(input);
        return;
    }
    struct text text = {json_object_get_string(input->piece),
                        (size_t)json_object_get_string_len(input->piece)};
    if (is_key)
        fields_key(input->import, text);
    else
        fields_scalar(input->import, text, false);
    for (input->at = end; *input->at && *input->at != '"' && !input->import->error;) {
        look_ahead(input, CHUNK + MAX_ESCAPE);
        input->at = skip_string(input->at, CHUNK);
    }
    input->at += *input->at == '"';
}

static void take_next(struct json_input *input)
{
    const struct json_walk *walk = &input->import->walk;
    enum json_place place = walk->depth ? input->place : AT_VALUE;
    bool in_array = walk->levels[walk->depth].is_array;
    bool is_key = place == AT_MEMBER && !in_array;
    char byte = *input->at;

    input->place = is_key ? AT_COLON : AT_COMMA;
    if (byte && byte <= ' ' && strchr(SPACE, byte)) {
        input->at += strspn(input->at, SPACE);
        input->place = place;
    } else if (byte == (in_array ? ']' : '}') && (place == AT_MEMBER || place == AT_COMMA)) {
        fields_close(input->import);
        input->at++;
        input->place = AT_COMMA;
    } else if ((place == AT_COMMA && byte == ',') || (place == AT_COLON && byte == ':')) {
        input->at++;
        input->place = byte == ',' ? AT_MEMBER : AT_VALUE;
    } else if (place == AT_COMMA || place == AT_COLON) {
        refuse_syntax(input, place == AT_COLON ? "expected :" : "expected , or a closing bracket");
    } else if (walk->depth && byte == '"') {
        take_string(input, is_key);
    } else if (is_key || byte == '/') {
        refuse_syntax(input, is_key ? "expected a key in double quotes" : "a comment or a stray /");
    } else if (byte == '[' || byte == '{') {
        take_container(input);
    } else if (walk->depth) {
        take_scalar(input);
    } else if (byte == ',' && input->at + 1 + strspn(input->at + 1, SPACE) == input->end) {
        input->at = input->end; /* a trailing comma after the last top-level value */
    } else {
        refuse_syntax(input, "expected [ or {");
    }
}

/*
 * Each of its packets starts with a line feed and a size. JSON can start so too, but has no control
 * characters, which a packet's tags and small numbers are.
 */
static bool is_perfetto(const char *start, const char *end)
{
    const char *packet = start + 1;
    bool is_binary = false;
    uint64_t size;

    if (end - start < 3 || *start != '\n' || !varint_take(&packet, end, &size))
        return false;
    for (const char *at = start; at < MIN(end, start + PERFETTO_SNIFF); at++)
        is_binary |= *at && (unsigned char)*at < ' ' && !isspace(*at);
    return is_binary && (size >= (uint64_t)(end - packet) || packet[size] == '\n');
}

static void check_encoding(struct json_input *input)
{
    if (strncmp(input->at, "\xef\xbb\xbf", 3) == 0)
        input->at += 3;
    else if (strncmp(input->at, "\xff\xfe", 2) == 0 || strncmp(input->at, "\xfe\xff", 2) == 0)
        stop(input, MESSAGE_ERROR, "it is UTF-16 text",
             "convert it with: iconv -f UTF-16 -t UTF-8");
    else if (is_perfetto(input->at, input->end))
        stop(input, MESSAGE_ERROR, "it is a Perfetto trace, which is not read here",
             "convert it with Perfetto's `traceconv json IN OUT.json`, or with \"Convert to "
             ".json\" at https://ui.perfetto.dev");
}

static void check_end(struct json_input *input)
{
    const struct import *import = input->import;
    const struct json_walk *walk = &import->walk;
    bool is_empty_list = walk->has_list && !walk->depth && !import->oddities[ODD_PHASE];

    if (!import->events && !is_empty_list)
        refuse(input, walk->depth      ? "it ends before its first event does"
                      : walk->has_list ? "nothing in its array has a \"ph\""
                                       : "found no \"traceEvents\" and no array of events");
    else if (walk->depth)
        stop(input, MESSAGE_WARNING,
             walk->event_depth ? "it is cut short in the middle of an event"
                               : "it ends without its closing bracket",
             "using every whole event");
}

void input_parse(struct import *import)
{
    struct json_input *input = calloc(1, sizeof *input);

    if (!input || !(input->c_locale = newlocale(LC_ALL_MASK, "C", NULL))) {
        import_fail(import, -ENOMEM);
        free(input);
        return;
    }
    input->import = import;
    input->at = input->end = input->buffer;
    look_ahead(input, MAX_PIECE);
    check_encoding(input);
    for (; input->at < input->end && !input->stopped && !import->error;
         look_ahead(input, MAX_PIECE))
        take_next(input);
    check_end(input);
    json_object_put(input->piece);
    if (input->tokener)
        json_tokener_free(input->tokener);
    freelocale(input->c_locale);
    free(input);
}
