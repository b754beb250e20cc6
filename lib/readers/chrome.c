#include "lib/readers/source.h"

#include <errno.h>

int chrome_read(struct source *source)
{
    source_say(source, MESSAGE_ERROR, "this build cannot read that format");
    return -ENOTSUP;
}
