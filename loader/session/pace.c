#include "loader/session/pace.h"

#include "lib/base/units.h"

#define IDLE_AFTER (2 * SECOND)
#define IDLE_POLL SECOND           /* a ring that fills still wakes the tracer at once */
#define IDLE_INTERVAL (5 * SECOND) /* of the metrics, unless --interval is given */

void pace_note(struct loop_pace *pace, uint64_t now, uint64_t activity, bool is_busy)
{
    if (activity != pace->activity || is_busy || !pace->active_at)
        pace->active_at = now;
    pace->activity = activity;
}

bool pace_is_idle(const struct loop_pace *pace, uint64_t now)
{
    return now - pace->active_at > IDLE_AFTER;
}

bool pace_take_metrics(struct loop_pace *pace, uint64_t now)
{
    uint64_t interval = pace->options->live.interval;

    if (!pace->options->metrics || now < pace->metrics_due)
        return false;
    pace->metrics_due = later(pace->metrics_due + interval, now + interval / 2);
    if (pace->options->live.has_default_interval && pace_is_idle(pace, now) &&
        now + interval / 2 < pace->metrics_updated_at + IDLE_INTERVAL)
        return false;
    pace->metrics_updated_at = now;
    return true;
}

int pace_wait(const struct loop_pace *pace, uint64_t now, uint64_t end)
{
    uint64_t until = earlier(now + IDLE_POLL, end);

    if (!pace_is_idle(pace, now))
        return POLL_MILLISECONDS;
    if (pace->options->metrics)
        until = earlier(until, pace->metrics_due);
    return (int)((later(until, now) - now) / MILLISECOND) + 1;
}
