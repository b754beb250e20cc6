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
    return search->missing_count;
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

static void on_measure(void *state, const struct span *span, UNUSED bool counts)
{
    struct key_search *search = state;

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
    static const char *const own[] = {"text", "thread", "process", "parent", "name", "duration"};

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

void key_search_free(struct key_search *search)
{
    table_free(&search->seen);
}
