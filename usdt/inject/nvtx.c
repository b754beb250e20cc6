/* SPDX-License-Identifier: MIT */
/*
 * The tool's side of NVTX 3. Each module that has NVTX compiled in loads this library at its first
 * call, and hands over tables for us to fill. Numbers and layouts are those of its ABI.
 */
#include "usdt/inject/stack.h"

#include <pthread.h>
#include <stdatomic.h>
#include <wchar.h>

#define EXPORT_CALLBACKS 1
#define MODULE_CORE 1
#define MODULE_CORE2 5
#define EXTENSION_PAYLOAD 2
#define EXTENSION_PAYLOAD_MAJOR 1

#define NARROW_SIZE (NAME_SIZE + 3) /* so that a whole character can pass the limit */

enum message_type {
    MESSAGE_NARROW = 1,
    MESSAGE_WIDE,
    MESSAGE_REGISTERED
};

enum payload_type {
    PAYLOAD_U64 = 1,
    PAYLOAD_I64,
    PAYLOAD_DOUBLE,
    PAYLOAD_U32,
    PAYLOAD_I32,
    PAYLOAD_FLOAT
};

struct attributes {
    uint16_t version, size;
    uint32_t category;
    int32_t color_type;
    uint32_t color;
    int32_t payload_type, reserved;
    union {
        uint64_t u64;
        int64_t i64;
        double real;
        uint32_t u32;
        int32_t i32;
        float single;
    } payload;
    int32_t message_type;
    const void *message;
};

typedef void (*callback)(void);

struct callback_export {
    size_t size;
    int (*get_table)(int module, callback ***table, unsigned *count);
};

struct extension {
    uint16_t version, size, module, compatibility;
    size_t segment_count;
    struct {
        size_t id, slot_count;
        callback *slots;
    } * segments;
};

/* A note, with room for the name if that had to be converted. */
struct event {
    struct note note;
    char narrow[NARROW_SIZE];
};

static const struct domain default_domain;

static const struct domain *or_default(const struct domain *domain)
{
    return domain ? domain : &default_domain;
}

/* To UTF-8, whatever the locale. */
static const char *narrow(const wchar_t *wide, char buffer[NARROW_SIZE])
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t size = 0;

    if (!wide)
        return NULL;
    for (; *wide && size < NAME_SIZE - 1; wide++) {
        uint32_t code = (uint32_t)*wide;

        if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
            code = 0xfffd;
        int tails = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        buffer[size++] = (char)(leads[tails] | code >> 6 * tails);
        while (tails--)
            buffer[size++] = (char)(0x80 | (code >> 6 * tails & 0x3f));
    }
    buffer[size] = 0;
    return buffer;
}

#define NARROW(wide) narrow(wide, (char[NARROW_SIZE]){0})

static struct value payload_of(const struct attributes *from)
{
    switch (from->payload_type) {
    case PAYLOAD_U64:
        return value_unsigned("payload", from->payload.u64);
    case PAYLOAD_I64:
        return value_signed("payload", from->payload.i64);
    case PAYLOAD_DOUBLE:
        return value_real("payload", from->payload.real);
    case PAYLOAD_U32:
        return value_signed("payload", from->payload.u32);
    case PAYLOAD_I32:
        return value_signed("payload", from->payload.i32);
    case PAYLOAD_FLOAT:
        return value_real("payload", from->payload.single);
    default:
        return (struct value){0};
    }
}

static struct value category_of(const struct domain *domain, uint32_t category)
{
    const char *_Atomic *name = registry_find(&(struct key){KEY_NVTX_CATEGORY, domain, {category}});

    return name ? value_text("category", *name) : value_signed("category", category);
}

static const struct note *describe(struct event *event, const struct domain *domain,
                                   const struct attributes *from)
{
    struct note *note = &event->note;

    *note = (struct note){.domain = or_default(domain)};
    if (!from)
        return note;
    if (from->message_type == MESSAGE_WIDE)
        note->name = narrow(from->message, event->narrow);
    else if (from->message_type == MESSAGE_NARROW || from->message_type == MESSAGE_REGISTERED)
        note->name = from->message;
    if (!TRACEBPF_ENABLED())
        return note;
    note->values[0] = payload_of(from);
    if (from->category)
        note->values[1] = category_of(note->domain, from->category);
    return note;
}

static void domain_mark(const struct domain *domain, const struct attributes *attributes)
{
    struct event event;

    marker_instant(describe(&event, domain, attributes));
}

static uint64_t domain_start(const struct domain *domain, const struct attributes *attributes)
{
    struct key key = {KEY_NVTX_RANGE, NULL, {marker_new_id()}};
    struct event event;

    range_start(&key, describe(&event, domain, attributes), false);
    return key.id[0];
}

static void end(uint64_t id)
{
    range_end(&(struct key){KEY_NVTX_RANGE, NULL, {id}});
}

static void domain_end(__attribute__((unused)) const struct domain *domain, uint64_t id)
{
    end(id);
}

static int domain_push(const struct domain *domain, const struct attributes *attributes)
{
    struct event event;

    return stack_push(describe(&event, domain, attributes), 0);
}

static int domain_pop(const struct domain *domain)
{
    return stack_pop(or_default(domain));
}

static int pop(void)
{
    return domain_pop(NULL);
}

