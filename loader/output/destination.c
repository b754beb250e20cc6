#include "loader/output/destination.h"

#include "loader/output/otlp/url.h"

#include <sys/stat.h>
#include <unistd.h>

bool destination_is_stdout(const struct destination *destination)
{
    return strcmp(destination->path, "-") == 0 || strcmp(destination->path, "/dev/stdout") == 0;
}

bool destination_shares_stdout(const struct destination *destination)
{
    struct stat ours;
    struct stat named;

    return destination_is_stdout(destination) ||
           (fstat(STDOUT_FILENO, &ours) == 0 && !S_ISCHR(ours.st_mode) &&
            stat(destination->path, &named) == 0 && ours.st_dev == named.st_dev &&
            ours.st_ino == named.st_ino);
}

bool destination_is_url(const struct destination *destination)
{
    return destination->format == &otlp_format && url_is_http(destination->path);
}
