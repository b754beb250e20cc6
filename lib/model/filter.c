#include "lib/model/filter.h"

#include "lib/base/units.h"

static bool matches(const struct words *globs, struct text text)
{
    char shortened[NAME_MAX_BYTES];

    for (size_t i = 0; i < globs->count; i++) {
        struct text glob = text_of(globs->words[i]);

        if (text_equal(text_shorten(glob, shortened), text) || text_matches(glob, text))
            return true;
    }
    return false;
}

bool filter_is_idle(const struct filter *filter, struct text name, struct text group)
{
    return text_equal(group, TEXT("idle")) || matches(&filter->idle, name) ||
           matches(&filter->idle, group);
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

struct percentiles view_percentiles(const struct view *view)
{
    return view->percentiles.count ? view->percentiles : (struct percentiles){{P50, P99}, 2};
}
