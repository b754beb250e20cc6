/*
 * The builder joins flows by id alone. This file sees each flow event first: it marks ends that lie
 * on different clocks, and keeps apart ids that two hosts each use for flows of their own.
 */
#include "lib/stream/hosts_state.h"

#define MAX_REMEMBERED 65536
#define MAX_SUGGESTED 10

/* The latest end with an id. */
struct crossing {
    struct table_node node;
    uint64_t time;
    struct host_input *input;
    bool is_out, is_joined;
};

static uint64_t private_id(const struct host_input *input, uint64_t id)
{
    return id ^ (input->start * MAX_MERGED + input->index + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static struct crossing *find(const struct hosts *hosts, uint64_t id)
{
    return table_find(&hosts->flows, &id, sizeof id);
}

static void remember(struct host_input *input, const struct event *event, bool is_joined)
{
    struct crossing *end = table_put(&input->hosts->flows, MAX_REMEMBERED, sizeof *end,
                                     &event->flow.id, sizeof event->flow.id);

    if (end)
        *end = (struct crossing){end->node, event->time, input, event->kind == EVENT_FLOW_OUT,
                                 is_joined};
}

static bool is_under_way(const struct crossing *end)
{
    return end && end->is_out && !end->is_joined;
}

/* One FLOW_OUT can feed many FLOW_INs, so it applies until its id is sent anew. */
static bool still_stands(const struct crossing *own, const struct crossing *shared)
{
    return own && own->is_out && (!own->is_joined || !shared || shared->time < own->time);
}

static void choose_id(struct host_input *input, struct event *event)
{
    struct hosts *hosts = input->hosts;
    uint64_t own = private_id(input, event->flow.id);
    const struct crossing *shared = find(hosts, event->flow.id);

    if (event->kind == EVENT_FLOW_IN) {
        event->flow.id = still_stands(find(hosts, own), shared) ? own : event->flow.id;
    } else if (is_under_way(shared) && shared->input != input) {
        event->flow.id = own;
        hosts->clashes++;
    } else if (is_under_way(find(hosts, own))) {
        find(hosts, own)->is_joined = true; /* it is no longer its host's latest */
    }
}

static void measure(struct host_input *sender, const struct host_input *receiver, int64_t took)
{
    struct route *route = &sender->routes[receiver->index];

    if (route->count++ == 0 || took < route->quickest)
        route->quickest = took;
    route->early += took < 0;
}

void crossings_add(struct host_input *input, struct event *event)
{
    bool is_out = event->kind == EVENT_FLOW_OUT;

    /* JSON numbers its arrows afresh in each file. */
    if (!input->shares_flows) {
        event->flow.id = private_id(input, event->flow.id);
        return;
    }
    choose_id(input, event);
    struct crossing *other = find(input->hosts, event->flow.id);
    bool joins = other && other->is_out != is_out;

    if (joins && (other->input->boot != input->boot || other->input->shift != input->shift)) {
        int64_t since = (int64_t)event->time - (int64_t)other->time;

        event->flow.crosses_clocks = true;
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
static void suggest_offset(const struct host_input *sender, const struct host_input *receiver)
{
    const struct route *there = &sender->routes[receiver->index];
    const struct route *back = &receiver->routes[sender->index];
    wide_time least = -(wide_time)there->quickest;
    wide_time guess = back->count && back->quickest > least ? (least + back->quickest) / 2 : least;
    wide_time rounded = (guess / MICROSECOND + 1) * MICROSECOND;

    WARN_OF(receiver,
            "%s of %s flow%s from %s arrived before being sent, by up to %s; if the clocks "
            "differ, add --offset %s=%s",
            format_count(there->early).text, format_count(there->count).text, plural(there->count),
            sender->trace->name, format_time((uint64_t)least).text, receiver->trace->name,
            clocks_offset(receiver->trace->offset + rounded).text);
}

void crossings_warn_of_skew(const struct hosts *hosts)
{
    size_t skewed = 0;

    for (size_t from = 0; from < hosts->count; from++) {
        for (size_t to = 0; to < hosts->count; to++) {
            if (hosts->inputs[from].routes[to].early && ++skewed <= MAX_SUGGESTED)
                suggest_offset(&hosts->inputs[from], &hosts->inputs[to]);
        }
    }
    if (skewed > MAX_SUGGESTED)
        observer_warn(hosts->observer, "flows arrive early between %zu more pairs of traces",
                      skewed - MAX_SUGGESTED);
    if (hosts->clashes)
        observer_warn(
            hosts->observer,
            "%s flow%s began while another trace had the same id under way, and stayed within "
            "one trace; give flows that cross hosts ids that no other flow has",
            format_count(hosts->clashes).text, plural(hosts->clashes));
}
