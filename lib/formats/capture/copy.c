#include "lib/formats/capture/copy.h"

#include "lib/base/disk.h"
#include "lib/formats/capture/capture.h"

#include <errno.h>
#include <unistd.h>

extern const struct format capture_format;

static void append(void *recipient, const char *data, size_t size)
{
    struct capture_copy *copy = recipient;

    copy->size += size;
    copy->output.error =
        copy->limit && copy->size > copy->limit ? EFBIG : -disk_append(copy->fd, data, size);
}

int capture_copy_open(struct capture_copy *copy)
{
    copy->fd = disk_open_scratch();
    if (copy->fd < 0)
        return copy->fd;
    output_init(&copy->output, -1, false);
    copy->output.deliver = append;
    copy->output.recipient = copy;
    copy->sink = writer_new(&capture_format, &copy->output);
    if (copy->sink.state)
        return 0;
    output_finish(&copy->output);
    close(copy->fd);
    return -ENOMEM;
}

int capture_copy_finish(struct capture_copy *copy)
{
    output_flush(&copy->output);
    return -copy->output.error;
}

int capture_copy_read(struct capture_copy *copy, const struct pipeline_setup *setup,
                      const struct observer *observer)
{
    struct trace_file file;
    struct source *source = NULL;

    lseek(copy->fd, 0, SEEK_SET);

    int error = file_open(&file, copy->fd, observer) ?: capture_open(&file, &source);
    error = error ?: pipeline_read(setup, source, observer);
    source_free(source);
    file_close(&file);
    return error;
}

void capture_copy_close(struct capture_copy *copy)
{
    if (!copy->sink.state)
        return;
    output_finish(&copy->output);
    writer_free(copy->sink.state);
    copy->sink.state = NULL;
    close(copy->fd);
}
