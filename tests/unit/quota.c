/* The free-space reserve, on a disk that only counts what is written to it. */
#include "loader/output/outputs.h"

#include "tests/unit/support/test.h"

#include <sys/statvfs.h>

#define BLOCK 4096
#define MAX_FILES 4
#define MAX_EVENT 8192

static uint64_t disk_size, disk_used;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fstatvfs(int fd, struct statvfs *system)
{
    (void)fd;
    *system = (struct statvfs){.f_frsize = BLOCK,
                               .f_blocks = disk_size / BLOCK,
                               .f_bavail = (disk_size - disk_used) / BLOCK};
    return 0;
}

static void fill_disk(void *recipient, const char *data, size_t size)
{
    (void)recipient, (void)data;
    disk_used += size;
    assert_in_range(disk_used, 0, disk_size);
}

static struct outputs *open_files(size_t count, uint64_t size)
{
    struct outputs *outputs = calloc(1, sizeof *outputs);

    disk_size = size;
    disk_used = 0;
    outputs->count = count;
    for (size_t i = 0; i < count; i++) {
        outputs->files[i].destination.format = &chrome_format;
        outputs->files[i].is_regular = true;
        output_init(&outputs->files[i].output, -1, false);
        outputs->files[i].output.deliver = fill_disk;
    }
    return outputs;
}

static void write_event(struct outputs *outputs, size_t size, bool is_idle)
{
    static const char event[MAX_EVENT];

    for (size_t i = 0; i < outputs->count; i++) {
        output_write(&outputs->files[i].output, event, size);
        if (is_idle)
            output_flush(&outputs->files[i].output);
        output_boundary(&outputs->files[i].output);
    }
}

static void close_files(struct outputs *outputs, uint64_t backlog)
{
    for (size_t i = 0; i < outputs->count; i++) {
        assert_int_equal(output_finish(&outputs->files[i].output), 0);
        fill_disk(NULL, NULL, backlog);
    }
    free(outputs);
}

/* Returns how many events may pass before the next check, or 0 if the run must stop. */
static size_t ask(struct outputs *outputs, uint64_t backlog)
{
    struct limit limit = quota_limit(outputs);
    size_t allowance = 1;

    return limit.check(limit.context, backlog, 0, &allowance) ? 0 : allowance;
}

static void check_run(uint64_t seed)
{
    size_t count = 1 + random_below(&seed, MAX_FILES);
    struct outputs *outputs = open_files(count, 2 * MIB + BLOCK * random_below(&seed, 1024));
    uint32_t longest = MAX_EVENT >> random_below(&seed, 7);
    uint32_t left_open = random_below(&seed, 3);
    uint64_t backlog = 0;

    while (ask(outputs, backlog)) {
        uint32_t size = random_below(&seed, longest);

        if (random_below(&seed, 2) < left_open)
            backlog += size;
        else
            write_event(outputs, size, random_below(&seed, 256 * KIB / longest) == 0);
    }
    close_files(outputs, backlog);
    assert_in_range(disk_size - disk_used, disk_size / 20, disk_size / 20 + count * 128 * KIB);
}

TEST(a_run_ends_just_short_of_the_reserve_however_it_is_flushed)
{
    for (uint64_t seed = 0; seed < 200; seed++)
        check_run(seed);
}

TEST(every_event_is_checked_only_near_the_reserve)
{
    struct outputs *outputs = open_files(1, 256 * MIB);
    size_t last = 0;

    assert_true(ask(outputs, 0) > 1);
    for (size_t allowance; (allowance = ask(outputs, 0));) {
        for (last = allowance; allowance; allowance--)
            write_event(outputs, MAX_EVENT, false);
    }
    assert_int_equal(last, 1);
    assert_int_equal(outputs->quota, QUOTA_RESERVE);
    close_files(outputs, 0);
    assert_in_range(disk_size - disk_used, disk_size / 20, disk_size / 20 + 128 * KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_ends_just_short_of_the_reserve_however_it_is_flushed),
        cmocka_unit_test(every_event_is_checked_only_near_the_reserve),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
