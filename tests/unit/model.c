/*
 * The builder against a reference model. Each seed makes up the true call trees of some threads,
 * and hides their start, their end and a stretch in between. The model never looks at events or
 * keeps a stack: it works out what should be reported from the trees alone.
 */
#include "tests/unit/support/trace.h"

#define THREADS 3
#define NAMES 4
#define MAX_CALLS 400
#define STEP 1000 /* between markers: far more than the nanoseconds that break ties */
#define SEEDS 200

static const char *names[NAMES] = {"a", "b", "c", "d"};

struct call {
    const struct call *parent;
    uint32_t thread;
    unsigned first_name, name;
    bool scoped;
    bool skips_end; /* then `end` is that of the scope around it */
    uint64_t frame;
    int64_t begin, end;
};

/* The tracer sees a thread from 0 to `gap_from`, and from `gap_until` to `stop`. */
struct world {
    uint64_t seed;
    struct call calls[MAX_CALLS];
    size_t count;
    int64_t gap_from[THREADS + 1], gap_until[THREADS + 1], stop;
    struct filter filter;
};

struct piece {
    uint32_t thread, depth;
    unsigned name; /* NAMES if unknown */
    enum incomplete flag;
    int64_t begin, end, self;
};

struct result {
    struct piece pieces[2 * MAX_CALLS];
    size_t count;
    struct {
        uint64_t count, total, self, incomplete;
    } rows[NAMES + 1];
    uint64_t filtered;
};

static struct world world;
static struct result expected, actual;

static uint32_t roll(uint32_t limit)
{
    return random_below(&world.seed, limit);
}

static void invent_call(const struct call *parent, uint32_t thread, int64_t *time, unsigned depth,
                        bool skips_end)
{
    struct call *call = &world.calls[world.count++];
    size_t limit = thread * MAX_CALLS / THREADS;

    *call = (struct call){
        .parent = parent, .thread = thread, .skips_end = skips_end, .frame = 100 - depth};
    call->begin = *time += STEP * (1 + roll(3));
    call->scoped = !skips_end && roll(2);
    call->name = call->first_name = roll(NAMES);
    if (!call->scoped && !skips_end && roll(4) == 0)
        call->name = roll(NAMES);
    while (world.count < limit && depth < 9 && roll(5) < 3)
        invent_call(call, thread, time, depth + 1, false);
    if (world.count < limit && (call->scoped || skips_end) && roll(4) == 0)
        invent_call(call, thread, time, depth + 1, true);
    call->end = *time + STEP;
    *time += skips_end ? 0 : STEP;
}

static void invent_world(uint64_t seed)
{
    world = (struct world){.seed = seed};
    world.stop = STEP * (100 + roll(300));
    for (uint32_t thread = 1; thread <= THREADS; thread++) {
        int64_t time = -(int64_t)(STEP * roll(40));

        while (world.count < thread * MAX_CALLS / THREADS)
            invent_call(NULL, thread, &time, 1, false);
        world.gap_from[thread] = roll(2) ? STEP * (1 + roll(70)) : world.stop;
        world.gap_until[thread] = world.gap_from[thread] + STEP * (1 + roll(20));
    }
    world.filter.exclude = (struct words){names, roll(2)};
    world.filter.min_duration = roll(3) ? 0 : STEP * roll(8) + STEP / 2;
    world.filter.depth = roll(3) ? 0 : 1 + roll(4);
}

/* 1 before the gap, 2 after it, and 0 for a time that the tracer does not see. */
static int stretch_of(const struct call *call, int64_t time)
{
    if (time <= 0 || time >= world.stop)
        return 0;
    return time < world.gap_from[call->thread] ? 1 : time > world.gap_until[call->thread] ? 2 : 0;
}

static bool is_seen_whole(const struct call *call)
{
    return stretch_of(call, call->begin) &&
           stretch_of(call, call->begin) == stretch_of(call, call->end);
}

static bool is_complete(const struct call *call)
{
    return is_seen_whole(call) && !call->skips_end;
}

static uint32_t depth_of(const struct call *call)
{
    uint32_t depth = 0;

    for (const struct call *outer = call; outer; outer = outer->parent)
        depth += stretch_of(outer, outer->begin) == stretch_of(call, call->begin);
    return depth;
}

static const struct call *complete_parent(const struct call *call)
{
    do
        call = call->parent;
    while (call && !is_complete(call));
    return call;
}

static int64_t self_of(const struct call *call)
{
    int64_t self = call->end - call->begin;

    for (const struct call *inner = call + 1; inner < world.calls + world.count; inner++) {
        if (inner->thread != call->thread || inner->begin > call->end)
            break;
        if (is_complete(inner) && complete_parent(inner) == call)
            self -= inner->end - inner->begin;
    }
    return self;
}

static bool is_recursive(const struct call *call)
{
    for (const struct call *outer = call; (outer = complete_parent(outer));) {
        if (outer->name == call->name)
            return true;
    }
    return false;
}

static void expect(const struct call *call, struct piece piece)
{
    const struct filter *filter = &world.filter;
    uint64_t duration = (uint64_t)(piece.end - piece.begin);
    bool excluded = piece.name < filter->exclude.count;

    if (!excluded && piece.flag) {
        expected.rows[piece.name].incomplete++;
    } else if (!excluded) {
        expected.rows[piece.name].count++;
        expected.rows[piece.name].total += is_recursive(call) ? 0 : duration;
        expected.rows[piece.name].self += (uint64_t)piece.self;
    }
    if (excluded || duration < filter->min_duration ||
        (filter->depth && piece.depth > filter->depth))
        expected.filtered += piece.flag ? 1 : 2;
    else
        expected.pieces[expected.count++] = piece;
}

