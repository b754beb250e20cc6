/* The second reading: keeps what threads did and waited for, where that overlaps the samples. */
#include "lib/base/sorter.h"
#include "lib/explain/state.h"
#include "lib/model/call_stack.h"

#define MAX_NAME_BYTES (16 * MIB)
#define MAX_CALL_PATHS 131072
#define MAX_CALLERS 64
#define MAX_STATEMENT_THREADS 4096
#define STATEMENT_KEY TEXT("sql")

/* A thread's last statement, which may have taken a lock long before another waits for that. */
struct last_statement {
    struct table_node node;
    uint64_t begin, end;
    uint32_t pid, tid;
    size_t size;
    char text[TEXT_MAX_BYTES];
};

/* NULL for an empty text, or past the cap. */
static const struct name *name_of(struct store *store, struct text text)
{
    struct table *names = &store->findings->detail_names;
    struct name *name =
        text.size ? table_get(names, store->detail_name_bytes < MAX_NAME_BYTES ? SIZE_MAX : 0,
                              sizeof *name, text.data, text.size)
                  : NULL;

    if (name && !name->text.size) {
        name->text = table_key(name);
        store->detail_name_bytes += sizeof *name + text.size;
    }
    return name;
}

static void add_detail(struct store *store, enum detail_kind kind, uint32_t pid, uint32_t tid,
                       struct detail detail)
{
    const struct named_thread *thread = store_thread(store, pid, tid);

    if (!thread || detail.begin >= detail.end || store->error)
        return;
    detail.group = detail_group(kind, thread->number);
    store->error = sorter_add(store->sorter, (struct sort_key){{detail.group, detail.begin}},
                              &detail, sizeof detail);
}

static void blame_other(struct store *store, struct blame *blame, const struct other_thread *other,
                        uint32_t own_pid)
{
    blame->by = name_of(store, other->name);
    blame->by_process = name_of(store, other->process_name);
    blame->pid = other->pid;
    blame->tid = other->tid;
    blame->is_in_other_process = other->pid != own_pid;
}

static void add_part(struct store *store, const struct wait *wait, uint64_t begin, uint64_t end,
                     const struct blame *blame)
{
    uint64_t length = wait->end - wait->begin;
    double scale = (double)later(wait->weight, length) / (double)length;

    if (begin < end)
        add_detail(store, DETAIL_WAIT, wait->pid, wait->tid,
                   (struct detail){0, begin, end, (uint64_t)(scale * (double)(end - begin)),
                                   .blame = *blame});
}

static void on_wait(void *state, const struct wait *wait)
{
    struct store *store = state;
    uint64_t reached = wait->begin;

    if (wait->begin >= wait->end || !store_keeps(store, wait->begin, wait->end))
        return;

    struct text frames = wait->stack ? wait->stack->frames : text_of(NULL);
    const struct blame alone = {BLAME_WAIT,
                                .function = name_of(store, call_stack_own_function(frames)),
                                .call = name_of(store, wait->call), .on = name_of(store, wait->on)};
    if (!alone.function && !alone.call && !alone.on)
        return;
    for (const struct hold *hold = wait->holds; hold; hold = hold->next) {
        struct blame held = alone;

        blame_other(store, &held, &hold->holder, wait->pid);
        held.release = name_of(store, hold->frames);
        held.is_lock = hold->is_lock;
        held.is_last_reader = hold->is_last_reader;
        add_part(store, wait, reached, hold->begin, &alone);
        add_part(store, wait, later(reached, hold->begin), hold->end, &held);
        reached = later(reached, hold->end);
    }
    add_part(store, wait, reached, wait->end, &alone);
}

static void on_stall(void *state, const struct stall *stall)
{
    struct store *store = state;
    struct detail detail = {0, stall->begin, stall->end, stall->time,
                            .blame = {BLAME_STALL, .stall = stall->kind}};

    if (!store_keeps(store, stall->begin, stall->end))
        return;
    if (stall->kind == STALL_RIVAL)
        blame_other(store, &detail.blame, &stall->rival, stall->pid);
    else
        detail.blame.on = name_of(store, stall_title(stall->kind, stall->rival.name));
    store->has_throttling |= stall->kind == STALL_THROTTLED;
    add_detail(store, DETAIL_STALL, stall->pid, stall->tid, detail);
}

static void on_thread_state(void *state, const struct thread_state *stretch)
{
    struct store *store = state;
    enum activity activity = stretch->activity;

    if (store->keeps_states && activity != ACTIVITY_UNKNOWN && activity != ACTIVITY_EXITED &&
        store_keeps(store, stretch->begin, stretch->end))
        add_detail(store, DETAIL_STATE, stretch->pid, stretch->tid,
                   (struct detail){0, stretch->begin, stretch->end,
                                   .state = activity == ACTIVITY_RUNNING    ? TIME_CPU
                                            : activity == ACTIVITY_RUNNABLE ? TIME_RUNNABLE
                                                                            : TIME_BLOCKED});
}