/* The default domain's forms of a call: with attributes, a string, or a wide string. */
#define PLAIN_FORMS(type, verb, give)                                                        \
    static type verb(const struct attributes *attributes)                                    \
    {                                                                                        \
        give domain_##verb(NULL, attributes);                                                \
    }                                                                                        \
    static type verb##_narrow(const char *message)                                           \
    {                                                                                        \
        give verb(&(struct attributes){.message_type = MESSAGE_NARROW, .message = message}); \
    }                                                                                        \
    static type verb##_wide(const wchar_t *message)                                          \
    {                                                                                        \
        give verb(&(struct attributes){.message_type = MESSAGE_WIDE, .message = message});   \
    }

PLAIN_FORMS(void, mark, )
PLAIN_FORMS(uint64_t, start, return )
PLAIN_FORMS(int, push, return )

static void domain_name_category(const struct domain *domain, uint32_t category, const char *name)
{
    struct key key = {KEY_NVTX_CATEGORY, or_default(domain), {category}};
    const char *kept = registry_string(name);
    const char *_Atomic *slot = kept ? registry_keep(&key, &kept, sizeof kept) : NULL;

    if (slot)
        *slot = kept;
}

static void domain_name_category_wide(const struct domain *domain, uint32_t category,
                                      const wchar_t *name)
{
    domain_name_category(domain, category, NARROW(name));
}

static void name_category(uint32_t category, const char *name)
{
    domain_name_category(NULL, category, name);
}

static void name_category_wide(uint32_t category, const wchar_t *name)
{
    name_category(category, NARROW(name));
}

/* Programs often pass pthread_self() where a kernel id is due. */
static void name_thread(uint32_t tid, const char *name)
{
    thread_name_set(tid == (uint32_t)pthread_self() ? 0 : tid, name);
}

static void name_thread_wide(uint32_t tid, const wchar_t *name)
{
    name_thread(tid, NARROW(name));
}

/* A string's handle is its lasting copy. */
static const char *register_string(__attribute__((unused)) const struct domain *domain,
                                   const char *string)
{
    return registry_string(string);
}

static const char *register_string_wide(const struct domain *domain, const wchar_t *string)
{
    return register_string(domain, NARROW(string));
}

static const struct domain *create_domain(const char *name)
{
    return domain_named(KEY_NVTX_DOMAIN, name);
}

static const struct domain *create_domain_wide(const wchar_t *name)
{
    return create_domain(NARROW(name));
}

/* NVTX makes no-ops of the calls that are left out. */
static const callback core[] = {
    [1] = (callback)mark,
    [2] = (callback)mark_narrow,
    [3] = (callback)mark_wide,
    [4] = (callback)start,
    [5] = (callback)start_narrow,
    [6] = (callback)start_wide,
    [7] = (callback)end,
    [8] = (callback)push,
    [9] = (callback)push_narrow,
    [10] = (callback)push_wide,
    [11] = (callback)pop,
    [12] = (callback)name_category,
    [13] = (callback)name_category_wide,
    [14] = (callback)name_thread,
    [15] = (callback)name_thread_wide,
};

static const callback core2[] = {
    [1] = (callback)domain_mark,
    [2] = (callback)domain_start,
    [3] = (callback)domain_end,
    [4] = (callback)domain_push,
    [5] = (callback)domain_pop,
    [8] = (callback)domain_name_category,
    [9] = (callback)domain_name_category_wide,
    [10] = (callback)register_string,
    [11] = (callback)register_string_wide,
    [12] = (callback)create_domain,
    [13] = (callback)create_domain_wide,
};

static bool fill(const struct callback_export *export, int module, const callback *ours,
                 size_t count)
{
    callback **table = NULL;
    unsigned slots = 0;

    if (!export->get_table(module, &table, &slots) || !table)
        return false;
    for (size_t i = 0; i < count && i < slots; i++) {
        if (ours[i] && table[i])
            *table[i] = ours[i];
    }
    return true;
}

/* Returns non-zero for success. */
int InitializeInjectionNvtx2(const void *(*get_export)(uint32_t id))
{
    const struct callback_export *export = get_export(EXPORT_CALLBACKS);

    if (!export || export->size < sizeof *export ||
        !fill(export, MODULE_CORE, core, COUNT_OF(core)))
        return 0;
    fill(export, MODULE_CORE2, core2, COUNT_OF(core2));
    return 1;
}

/*
 * The payload extension's events keep their names in structures that we do not read. They are
 * still followed, as a program may end them with the plain calls.
 */
static void mark_unnamed(const struct domain *domain)
{
    domain_mark(domain, NULL);
}

static int push_unnamed(const struct domain *domain)
{
    return domain_push(domain, NULL);
}

static uint64_t start_unnamed(const struct domain *domain)
{
    return domain_start(domain, NULL);
}

/* Also untraced: the Python binding asks once, and a tracer may come later. */
static uint8_t is_enabled(void)
{
    return 1;
}

int InitializeInjectionNvtxExtension(const struct extension *extension)
{
    static const callback ours[] = {
        [2] = (callback)mark_unnamed,  [3] = (callback)push_unnamed, [4] = (callback)domain_pop,
        [5] = (callback)start_unnamed, [6] = (callback)domain_end,   [7] = (callback)is_enabled,
    };

    if (extension->module != EXTENSION_PAYLOAD ||
        extension->compatibility >> 8 != EXTENSION_PAYLOAD_MAJOR || !extension->segment_count)
        return 1;
    for (size_t i = 0; i < COUNT_OF(ours) && i < extension->segments->slot_count; i++) {
        if (ours[i])
            extension->segments->slots[i] = ours[i];
    }
    return 1;
}
