/*
 * The builder joins flows by id alone. This follows it one step ahead, to tell it which ends lie on
 * different clocks, and to keep apart ids that two hosts each use for flows of their own.
 */
#include "lib/stream/merge_state.h"

#define MAX_REMEMBERED 65536
#define MAX_ADVISED 10

/* The latest end with an id. */
struct crossing {
    struct table_node node;
    uint64_t id, time;
    struct input *input;
    bool is_out, is_joined;
};

static uint64_t private_id(const struct input *input, uint64_t id)
{
    return id ^ (input->feed.start * MAX_MERGED + input->index + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static struct crossing *find(const struct merge *merge, uint64_t id)
{
    return table_find(&merge->flows, &id, sizeof id);
}

static void remember(struct input *input, const struct event *event, bool is_joined)
{
    struct table *table = &input->merge->flows;
    struct crossing *end = find(input->merge, event->number);

    if (!end && table_count(table) == MAX_REMEMBERED)
        end = table_oldest(table);
    if (end)
        table_remove(table, end);
    else if (!(end = malloc(sizeof *end)))
        return;
    *end = (struct crossing){.id = event->number,
                             .time = event->time,
                             .input = input,
                             .is_out = event->kind == EVENT_FLOW_OUT,
                             .is_joined = is_joined};
    if (!table_add(table, end, &end->id, sizeof end->id))
        free(end);
}

static bool is_under_way(const struct crossing *end)
{
    return end && end->is_out && !end->is_joined;
}

/* One sending can have many arrivals, so it stands until its id is sent anew. */
static bool still_stands(const struct crossing *own, const struct crossing *shared)
{
    return own && own->is_out && (!own->is_joined || !shared || shared->time < own->time);
}

static void choose_id(struct input *input, struct event *event)
{
    struct merge *merge = input->merge;
    uint64_t own = private_id(input, event->number);
    const struct crossing *shared = find(merge, event->number);

    if (event->kind == EVENT_FLOW_IN) {
        event->number = still_stands(find(merge, own), shared) ? own : event->number;
    } else if (is_under_way(shared) && shared->input != input) {
        event->number = own;
        merge->clashes++;
    } else if (is_under_way(find(merge, own))) {
        find(merge, own)->is_joined = true; /* it is no longer its host's latest */
    }
}

static void measure(struct input *sender, const struct input *receiver, int64_t took)
{
    struct route *route = &sender->routes[receiver->index];

    if (route->count++ == 0 || took < route->quickest)
        route->quickest = took;
    route->early += took < 0;
}

void crossings_add(struct input *input, struct event *event)
{
    bool is_out = event->kind == EVENT_FLOW_OUT;

    /* JSON numbers its arrows afresh in each file. */
    if (!input->shares_flows) {
        event->number = private_id(input, event->number);
        return;
    }
    choose_id(input, event);
    struct crossing *other = find(input->merge, event->number);
    bool joins = other && other->is_out != is_out;

    if (joins && (other->input->boot != input->boot || other->input->shift != input->shift)) {
        int64_t since = (int64_t)event->time - (int64_t)other->time;

        event->hint = HINT_PAIRED;
        if (is_out)
            measure(input, other->input, -since);
        else
            measure(other->input, input, since);
    }
    if (joins && !is_out)
        other->is_joined = true;
    else
        remember(input, event, joins);
}

/* With flows both ways, the best guess makes the quickest of each take equally long. */
static void advise(const struct input *sender, const struct input *receiver)
{
    const struct route *there = &sender->routes[receiver->index];
    const struct route *back = &receiver->routes[sender->index];
    wide_time least = -(wide_time)there->quickest;
    wide_time guess = back->count && back->quickest > least ? (least + back->quickest) / 2 : least;
    wide_time rounded = (guess / MICROSECOND + 1) * MICROSECOND;

    merge_say(sender->merge, receiver, MESSAGE_WARNING,
              "%s of %s flow%s from %s arrived before being sent, by up to %s; if the clocks "
              "differ, add --offset %s=%s",
              format_count(there->early).text, format_count(there->count).text,
              plural(there->count), sender->given->name, format_time((uint64_t)least).text,
              receiver->given->name, clocks_offset(receiver->given->offset + rounded).text);
}

void crossings_advise(const struct merge *merge)
{
    size_t skewed = 0;

    for (size_t from = 0; from < merge->count; from++) {
        for (size_t to = 0; to < merge->count; to++) {
            if (merge->inputs[from].routes[to].early && ++skewed <= MAX_ADVISED)
                advise(&merge->inputs[from], &merge->inputs[to]);
        }
    }
    if (skewed > MAX_ADVISED)
        merge_say(merge, NULL, MESSAGE_WARNING,
                  "flows arrive early between %zu more pairs of traces", skewed - MAX_ADVISED);
    if (merge->clashes)
        merge_say(
            merge, NULL, MESSAGE_WARNING,
            "%s flow%s began while another trace had the same id under way, and stayed within "
            "one trace; give flows that cross hosts ids that no other flow has",
            format_count(merge->clashes).text, plural(merge->clashes));
}