static bool mentions(struct text text, const char *part)
{
    return text.size && memmem(text.data, text.size, part, strlen(part));
}

static const struct name_path *path_of_callers(struct store *store, const struct text *functions,
                                               size_t count)
{
    const struct name_path *parent = NULL;

    while (count--) {
        const struct name *name = name_of(store, functions[count]);
        const void *key[] = {parent, name};
        struct name_path *path = name ? table_get(&store->findings->call_paths, MAX_CALL_PATHS,
                                                  sizeof *path, key, sizeof key)
                                      : NULL;

        if (!path)
            break;
        *path = (struct name_path){path->node, parent, name, parent ? parent->depth + 1 : 0};
        parent = path;
    }
    return parent;
}

static struct text without_template_arguments(struct text function)
{
    const char *open = memchr(function.data, '<', function.size);

    return open && open > function.data
               ? (struct text){function.data, (size_t)(open - function.data)}
               : function;
}

/* Returns false for a sample of our own probes, whose time is the cost of tracing. */
static bool blame_code(struct store *store, struct blame *blame, struct text frames)
{
    struct text functions[MAX_CALLERS], call = text_of(NULL);
    struct text own_file = text_of(NULL);
    bool is_fault = false;
    size_t count = 0;

    for (struct stack_line line; count < MAX_CALLERS && call_stack_next(&frames, &line);) {
        if (line.is_kernel && mentions(line.function, "uprobe"))
            return false;
        own_file = line.is_own && !own_file.data ? line.file : own_file;
        is_fault |= line.is_kernel && (mentions(line.function, "page_fault") ||
                                       mentions(line.function, "handle_mm_fault"));
        if (line.is_own && line.has_symbol)
            functions[count++] = line.function;
        else if (!own_file.data && !line.is_kernel && line.has_symbol)
            call = without_template_arguments(line.function);
    }
    /* Each address would count as a function of its own, and none would stand out. */
    if (!count && own_file.data)
        blame->function = name_of(
            store, text_of(string_format("%.*s (no symbols)",
                                         (int)earlier(own_file.size, NAME_MAX_BYTES), own_file.data)
                               .text));
    else if (count)
        blame->function = name_of(store, functions[0]);
    blame->call = name_of(store, is_fault ? TEXT(ON_PAGE_FAULT) : call);
    blame->callers = path_of_callers(store, functions, count);
    return true;
}

static void on_sample(void *state, const struct sample *sample)
{
    struct store *store = state;
    struct detail detail = {0, sample->time, sample->time + 1, sample->period,
                            .blame.kind = BLAME_CODE};

    if (store_keeps(store, sample->time - earlier(sample->time, sample->period),
                    sample->time + sample->period) &&
        blame_code(store, &detail.blame, sample->frames))
        add_detail(store, DETAIL_SAMPLE, sample->pid, sample->tid, detail);
}

/* Keeps it if it is the last or the one before at some time that is kept, up to `until`. */
static void settle_statement(struct store *store, const struct last_statement *last, uint64_t until)
{
    if (last->size && store_keeps(store, last->begin, until))
        add_detail(store, DETAIL_STATEMENT, last->pid, last->tid,
                   (struct detail){0, last->begin, last->end,
                                   .blame.statement =
                                       name_of(store, (struct text){last->text, last->size})});
}

static void on_measure(void *state, const struct span *span, bool counts)
{
    struct store *store = state;
    const struct argument *sql = span->depth == 1 && counts ? span->arguments : NULL;

    while (sql && !(sql->value.type == VALUE_STRING && text_equal(sql->key, STATEMENT_KEY)))
        sql = sql->next;

    const uint32_t key[] = {span->pid, span->tid};
    struct last_statement *last = sql ? table_get(&store->last_statements, MAX_STATEMENT_THREADS,
                                                  sizeof *last, key, sizeof key)
                                      : NULL;
    if (!last)
        return;
    settle_statement(store, last, span->end);
    last->begin = span->begin;
    last->end = span->end;
    last->pid = span->pid;
    last->tid = span->tid;
    last->size = earlier(sql->value.string.size, sizeof last->text);
    text_copy(&(char *){last->text}, (struct text){sql->value.string.data, last->size});
}

static void on_finish(void *state, UNUSED const struct report *report)
{
    struct store *store = state;

    TABLE_EACH (&store->last_statements, const struct last_statement, last)
        settle_statement(store, last, UINT64_MAX);
}

struct sink details_sink(struct store *store)
{
    static const struct sink_ops with_stacks = {.thread_state = on_thread_state,
                                                .measure = on_measure,
                                                .measure_wait = on_wait,
                                                .stall = on_stall,
                                                .sample = on_sample,
                                                .finish = on_finish};
    static const struct sink_ops without = {.thread_state = on_thread_state, .stall = on_stall};

    return (struct sink){store->findings->totals.has_stacks ? &with_stacks : &without, store};
}
