#include "lib/readers/source.h"

#include <errno.h>

int capture_read(struct source *source)
{
    source_say(source, MESSAGE_ERROR, "this build cannot read that format");
    return -ENOTSUP;
}
