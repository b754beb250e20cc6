/* SPDX-License-Identifier: MIT */
/* The collector's side of ITT: its handles, tasks, regions, frames and events. */
#include "usdt/inject/itt.h"

#include "usdt/inject/stack.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define PREFIX "__itt_"
#define SCOPE_HOST 1
#define UNUSED __attribute__((unused))

static const struct domain no_domain;
static atomic_bool detached;

const struct domain *itt_domain_of(struct itt_domain *handle)
{
    if (!handle)
        return &no_domain;
    if (!handle->ours)
        handle->ours = domain_named(KEY_ITT_DOMAIN, handle->name);
    return handle->ours;
}

/* Callers read `enabled` without a test for NULL, so there is always a handle. */
static struct itt_domain *domain_create(const char *name)
{
    static struct itt_domain disabled;
    struct itt_domain first = {.enabled = 1, .name = registry_string(name)};
    struct itt_domain *handle =
        registry_keep(&(struct key){KEY_ITT_DOMAIN_HANDLE, first.name, {0}}, &first, sizeof first);

    return handle ? handle : &disabled;
}

static struct itt_string *string_handle_create(const char *text)
{
    struct itt_string first = {.text = registry_string(text)};
    struct key key = {KEY_ITT_STRING_HANDLE, first.text, {0}};

    return first.text ? registry_keep(&key, &first, sizeof first) : NULL;
}

#define NOTE(handle, text) (&(struct note){.domain = itt_domain_of(handle), .name = (text)})

static void task_begin(struct itt_domain *domain, struct itt_id id, UNUSED struct itt_id parent,
                       const struct itt_string *name)
{
    stack_push(NOTE(domain, itt_text(name)), itt_tag(id));
}

static void task_begin_fn(struct itt_domain *domain, struct itt_id id, UNUSED struct itt_id parent,
                          void *function)
{
    char address[sizeof "0x" + 2 * sizeof function];
    Dl_info found;
    bool named = TRACEBPF_ENABLED() && dladdr(function, &found) && found.dli_sname;

    snprintf(address, sizeof address, "%p", function);
    stack_push(NOTE(domain, named ? found.dli_sname : address), itt_tag(id));
}

/* Its time comes from the program's own clock, so ours would be wrong. */
static void task_begin_ex(struct itt_domain *domain)
{
    stack_push_unseen(itt_domain_of(domain));
}

static void task_end(struct itt_domain *domain)
{
    stack_pop(itt_domain_of(domain));
}

static void marker(struct itt_domain *domain, UNUSED struct itt_id id,
                   const struct itt_string *name)
{
    marker_instant(NOTE(domain, itt_text(name)));
}

static struct key key_of(enum key_kind kind, struct itt_domain *domain, const struct itt_id *id)
{
    struct key key = {kind, itt_domain_of(domain), {0}};

    if (id)
        memcpy(key.id, id->words, sizeof key.id);
    return key;
}

static void start_keyed(enum key_kind kind, struct itt_domain *domain, const struct itt_id *id,
                        const char *name)
{
    struct key key = key_of(kind, domain, id);

    /* ITT ignores a region or frame that is open already. */
    range_start(&key, NOTE(domain, name), kind == KEY_ITT_TASK);
}

static void end_keyed(enum key_kind kind, struct itt_domain *domain, const struct itt_id *id)
{
    struct key key = key_of(kind, domain, id);

    range_end(&key);
}

static void task_begin_overlapped(struct itt_domain *domain, struct itt_id id,
                                  UNUSED struct itt_id parent, const struct itt_string *name)
{
    start_keyed(KEY_ITT_TASK, domain, &id, itt_text(name));
}

static void task_end_overlapped(struct itt_domain *domain, struct itt_id id)
{
    end_keyed(KEY_ITT_TASK, domain, &id);
}

static void region_begin(struct itt_domain *domain, struct itt_id id, UNUSED struct itt_id parent,
                         const struct itt_string *name)
{
    start_keyed(KEY_ITT_REGION, domain, &id, itt_text(name));
}

static void region_end(struct itt_domain *domain, struct itt_id id)
{
    end_keyed(KEY_ITT_REGION, domain, &id);
}

static void frame_begin(struct itt_domain *domain, const struct itt_id *id)
{
    start_keyed(KEY_ITT_FRAME, domain, id, "frame");
}

