#include "loader/outputs/destination.h"

#include "loader/otlp/url.h"

bool destination_is_stdout(const struct destination *destination)
{
    return strcmp(destination->path, "-") == 0 || strcmp(destination->path, "/dev/stdout") == 0;
}

bool destination_is_url(const struct destination *destination)
{
    return destination->format == &otlp_format && url_is_http(destination->path);
}
