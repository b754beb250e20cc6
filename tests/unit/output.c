#include "tests/unit/support/checks.h"
#include "tests/unit/support/test.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zlib.h>

static struct output open_list(int fd, bool gzip, bool rewritable)
{
    struct output output;

    output_init(&output, fd, gzip);
    output.trailer = "]";
    output.rewritable = rewritable;
    output_string(&output, "[1");
    return output;
}

static void assert_file(int fd, const char *expected)
{
    char *file = read_whole(fd, NULL);

    assert_string_equal(file, expected);
    free(file);
}

TEST(has_its_trailer_after_each_flush)
{
    struct output output = open_list(memfd_create("list", 0), false, true);
    uint64_t whole_to = 0;

    output.whole_to = &whole_to;
    output_flush(&output);
    assert_file(output.fd, "[1]");
    output_printf(&output, ",%d,", -2);
    output_number(&output, UINT64_MAX);
    output_boundary(&output);
    assert_file(output.fd, "[1]");
    assert_int_equal(whole_to, 2);
    assert_int_equal(output_finish(&output), 0);
    assert_file(output.fd, "[1,-2,18446744073709551615]");
    assert_int_equal(output.written, 27);
    assert_int_equal(output_restore(output.fd, 5, "]"), 0);
    assert_file(output.fd, "[1,-2]");
    close(output.fd);
}

TEST(a_stream_gets_one_trailer)
{
    struct output output = open_list(memfd_create("list", 0), false, false);

    output_flush(&output);
    assert_file(output.fd, "[1");
    output_string(&output, ",2");
    assert_int_equal(output_finish(&output), 0);
    assert_file(output.fd, "[1,2]");
    close(output.fd);
}

TEST(gzip_is_one_member)
{
    static uint64_t noise[40000];
    static unsigned char unpacked[sizeof noise + 4];
    struct output output = open_list(memfd_create("list", 0), true, true);
    uint64_t seed = 1;
    size_t size;

    for (size_t i = 0; i < COUNT_OF(noise); i++) {
        noise[i] = random_bits(&seed);
        output_write(&output, &noise[i], sizeof noise[i]);
        output_boundary(&output);
    }
    assert_true(output.written > 0);
    assert_int_equal(output_finish(&output), 0);

    char *file = read_whole(output.fd, &size);
    z_stream stream = {.next_in = (Bytef *)file,
                       .avail_in = (uInt)size,
                       .next_out = unpacked,
                       .avail_out = sizeof unpacked};
    assert_int_equal(inflateInit2(&stream, 15 + 16), Z_OK);
    assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
    assert_int_equal(stream.avail_in, 0);
    assert_int_equal(stream.total_out, sizeof noise + 3);
    assert_memory_equal(unpacked + 2, noise, sizeof noise);
    assert_int_equal(unpacked[sizeof noise + 2], ']');
    assert_int_equal(output.written, size);
    inflateEnd(&stream);
    free(file);
    close(output.fd);
}

TEST(a_short_write_leaves_the_last_whole_file)
{
    struct output output = open_list(memfd_create("list", 0), false, true);
    struct rlimit usual;

    output_flush(&output);
    output_string(&output, ",22222222");
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){6, usual.rlim_max});
    output_flush(&output);
    setrlimit(RLIMIT_FSIZE, &usual);
    output_string(&output, ",3");
    assert_int_equal(output_finish(&output), -EFBIG);
    assert_file(output.fd, "[1]");
    close(output.fd);
}

TEST(reports_a_closed_pipe)
{
    signal(SIGPIPE, SIG_IGN);
    for (int gzip = 0; gzip < 2; gzip++) {
        int ends[2];

        assert_int_equal(pipe(ends), 0);
        close(ends[0]);
        struct output output = open_list(ends[1], gzip, false);
        assert_int_equal(output_finish(&output), -EPIPE);
        close(ends[1]);
    }
}

TEST(numbers_are_written_as_printf_would)
{
    uint64_t seed = 1;
    struct output output;
    char expected[64];

    output_init(&output, -1, false);
    for (int i = 0; i < 20000; i++) {
        uint64_t number = i == 0 ? UINT64_MAX : random_bits(&seed) >> i % 64;

        output.used = 0;
        output_number(&output, number);
        output_thousandths(&output, number);
        output_write(&output, "", 1);
        snprintf(expected, sizeof expected, "%" PRIu64 "%" PRIu64 ".%03" PRIu64, number,
                 number / 1000, number % 1000);
        assert_string_equal(output.data, expected);
    }
    output.used = 0;
    assert_int_equal(output_finish(&output), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(has_its_trailer_after_each_flush),
        cmocka_unit_test(a_stream_gets_one_trailer),
        cmocka_unit_test(numbers_are_written_as_printf_would),
        cmocka_unit_test(gzip_is_one_member),
        cmocka_unit_test(a_short_write_leaves_the_last_whole_file),
        cmocka_unit_test(reports_a_closed_pipe),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
