#include "lib/model/filter.h"

#include <fnmatch.h>

static bool matches(const struct words *globs, struct text text)
{
    char string[NAME_MAX_BYTES + 1];
    char shortened[NAME_MAX_BYTES];
    char *end = string;

    if (globs->count == 0 || text.size > NAME_MAX_BYTES)
        return false;
    text_copy(&end, text);
    *end = 0;
    for (size_t i = 0; i < globs->count; i++) {
        /* Equality lets a name such as operator[] stand for itself. */
        if (text_equal(text_shorten(text_of(globs->words[i]), shortened), text) ||
            fnmatch(globs->words[i], string, 0) == 0)
            return true;
    }
    return false;
}

bool filter_keeps(const struct filter *filter, struct text name, struct text group)
{
    if (matches(&filter->exclude, name) || matches(&filter->exclude, group))
        return false;
    return filter->only.count == 0 || matches(&filter->only, name) || matches(&filter->only, group);
}

bool filter_keeps_pid(const struct filter *filter, uint32_t pid)
{
    for (size_t i = 0; i < filter->pid_count; i++) {
        if ((uint32_t)filter->pids[i] == pid)
            return true;
    }
    return filter->pid_count == 0;
}
