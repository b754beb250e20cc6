/* How the releases of a lock divide a wait among its holders. */
#include "lib/base/units.h"
#include "loader/sources/stacks/parts.h"
#include "tests/unit/support/test.h"

#include <inttypes.h>

#define LOCK 0x1000

static struct releases releases;
static struct stack_record record;

static void release(uint32_t tid, uint64_t held_since, uint64_t time)
{
    record = (struct stack_record){.time = time,
                                   .own_tid = tid,
                                   .task = {1, .tid = tid},
                                   .lock = LOCK,
                                   .held_since = held_since};
    releases_add(&releases, &record, TEXT("unlock"));
}

/* Of a wait from 100 to 900, which thread 9 ends. Gives "TID:FROM-UNTIL" for each. */
static const char *holders(struct blocker blocker, const struct task_identity *owner)
{
    static struct string text;
    struct batch batch = {0};

    text = (struct string){""};
    record = (struct stack_record){
        .time = 100, .lock = LOCK, .woken = 900, .waker = {1, .tid = 9}, .has_waker = true};
    holders_add(&batch, &releases, &record, &blocker, owner);
    for (size_t i = 0; i < batch.count; i++) {
        const struct hold_event *hold = &batch.events[i].hold;

        string_append(text.text, "%s%" PRIu32 ":%" PRIu64 "-%" PRIu64 "%s", i ? " " : "",
                      hold->holder.tid, hold->from, hold->until, hold->is_lock ? "" : " woke");
    }
    batch_free(&batch);
    releases_free(&releases);
    return text.text;
}

TEST(the_long_holder_has_most_of_the_wait_and_not_the_waker)
{
    release(4, 0, 50);
    release(7, 50, 880);
    release(9, 880, 900);
    assert_string_equal(holders((struct blocker){.is_lock = true, .owner = 7}, NULL),
                        "7:100-880 9:880-900");
}

TEST(a_release_that_was_missed_leaves_its_part_unknown)
{
    release(9, 0, 900);
    assert_string_equal(holders((struct blocker){.is_lock = true, .owner = 7}, NULL), "");
    release(9, 880, 900);
    assert_string_equal(holders((struct blocker){.is_lock = true}, NULL), "9:880-900");
}

TEST(a_wait_that_timed_out_goes_by_the_owner_in_the_lock)
{
    assert_string_equal(holders((struct blocker){.is_lock = true, .owner = 7},
                                &(struct task_identity){1, .tid = 7}),
                        "7:100-900");
}

TEST(what_is_no_lock_has_only_a_waker)
{
    release(7, 0, 500);
    assert_string_equal(holders((struct blocker){.is_lock = false}, NULL), "9:100-900 woke");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_long_holder_has_most_of_the_wait_and_not_the_waker),
        cmocka_unit_test(a_release_that_was_missed_leaves_its_part_unknown),
        cmocka_unit_test(a_wait_that_timed_out_goes_by_the_owner_in_the_lock),
        cmocka_unit_test(what_is_no_lock_has_only_a_waker),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
