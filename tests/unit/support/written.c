#include "tests/unit/support/written.h"

struct written written;

void written_start(const struct format *format, const struct filter *filter)
{
    struct sink sink = capture_start(&written.captured, format);

    trace_start_with(filter, &sink, 1);
}

const char *written_so_far(void)
{
    output_flush(&written.captured.output);
    free(written.file);
    return written.file = read_whole(written.captured.output.fd, &written.size);
}

const char *written_finish(uint64_t time)
{
    trace_finish(time);
    written.writer = *(struct writer *)written.captured.sink.state;
    free(written.file);
    written.file = capture_finish(&written.captured);
    written.size = written.captured.output.written;
    return written.file;
}

void leaf(uint64_t begin, uint64_t end, const char *name)
{
    BEGIN(begin, name);
    END(end);
}
