/*
 * Gathers keys and values into one event at a time. Events are the objects in a top-level array or
 * in "traceEvents", or else the top-level objects themselves.
 */
#include "lib/formats/chrome/import.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

static enum json_key field_named(struct text key)
{
    static const struct text keys[KEY_OTHER] = {
        [KEY_PH] = TEXT("ph"),
        [KEY_TS] = TEXT("ts"),
        [KEY_PID] = TEXT("pid"),
        [KEY_TID] = TEXT("tid"),
        [KEY_NAME] = TEXT("name"),
        [KEY_CAT] = TEXT("cat"),
        [KEY_DUR] = TEXT("dur"),
        [KEY_ID] = TEXT("id"),
        [KEY_SCOPE] = TEXT("scope"),
        [KEY_BP] = TEXT("bp"),
        [KEY_BIND_ID] = TEXT("bind_id"),
        [KEY_FLOW_IN] = TEXT("flow_in"),
        [KEY_FLOW_OUT] = TEXT("flow_out"),
        [KEY_PLAIN_NAME] = TEXT("plain_name"),
        [KEY_ARGS] = TEXT("args"),
        [KEY_ID2] = TEXT("id2"),
        [KEY_EVENTS] = TEXT("traceEvents"),
        [KEY_SAMPLES] = TEXT("samples"),
    };

    for (int field = 0; key.size && field < KEY_OTHER; field++) {
        if (keys[field].size == key.size && keys[field].data[0] == key.data[0] &&
            text_equal(keys[field], key))
            return field;
    }
    return KEY_OTHER;
}

/* Copies a string into a buffer of `limit` bytes, within the rules of text.h. */
static struct text keep(struct json_event *fields, struct text text, size_t limit, char *buffer)
{
    if (text.size > limit) {
        fields->cut++;
        text = limit == NAME_MAX_BYTES ? text_shorten(text, buffer) : text_cut(text, limit, buffer);
    } else {
        memcpy(buffer, text.data, text.size);
    }
    for (char *nul = buffer; (nul = memchr(nul, 0, text.size - (size_t)(nul - buffer)));)
        *nul = '?';
    return (struct text){buffer, text.size};
}

static void extend_path(struct json_walk *walk, struct text part)
{
    size_t size = MIN(part.size, sizeof walk->path - walk->path_size);

    memcpy(walk->path + walk->path_size, part.data, size);
    walk->path_size += size;
}

/* Nested arguments get keys such as a.b[2]. A member's key is set when it comes. */
static void name_element(struct json_walk *walk)
{
    char index[16];

    if (!walk->levels[walk->depth].is_array)
        return;
    snprintf(index, sizeof index, "[%" PRIu32 "]", walk->levels[walk->depth].index++);
    walk->path_size = walk->levels[walk->depth].path_size;
    extend_path(walk, text_of(index));
}

static void add_argument(struct import *import, struct text text, bool is_number)
{
    struct json_event *fields = &import->fields;
    struct argument argument = {.value.type = VALUE_STRING};
    char key[NAME_MAX_BYTES];
    char string[TEXT_MAX_BYTES];

    if (fields->arguments.count >= MAX_EVENT_ARGUMENTS) {
        import->dropped_arguments++;
        return;
    }
    name_element(&import->walk);
    if (!is_number || !value_number(text, &argument.value))
        argument.value.string = keep(fields, text, sizeof string, string);
    argument.key =
        keep(fields, (struct text){import->walk.path, import->walk.path_size}, sizeof key, key);
    arguments_add(&fields->arguments, &argument);
}

void fields_scalar(struct import *import, struct text text, bool is_number)
{
    const struct json_walk *walk = &import->walk;
    struct json_event *fields = &import->fields;
    enum json_key field = walk->depth == walk->event_depth                       ? walk->field
                          : walk->in_id2 && walk->depth == walk->event_depth + 1 ? walk->id_field
                                                                                 : KEY_OTHER;

    if (walk->args_depth)
        add_argument(import, text.data ? text : TEXT("null"), is_number);
    else if (walk->depth == walk->list_depth)
        import->oddities[ODD_PHASE]++;
    else if (field < KEY_COUNT && text.data)
        fields->value[field] = keep(fields, text, NAME_MAX_BYTES, fields->storage[field]);
}

