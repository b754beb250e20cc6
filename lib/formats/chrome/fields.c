/*
 * Gathers yajl's tokens into one event at a time. Events are the objects in a top-level array or
 * in "traceEvents", or else the top-level objects themselves.
 */
#include "lib/formats/chrome/import.h"

#include <inttypes.h>
#include <stdio.h>

static enum json_key field_named(struct text key)
{
#define KEY(literal)                 \
    {                                \
        literal, sizeof(literal) - 1 \
    }
    static const struct text keys[KEY_OTHER] = {
        [KEY_PH] = KEY("ph"),
        [KEY_TS] = KEY("ts"),
        [KEY_PID] = KEY("pid"),
        [KEY_TID] = KEY("tid"),
        [KEY_NAME] = KEY("name"),
        [KEY_CAT] = KEY("cat"),
        [KEY_DUR] = KEY("dur"),
        [KEY_ID] = KEY("id"),
        [KEY_SCOPE] = KEY("scope"),
        [KEY_BP] = KEY("bp"),
        [KEY_BIND_ID] = KEY("bind_id"),
        [KEY_FLOW_IN] = KEY("flow_in"),
        [KEY_FLOW_OUT] = KEY("flow_out"),
        [KEY_ARGS] = KEY("args"),
        [KEY_ID2] = KEY("id2"),
        [KEY_EVENTS] = KEY("traceEvents"),
        [KEY_SAMPLES] = KEY("samples"),
    };
#undef KEY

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
    size_t room = sizeof walk->path - walk->path_size;
    size_t size = part.size < room ? part.size : room;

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

static int on_value(struct import *import, struct text text, bool is_number)
{
    const struct json_walk *walk = &import->walk;
    struct json_event *fields = &import->fields;
    enum json_key field = walk->depth == walk->event_depth                       ? walk->field
                          : walk->in_id2 && walk->depth == walk->event_depth + 1 ? walk->id_field
                                                                                 : KEY_OTHER;

    if (walk->depth == 0)
        return false;
    if (walk->args_depth)
        add_argument(import, text.data ? text : TEXT("null"), is_number);
    else if (walk->depth == walk->list_depth)
        import->oddities[ODD_PHASE]++;
    else if (field < KEY_COUNT && text.data)
        fields->value[field] = keep(fields, text, NAME_MAX_BYTES, fields->storage[field]);
    return true;
}

static int on_null(void *import)
{
    return on_value(import, text_of(NULL), false);
}

static int on_boolean(void *import, int value)
{
    return on_value(import, value ? TEXT("true") : TEXT("false"), false);
}

static int on_number(void *import, const char *digits, size_t size)
{
    return on_value(import, (struct text){digits, size}, true);
}

static int on_string(void *import, const unsigned char *string, size_t size)
{
    return on_value(import, (struct text){(const char *)string, size}, false);
}

static int on_key(void *context, const unsigned char *string, size_t size)
{
    struct json_walk *walk = &((struct import *)context)->walk;
    struct text key = {(const char *)string, size};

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
    return true;
}

static void start_event(struct import *import)
{
    struct json_event *fields = &import->fields;

    import->walk.event_depth = import->walk.depth + 1;
    import->walk.has_keys = false;
    memset(fields->value, 0, sizeof fields->value);
    fields->cut = 0;
    fields->arguments.size = fields->arguments.count = 0;
}

static int descend(struct json_walk *walk, bool is_array)
{
    if (walk->depth == MAX_JSON_DEPTH)
        return false;
    if (walk->args_depth && walk->depth >= walk->args_depth)
        name_element(walk);
    walk->depth++;
    walk->levels[walk->depth].path_size = (uint32_t)walk->path_size;
    walk->levels[walk->depth].index = 0;
    walk->levels[walk->depth].is_array = is_array;
    return true;
}

static int on_object(void *context)
{
    struct import *import = context;
    struct json_walk *walk = &import->walk;

    import->samples += walk->depth == 2 && !walk->list_depth && walk->field == KEY_SAMPLES;
    if (walk->depth == 0 || walk->depth == walk->list_depth) {
        start_event(import);
    } else if (walk->depth == walk->event_depth) {
        walk->in_id2 = walk->field == KEY_ID2;
        walk->args_depth = walk->field == KEY_ARGS ? walk->depth + 1 : 0;
        walk->path_size = 0;
    }
    return descend(walk, false);
}

static int on_array(void *context)
{
    struct import *import = context;
    struct json_walk *walk = &import->walk;
    bool in_top_object = walk->depth == 1 && !walk->list_depth;

    if (walk->depth == 0 || (in_top_object && walk->field == KEY_EVENTS)) {
        walk->list_depth = walk->depth + 1;
        walk->event_depth = 0;
        walk->is_wrapper = in_top_object;
        walk->has_list = true;
    } else if (walk->depth == walk->list_depth) {
        import->oddities[ODD_PHASE]++;
    }
    return descend(walk, true);
}

static int on_close(void *context)
{
    struct import *import = context;
    struct json_walk *walk = &import->walk;

    if (walk->depth == walk->event_depth) {
        if (walk->has_keys)
            records_add(import);
        walk->event_depth = 0;
    } else if (walk->depth == walk->event_depth + 1) {
        walk->args_depth = 0;
        walk->in_id2 = false;
    }
    if (walk->depth == walk->list_depth)
        walk->list_depth = 0;
    walk->is_wrapper &= --walk->depth > 0;
    return !import->error;
}

const yajl_callbacks field_callbacks = {
    .yajl_null = on_null,
    .yajl_boolean = on_boolean,
    .yajl_number = on_number,
    .yajl_string = on_string,
    .yajl_start_map = on_object,
    .yajl_map_key = on_key,
    .yajl_end_map = on_close,
    .yajl_start_array = on_array,
    .yajl_end_array = on_close,
};
