#include "lib/pipeline/keys.h"

#include "lib/base/nearest.h"
#include "lib/base/units.h"

#define MAX_SEEN 4096

struct seen_key {
    struct table_node node;
    char name[NAME_MAX_BYTES + 1];
};

static void want(struct key_search *search, const struct query_key *key)
{
    if (key->kind == QUERY_ARGUMENT)
        search->missing[search->missing_count++] = key->name;
}

bool key_search_start(struct key_search *search, const struct filter *filter)
{
    for (size_t i = 0; i < filter->by.count; i++)
        want(search, &filter->by.keys[i]);
    for (size_t i = 0; i < filter->where.count; i++)
        want(search, &filter->where.list[i].key);
    for (size_t i = 0; i < filter->where.count; i++) {
        const struct condition *condition = &filter->where.list[i];

        if (condition->key.kind == QUERY_NAME && condition->relation == RELATION_MATCHES)
            search->missing_name = condition->glob;
    }
    if (!search->missing_name.data && filter->only.count)
        search->missing_name = text_of(filter->only.words[0]);
    return search->missing_count || search->missing_name.data;
}

static void see(struct key_search *search, const struct argument *argument)
{
    for (; argument; argument = argument->next) {
        struct text key = argument->key;
        struct seen_key *seen =
            table_get(&search->seen, MAX_SEEN, sizeof *seen, key.data, key.size);

        if (seen)
            memcpy(seen->name, key.data, earlier(key.size, NAME_MAX_BYTES));
        for (size_t i = search->missing_count; i--;) {
            if (text_equal(search->missing[i], key))
                search->missing[i] = search->missing[--search->missing_count];
        }
    }
}

static void see_name(struct key_search *search, const struct span *span, bool counts)
{
    size_t known = table_count(&search->names);
    struct seen_key *seen =
        table_get(&search->names, MAX_SEEN, sizeof *seen, span->name.data, span->name.size);

    if (seen)
        memcpy(seen->name, span->name.data, earlier(span->name.size, NAME_MAX_BYTES));
    if (counts || !seen ||
        (table_count(&search->names) > known && (text_matches(search->missing_name, span->name) ||
                                                 text_matches(search->missing_name, span->group))))
        search->missing_name = text_of(NULL);
}

static void on_measure(void *state, const struct span *span, bool counts)
{
    struct key_search *search = state;

    if (search->missing_name.data)
        see_name(search, span, counts);
    if (search->missing_count) {
        see(search, span->key);
        see(search, span->arguments);
    }
}

struct sink key_search_sink(struct key_search *search)
{
    static const struct sink_ops ops = {.measure = on_measure};

    return (struct sink){&ops, search};
}

struct string key_search_complaint(const struct key_search *search)
{
    static const char *const own[] = {"text",   "thread", "process", "cgroup",
                                      "parent", "name",   "duration"};

    if (!search->missing_count)
        return (struct string){""};

    struct string key =
        string_format("%.*s", (int)search->missing[0].size, search->missing[0].data);
    struct nearest nearest = {.wanted = key.text};
    TABLE_EACH (&search->seen, const struct seen_key, seen)
        nearest_add(&nearest, seen->name);
    for (size_t i = 0; i < COUNT_OF(own); i++)
        nearest_add(&nearest, own[i]);
    return string_format("no span has the key '%.255s'; the nearest are %.1000s", key.text,
                         nearest_list(&nearest).text);
}

struct string key_search_unknown_name(const struct key_search *search)
{
    if (!search->missing_name.data || !table_count(&search->names))
        return (struct string){""};

    struct string name =
        string_format("%.*s", (int)search->missing_name.size, search->missing_name.data);
    struct nearest nearest = {.wanted = name.text};
    TABLE_EACH (&search->names, const struct seen_key, seen)
        nearest_add(&nearest, seen->name);
    return string_format("no span is named '%.255s'; the nearest are %.1000s", name.text,
                         nearest_list(&nearest).text);
}

void key_search_free(struct key_search *search)
{
    table_free(&search->names);
    table_free(&search->seen);
}
