#include "lib/formats/common/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define INPUT_BUFFER (128 * 1024)

static int fail(const struct trace_file *file, int error)
{
    observer_error(file->observer, "cannot read it: %s", strerror(error));
    return -error;
}

int file_open(struct trace_file *file, int fd, const struct observer *observer)
{
    struct stat status;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    *file =
        (struct trace_file){.observer = observer, .gzip = copy < 0 ? NULL : gzdopen(copy, "rb")};
    if (!file->gzip) {
        int error = errno;

        if (copy >= 0)
            close(copy);
        return fail(file, error);
    }
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        file->size = (uint64_t)status.st_size;
    gzbuffer(file->gzip, INPUT_BUFFER);
    return 0;
}

void file_close(struct trace_file *file)
{
    if (file->gzip)
        gzclose(file->gzip);
}

/* Damaged gzip data ends the input, so that what came before it is kept. */
static ssize_t explain_end(struct trace_file *file)
{
    int saved = errno;
    int code;

    gzerror(file->gzip, &code);
    if (code == Z_ERRNO || code == Z_MEM_ERROR)
        return fail(file, code == Z_ERRNO ? saved : ENOMEM);
    if (code != Z_OK && !file->warned_of_damage) {
        observer_warn(file->observer, "its gzip data is %s; using what comes before that",
                      code == Z_BUF_ERROR ? "cut short" : "damaged");
        file->warned_of_damage = true;
    }
    return 0;
}

ssize_t file_read(struct trace_file *file, void *buffer, size_t size)
{
    int done = gzread(file->gzip, buffer, size < INT_MAX ? (unsigned)size : INT_MAX);

    return done > 0 || size == 0 ? done : explain_end(file);
}

ssize_t file_peek(struct trace_file *file, unsigned char *byte)
{
    ssize_t size = file_read(file, byte, 1);

    if (size > 0)
        gzungetc(*byte, file->gzip);
    return size;
}

double file_share(const struct trace_file *file)
{
    return file->size ? (double)gzoffset(file->gzip) / (double)file->size : -1;
}