static void frame_end(struct itt_domain *domain, const struct itt_id *id)
{
    end_keyed(KEY_ITT_FRAME, domain, id);
}

/* An event's handle is a number. */
static int event_create(const char *name, int size)
{
    static atomic_int last;
    char copy[NAME_SIZE];

    snprintf(copy, sizeof copy, "%.*s", size > 0 ? size : -1, name ? name : "");
    const char *kept = registry_string(copy);
    struct key key = {KEY_ITT_EVENT_NUMBER, kept, {0}};
    const int *number = registry_find(&key);
    if (number)
        return *number;
    int fresh = ++last;
    registry_keep(&(struct key){KEY_ITT_EVENT_NAME, NULL, {(uint64_t)fresh}}, &kept, sizeof kept);
    number = registry_keep(&key, &fresh, sizeof fresh);
    return number ? *number : fresh;
}

static struct key event_key(int event)
{
    return (struct key){KEY_ITT_EVENT, NULL, {(uint64_t)event, (uint64_t)pthread_self()}};
}

static int event_start(int event)
{
    const char **name = registry_find(&(struct key){KEY_ITT_EVENT_NAME, NULL, {(uint64_t)event}});
    struct key key = event_key(event);

    if (name)
        range_start(&key, NOTE(NULL, *name), true);
    return 0;
}

static int event_end(int event)
{
    struct key key = event_key(event);

    range_end(&key);
    return 0;
}

static void thread_set_name(const char *name)
{
    thread_name_set(0, name);
}

static void pause_all(void)
{
    TRACEBPF_PAUSE();
}

static void resume_all(void)
{
    if (!detached)
        TRACEBPF_RESUME();
}

static void pause_scoped(int scope)
{
    if (scope & SCOPE_HOST)
        pause_all();
}

static void resume_scoped(int scope)
{
    if (scope & SCOPE_HOST)
        resume_all();
}

static void detach(void)
{
    detached = true;
    pause_all();
}

static const struct itt_function functions[] = {
    ITT_FUNCTION("domain_create", domain_create),
    ITT_FUNCTION("string_handle_create", string_handle_create),
    ITT_FUNCTION("task_begin", task_begin),
    ITT_FUNCTION("task_begin_fn", task_begin_fn),
    ITT_FUNCTION("task_begin_ex", task_begin_ex),
    ITT_FUNCTION("task_begin_fn_ex", task_begin_ex),
    ITT_FUNCTION("task_end", task_end),
    ITT_FUNCTION("task_end_ex", task_end),
    ITT_FUNCTION("task_begin_overlapped", task_begin_overlapped),
    ITT_FUNCTION("task_end_overlapped", task_end_overlapped),
    ITT_FUNCTION("region_begin", region_begin),
    ITT_FUNCTION("region_end", region_end),
    ITT_FUNCTION("frame_begin_v3", frame_begin),
    ITT_FUNCTION("frame_end_v3", frame_end),
    ITT_FUNCTION("marker", marker),
    ITT_FUNCTION("event_create", event_create),
    ITT_FUNCTION("event_start", event_start),
    ITT_FUNCTION("event_end", event_end),
    ITT_FUNCTION("thread_set_name", thread_set_name),
    ITT_FUNCTION("pause", pause_all),
    ITT_FUNCTION("resume", resume_all),
    ITT_FUNCTION("pause_scoped", pause_scoped),
    ITT_FUNCTION("resume_scoped", resume_scoped),
    ITT_FUNCTION("detach", detach),
    {0},
};

static itt_callback look_up(const struct itt_function *list, const char *name)
{
    while (list->name && strcmp(list->name, name) != 0)
        list++;
    return list->function;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the name that ITT looks up */
void __itt_api_init(struct itt_module *module, int groups)
{
    for (struct itt_slot *slot = module->slots; slot->name; slot++) {
        itt_callback ours = NULL;

        if (slot->group & groups && strncmp(slot->name, PREFIX, strlen(PREFIX)) == 0) {
            ours = look_up(functions, slot->name + strlen(PREFIX));
            ours = ours ? ours : look_up(itt_value_functions, slot->name + strlen(PREFIX));
        }
        *slot->pointer = ours ? ours : slot->fallback;
    }
}
