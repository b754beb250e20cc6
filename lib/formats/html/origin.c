#include "lib/formats/html/page.h"
#include "lib/stream/hosts.h"

#define MAX_ORIGIN_NAMES 1024
#define MAX_TITLED 3

struct origin_name {
    struct table_node node;
    uint64_t weight;
};

static struct origin_name *add_name(struct table *names, struct text text)
{
    struct origin_name *name =
        text.size ? table_get(names, MAX_ORIGIN_NAMES, sizeof *name, text.data, text.size) : NULL;

    if (name)
        name->weight++;
    return name;
}

void origin_add_event(struct trace_origin *origin, const struct event *event)
{
    if (event->kind == EVENT_HOST) {
        add_name(&origin->hosts, event->host.name);
        origin->wall_offset = event->host.wall ? event->host.wall - event->time : 0;
    } else if (event->kind == EVENT_THREAD && event->description.host.data) {
        add_name(&origin->hosts, event->description.host);
        origin->is_merged = true;
    }
}

void origin_add_span(struct trace_origin *origin, const struct span *span)
{
    struct text name = span->process ? task_name_text(&span->process->name) : text_of(NULL);

    name = origin->is_merged ? hosted_bare_name(name) : name;
    if (origin->recent && text_equal(table_key(origin->recent), name))
        origin->recent->weight++;
    else
        origin->recent = add_name(&origin->programs, name);
}

/* "a, b and c", or "a, b and 7 more", by falling weight. */
static struct string list_names(const struct table *names)
{
    const struct origin_name *top[MAX_TITLED + 1] = {0};
    size_t count = table_count(names), shown = count > MAX_TITLED ? MAX_TITLED - 1 : count;
    struct string text = {""};

    TABLE_EACH (names, const struct origin_name, name) {
        size_t at = MAX_TITLED;

        for (; at && (!top[at - 1] || top[at - 1]->weight < name->weight); at--)
            top[at] = top[at - 1];
        top[at] = name;
    }
    for (size_t i = 0; i < shown && top[i]; i++)
        string_append(text.text, "%s%.300s",
                      !i               ? ""
                      : i + 1 == count ? " and "
                                       : ", ",
                      printable(table_key(top[i])).text);
    if (shown < count)
        string_append(text.text, " and %s more", format_count(count - shown).text);
    return text;
}

struct string origin_title(const struct trace_origin *origin)
{
    struct string title = list_names(&origin->programs), hosts = list_names(&origin->hosts);

    return string_format("%.2000s%s%.2000s", *title.text ? title.text : "A trace",
                         *hosts.text ? " on " : "", hosts.text);
}

struct string origin_date(const struct trace_origin *origin, const struct report *report)
{
    time_t start = (time_t)((report->totals->start + origin->wall_offset) / SECOND);
    struct string text = {""};
    struct tm parts;

    if (origin->wall_offset && gmtime_r(&start, &parts))
        strftime(text.text, sizeof text.text, "%Y-%m-%d %H:%M:%S UTC", &parts);
    return text;
}

void origin_free(struct trace_origin *origin)
{
    table_free(&origin->programs);
    table_free(&origin->hosts);
}