void fields_key(struct import *import, struct text key)
{
    struct json_walk *walk = &import->walk;

    if (walk->args_depth) {
        walk->path_size = walk->levels[walk->depth].path_size;
        extend_path(walk, walk->depth > walk->args_depth ? TEXT(".") : TEXT(""));
        extend_path(walk, key);
    } else if (walk->depth == walk->event_depth || (walk->depth == 1 && walk->is_wrapper)) {
        walk->field = field_named(key);
        walk->has_keys = true;
    } else if (walk->in_id2) {
        walk->id_field = text_equal(key, TEXT("local"))    ? KEY_LOCAL_ID
                         : text_equal(key, TEXT("global")) ? KEY_GLOBAL_ID
                                                           : KEY_OTHER;
    }
}

void fields_open(struct import *import, bool is_array)
{
    struct json_walk *walk = &import->walk;
    bool in_top_object = walk->depth == 1 && !walk->list_depth;

    import->samples +=
        !is_array && walk->depth == 2 && !walk->list_depth && walk->field == KEY_SAMPLES;
    if (is_array && (walk->depth == 0 || (in_top_object && walk->field == KEY_EVENTS))) {
        walk->list_depth = walk->depth + 1;
        walk->event_depth = 0;
        walk->is_wrapper = in_top_object;
        walk->has_list = true;
    } else if (is_array) {
        import->oddities[ODD_PHASE] += walk->depth == walk->list_depth;
    } else if (walk->depth == 0 || walk->depth == walk->list_depth) { /* an event */
        walk->event_depth = walk->depth + 1;
        walk->has_keys = false;
        memset(import->fields.value, 0, sizeof import->fields.value);
        import->fields.cut = 0;
        import->fields.arguments.size = import->fields.arguments.count = 0;
    } else if (walk->depth == walk->event_depth) {
        walk->in_id2 = walk->field == KEY_ID2;
        walk->args_depth = walk->field == KEY_ARGS ? walk->depth + 1 : 0;
        walk->path_size = 0;
    }
    if (walk->args_depth && walk->depth >= walk->args_depth)
        name_element(walk);
    walk->levels[++walk->depth] = (struct json_level){(uint32_t)walk->path_size, 0, is_array};
}

void fields_close(struct import *import)
{
    struct json_walk *walk = &import->walk;

    if (walk->depth == walk->event_depth) {
        if (walk->has_keys && !import->error)
            records_add(import);
        walk->event_depth = 0;
    } else if (walk->depth == walk->event_depth + 1) {
        walk->args_depth = 0;
        walk->in_id2 = false;
    }
    if (walk->depth == walk->list_depth)
        walk->list_depth = 0;
    walk->is_wrapper &= --walk->depth > 0;
}

/* json-c keeps no text for an integer, and takes several times as long to print one. */
static void add_integer(struct import *import, int64_t number)
{
    char digits[sizeof "-9223372036854775808"];
    char *end = digits + sizeof digits;
    char *start = end;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;

    do
        *--start = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0)
        *--start = '-';
    fields_scalar(import, (struct text){start, (size_t)(end - start)}, true);
}

void fields_value(struct import *import, struct json_object *value)
{
    enum json_type type = json_object_get_type(value);
    struct json_object_iter member;

    if (type == json_type_object) {
        fields_open(import, false);
        json_object_object_foreachC (value, member) {
            fields_key(import, text_of(member.key));
            fields_value(import, member.val);
        }
        fields_close(import);
    } else if (type == json_type_array) {
        fields_open(import, true);
        for (size_t i = 0; i < json_object_array_length(value); i++)
            fields_value(import, json_object_array_get_idx(value, i));
        fields_close(import);
    } else if (type == json_type_int) {
        add_integer(import, json_object_get_int64(value));
    } else {
        /* A real number's user data is its text in the file. NaN, true and null have none. */
        const char *text = json_object_get_userdata(value) ?: json_object_get_string(value);
        size_t size = type == json_type_string ? (size_t)json_object_get_string_len(value)
                                               : text_of(text).size;
        fields_scalar(import, (struct text){text, size}, type == json_type_double);
    }
}