static bool end_has_name(const struct call *call)
{
    return call->scoped || call->name != call->first_name;
}

static void expect_head(const struct call *call)
{
    struct piece piece = {
        call->thread, depth_of(call), call->first_name, NO_END, call->begin, world.stop, 0};

    if (is_seen_whole(call)) {
        piece.end = call->end;
    } else if (call->begin < world.gap_from[call->thread] &&
               world.gap_from[call->thread] < world.stop) {
        piece.end = world.gap_from[call->thread];
        piece.flag = ACROSS_GAP;
    }
    expect(call, piece);
}

static void expect_tail(const struct call *call)
{
    bool after_gap = stretch_of(call, call->end) == 2;

    expect(call, (struct piece){call->thread, 1, end_has_name(call) ? call->name : NAMES,
                                after_gap ? ACROSS_GAP : NO_BEGIN,
                                after_gap ? world.gap_until[call->thread] : 0, call->end, 0});
}

static void run_model(void)
{
    memset(&expected, 0, sizeof expected);
    for (const struct call *call = world.calls; call < world.calls + world.count; call++) {
        if (is_complete(call)) {
            expect(call, (struct piece){call->thread, depth_of(call), call->name, COMPLETE,
                                        call->begin, call->end, self_of(call)});
            continue;
        }
        if (stretch_of(call, call->begin))
            expect_head(call);
        if (stretch_of(call, call->end) && !call->skips_end)
            expect_tail(call);
    }
}

static unsigned name_number(struct text name)
{
    return name.size == 1 ? (unsigned)(name.data[0] - 'a') : NAMES;
}

/* The cut edge of an incomplete span may be moved a little, so that it nests. */
static int64_t model_time(const struct span *span, uint64_t time)
{
    return (int64_t)(span->incomplete ? (time + STEP / 2) / STEP * STEP : time) - (int64_t)START;
}

static void on_span(__attribute__((unused)) void *state, const struct span *span)
{
    actual.pieces[actual.count++] = (struct piece){span->tid,
                                                   span->depth,
                                                   name_number(span->name),
                                                   span->incomplete,
                                                   model_time(span, span->begin),
                                                   model_time(span, span->end),
                                                   span->incomplete ? 0 : (int64_t)span->self};
}

static void on_finish(__attribute__((unused)) void *state, const struct report *report)
{
    actual.filtered = report->totals->filtered;
    for (size_t i = 0; i < report->row_count; i++) {
        const struct row *row = report->rows[i];
        unsigned name = name_number(row->label->name);

        actual.rows[name].count = row->durations.count;
        actual.rows[name].total = row->total;
        actual.rows[name].self = row->self;
        actual.rows[name].incomplete = row->incomplete;
    }
}

static void fire_markers_at(int64_t time)
{
    for (const struct call *call = world.calls; call < world.calls + world.count; call++) {
        if ((time != call->begin && time != call->end) || !stretch_of(call, time))
            continue;
        uint32_t origin = call->scoped ? F + call->name : MAIN;

        if (time == call->begin)
            BEGIN((uint64_t)time, names[call->first_name], .thread = call->thread,
                  .place.frame = call->frame, .begin.origin = origin,
                  .begin.is_scope = call->scoped);
        else if (!call->skips_end)
            END_AS((uint64_t)time, end_has_name(call) ? names[call->name] : NULL,
                   .thread = call->thread, .end.origin = origin, .end.is_scope = call->scoped);
    }
}

static void run_builder(void)
{
    static const struct sink_ops ops = {.span = on_span, .finish = on_finish};

    memset(&actual, 0, sizeof actual);
    trace_start_with(&world.filter, &(struct sink){&ops, NULL}, 1);
    for (uint32_t thread = 2; thread <= THREADS; thread++)
        add_thread(thread, thread - 1);
    for (int64_t time = STEP; time < world.stop; time += STEP) {
        fire_markers_at(time);
        for (uint32_t thread = 1; thread <= THREADS; thread++) {
            if (time == world.gap_from[thread])
                GAP((uint64_t)time, (uint64_t)world.gap_until[thread], 0, .thread = thread);
        }
    }
    trace_finish((uint64_t)world.stop);
}

static int compare_pieces(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct piece));
}

TEST(the_builder_agrees_with_the_model)
{
    unsigned by_flag[ACROSS_GAP + 1] = {0};

    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        invent_world(seed);
        run_model();
        run_builder();
        qsort(expected.pieces, expected.count, sizeof(struct piece), compare_pieces);
        qsort(actual.pieces, actual.count, sizeof(struct piece), compare_pieces);
        if (memcmp(&expected, &actual, sizeof actual) != 0)
            fail_msg("seed %" PRIu64 " gave:\n%s%s", seed, trace.log, trace.rows);
        for (size_t i = 0; i < actual.count; i++)
            by_flag[actual.pieces[i].flag]++;
    }
    for (size_t flag = 0; flag < COUNT_OF(by_flag); flag++)
        assert_true(by_flag[flag] > SEEDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_builder_agrees_with_the_model),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
