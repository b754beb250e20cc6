#include "lib/base/units.h"
#include "lib/flight/window.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#define OWN_SERIAL UINT32_MAX
#define MAX_LATE_BYTES (16 * MIB)

struct dump_player {
    const struct dump *dump;
    struct pipeline *pipeline;
    uint64_t start;
    bool marked[MAX_CAUSES];
};

void dump_add_stack(struct dump *dump, const struct event *event)
{
    uint64_t time = event->kind == EVENT_DEADLOCK ? event->deadlock.since : event->time;

    if (time <= dump->end &&
        (dump->late_bytes += sizeof *event + event_storage_size(event)) <= MAX_LATE_BYTES)
        batch_add_copy(&dump->late_stacks, event);
}

bool dump_is_short(const struct dump *dump)
{
    return dump->clip.whole_from > dump->clip.wanted_from;
}

static void add_blind(const struct dump_player *player, uint64_t from, uint64_t until,
                      const char *reason)
{
    pipeline_add(player->pipeline, &EVENT(EVENT_BLIND, 0, from,
                                          .blind = {.reason = text_of(reason), .until = until}));
}

static void explain_start(const struct dump_player *player)
{
    const struct clip *clip = &player->dump->clip;

    if (player->start < MIN(clip->wanted_from, clip->whole_from) && clip->has_replayed)
        pipeline_add(
            player->pipeline,
            &EVENT(EVENT_BLIND, 0, player->start,
                   .blind = {.reason = TEXT("only spans that reach into the window were kept"),
                             .until = MIN(clip->wanted_from, clip->whole_from),
                             .is_before_window = true}));
    if (dump_is_short(player->dump))
        add_blind(player, clip->wanted_from, clip->whole_from,
                  "the flight recorder's memory was full; raise --flight-memory");
    if (clip->lacks_state)
        add_blind(player, clip->whole_from, clip->whole_from + 1,
                  "not all that was open at the start of the window fitted; raise --flight-memory");
}

static void mark(struct dump_player *player, size_t index, uint32_t thread)
{
    const struct cause *cause = &player->dump->causes[index];

    player->marked[index] = true;
    pipeline_add(player->pipeline,
                 &EVENT(EVENT_SNAPSHOT, thread, MAX(cause->time, player->dump->clip.whole_from),
                        .is_replayed = true, .snapshot = text_of(cause->text)));
}

/* A mark goes in among its thread's events, which must stay in order. */
static void mark_before(struct dump_player *player, const struct event *event)
{
    const struct dump *dump = player->dump;
    bool ends_spans =
        event->kind == EVENT_GAP || event->kind == EVENT_EXEC || event->kind == EVENT_THREAD_EXIT;

    if (!event_is_marker(event) && !ends_spans)
        return;
    for (size_t i = 0; i < dump->cause_count; i++) {
        const struct cause *cause = &dump->causes[i];

        if (cause->thread == event->thread && cause->thread && !player->marked[i] &&
            event->time > MAX(cause->time, dump->clip.whole_from) &&
            pipeline_has_thread(player->pipeline, cause->thread))
            mark(player, i, cause->thread);
    }
}

static void mark_the_rest(struct dump_player *player)
{
    const struct dump *dump = player->dump;
    struct event own = EVENT(EVENT_THREAD, OWN_SERIAL, 0,
                             .description = {.name = TEXT("flight recorder"),
                                             .process_name = TEXT("tracebpf"),
                                             .process = OWN_SERIAL,
                                             .pid = dump->own_pid,
                                             .tid = dump->own_pid});

    for (size_t i = 0; i < dump->cause_count; i++) {
        bool has_thread = pipeline_has_thread(player->pipeline, dump->causes[i].thread);

        if (player->marked[i])
            continue;
        if (!has_thread)
            pipeline_add(player->pipeline, &own);
        mark(player, i, has_thread ? dump->causes[i].thread : OWN_SERIAL);
    }
}

static void play(struct dump_player *player, const struct event *event)
{
    if (event->kind == EVENT_BLIND && event->blind.until && event->blind.until <= player->start)
        return;
    mark_before(player, event);
    if (event->time >= player->start || !event_is_marker(event)) {
        pipeline_add(player->pipeline, event);
        return;
    }
    /* Such as a pause from long ago. */
    struct event moved = *event;
    moved.time = player->start;
    pipeline_add(player->pipeline, &moved);
}

static int play_clip(struct dump_player *player, const struct clip *clip, struct batch *batch)
{
    struct source *source = clip_open(clip);
    int status = source ? 1 : -ENOMEM;

    while (status > 0 && !pipeline_stop_reason(player->pipeline)) {
        status = source->next(source, batch);
        for (size_t i = 0; i < batch->count; i++)
            play(player, &batch->events[i]);
        batch_clear(batch);
    }
    source_free(source);
    return MIN(status, 0);
}

int dump_play(const struct dump *dump, struct pipeline *pipeline)
{
    struct dump_player player = {.dump = dump, .pipeline = pipeline, .start = dump->clip.start};
    struct batch batch = {0};

    for (size_t i = 0; i < dump->cause_count; i++)
        player.marked[i] = dump->causes[i].kind == CAUSE_SNAPSHOT;

    int error = play_clip(&player, &dump->clip, &batch);
    pipeline_release_all(pipeline, dump->end);
    for (size_t i = 0; i < dump->late_stacks.count; i++)
        pipeline_add(pipeline, &dump->late_stacks.events[i]);
    explain_start(&player);
    builder_list_blocked(pipeline_builder(pipeline), dump->end, &batch);
    pipeline_add_batch(pipeline, &batch);
    batch_free(&batch);
    mark_the_rest(&player);
    if (dump->clip.unplaced)
        pipeline_add(pipeline, &(struct event){.kind = EVENT_GAP, .gap.lost = dump->clip.unplaced});
    return error;
}

const char *dump_reason(const struct dump *dump)
{
    static const char *const reasons[] = {[CAUSE_SPAN] = "trigger",
                                          [CAUSE_SNAPSHOT] = "snapshot",
                                          [CAUSE_SIGNAL] = "sigusr1",
                                          [CAUSE_DEATH] = "fatal-signal",
                                          [CAUSE_DEADLOCK] = "deadlock"};

    return reasons[dump->causes[0].kind];
}

void dump_free(struct dump *dump)
{
    if (!dump)
        return;
    clip_free(&dump->clip);
    batch_free(&dump->late_stacks);
    free(dump);
}
