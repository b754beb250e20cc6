#include "lib/flight/dump.h"

#include "lib/base/units.h"
#include "lib/spans/inspect.h"

#include <stdlib.h>
#include <sys/param.h>

#define OWN_SERIAL UINT32_MAX
#define MAX_LATE_BYTES (4 * MIB)

struct late_stack {
    struct late_stack *next;
    struct event event;
    char text[];
};

struct player {
    const struct dump *dump;
    struct builder *builder;
    uint64_t start;
    bool marked[MAX_CAUSES];
};

void dump_add_stack(struct dump *dump, const struct event *event)
{
    size_t size = sizeof(struct late_stack) + event->text.size;

    if (event->time > dump->end)
        return;
    dump->late_bytes += size;
    struct late_stack *late = dump->late_bytes <= MAX_LATE_BYTES ? malloc(size) : NULL;
    if (!late)
        return;
    *late = (struct late_stack){.event = *event};
    late->event.text = text_copy(&(char *){late->text}, event->text);
    *(dump->late_stacks ? &dump->last_late_stack->next : &dump->late_stacks) = late;
    dump->last_late_stack = late;
}

bool dump_is_short(const struct dump *dump)
{
    return dump->clip.whole_from > dump->clip.wanted_from;
}

static void add_blind(const struct player *player, uint64_t from, uint64_t until,
                      const char *reason)
{
    builder_add(player->builder,
                &(struct event){
                    .kind = EVENT_BLIND, .time = from, .until = until, .text = text_of(reason)});
}

static void explain_start(const struct player *player)
{
    const struct clip *clip = &player->dump->clip;

    if (player->start < MIN(clip->wanted_from, clip->whole_from) && clip->has_carried)
        builder_add(player->builder,
                    &(struct event){.kind = EVENT_BLIND,
                                    .time = player->start,
                                    .until = MIN(clip->wanted_from, clip->whole_from),
                                    .text = TEXT("only spans that reach into the window were kept"),
                                    .hint = HINT_CARRIED});
    if (dump_is_short(player->dump))
        add_blind(player, clip->wanted_from, clip->whole_from,
                  "the flight recorder's memory was full; raise --flight-memory");
    if (clip->lacks_state)
        add_blind(player, clip->whole_from, clip->whole_from + 1,
                  "not all that was open at the start of the window fitted; raise --flight-memory");
}

static void mark(struct player *player, size_t index, uint32_t thread)
{
    const struct cause *cause = &player->dump->causes[index];

    player->marked[index] = true;
    builder_add(player->builder,
                &(struct event){.kind = EVENT_SNAPSHOT,
                                .thread = thread,
                                .time = MAX(cause->time, player->dump->clip.whole_from),
                                .name = text_of(cause->text),
                                .hint = HINT_CARRIED});
}

/* A mark goes in among its thread's events, which must stay in order. */
static void mark_before(struct player *player, const struct event *event)
{
    const struct dump *dump = player->dump;
    bool ends_spans =
        event->kind == EVENT_GAP || event->kind == EVENT_EXEC || event->kind == EVENT_THREAD_EXIT;

    if (event->kind >= EVENT_THREAD && !ends_spans)
        return;
    for (size_t i = 0; i < dump->cause_count; i++) {
        const struct cause *cause = &dump->causes[i];

        if (cause->thread == event->thread && cause->thread && !player->marked[i] &&
            event->time > MAX(cause->time, dump->clip.whole_from) &&
            builder_has_thread(player->builder, cause->thread))
            mark(player, i, cause->thread);
    }
}

static void mark_the_rest(struct player *player)
{
    const struct dump *dump = player->dump;
    struct event own = {.kind = EVENT_THREAD,
                        .thread = OWN_SERIAL,
                        .name = TEXT("flight recorder"),
                        .group = TEXT("tracebpf"),
                        .process = OWN_SERIAL,
                        .pid = dump->own_pid,
                        .tid = dump->own_pid};

    for (size_t i = 0; i < dump->cause_count; i++) {
        bool has_thread = builder_has_thread(player->builder, dump->causes[i].thread);

        if (player->marked[i])
            continue;
        if (!has_thread)
            builder_add(player->builder, &own);
        mark(player, i, has_thread ? dump->causes[i].thread : OWN_SERIAL);
    }
}

static void play(void *context, const struct event *event)
{
    struct player *player = context;

    if (event->kind == EVENT_BLIND && event->until && event->until <= player->start)
        return;
    mark_before(player, event);
    if (event->time >= player->start || event->kind >= EVENT_THREAD) {
        builder_add(player->builder, event);
        return;
    }
    /* Such as a pause from long ago. */
    struct event moved = *event;
    moved.time = player->start;
    builder_add(player->builder, &moved);
}

int dump_play(struct dump *dump, struct builder *builder)
{
    struct player player = {.dump = dump, .builder = builder, .start = dump->clip.start};

    for (size_t i = 0; i < dump->cause_count; i++)
        player.marked[i] = dump->causes[i].kind == CAUSE_SNAPSHOT;
    int error = clip_play(&dump->clip, play, &player);
    for (const struct late_stack *late = dump->late_stacks; late; late = late->next)
        builder_add(builder, &late->event);
    explain_start(&player);
    builder_cut_waits(builder, dump->end);
    mark_the_rest(&player);
    if (dump->clip.unplaced)
        builder_add(builder, &(struct event){.kind = EVENT_GAP, .number = dump->clip.unplaced});
    return error;
}

const char *dump_reason(const struct dump *dump)
{
    static const char *const reasons[] = {[CAUSE_SPAN] = "trigger",
                                          [CAUSE_SNAPSHOT] = "snapshot",
                                          [CAUSE_SIGNAL] = "sigusr1",
                                          [CAUSE_DEATH] = "fatal-signal"};

    return reasons[dump->causes[0].kind];
}

void dump_free(struct dump *dump)
{
    if (!dump)
        return;
    clip_free(&dump->clip);
    for (struct late_stack *late; (late = dump->late_stacks); free(late))
        dump->late_stacks = late->next;
    free(dump);
}
