/* SPDX-License-Identifier: MIT */
/*
 * AMD's Activity Logger on top of our markers. It takes no lock, so a fork can never copy one held.
 *
 * The markers have no sites: the tracer would use those to look for skipped ends, whereas
 * this interface pairs by nesting alone.
 */
#include "usdt/CXLActivityLogger.h"
#include "usdt/amd/stack.h"
#include "usdt/tracebpf.h"

#include <stdatomic.h>
#include <string.h>

#define MARKER_MODES (AMDT_TRACE_PROFILING | AMDT_CPU_PROFILING)

/* What a marker call returns at this stage of the logger's life. */
static atomic_int stage = AL_UNINITIALIZED_ACTIVITY_LOGGER;
static atomic_bool paused;
static _Thread_local struct open_markers open_markers;

int amdtInitializeActivityLogger(void)
{
    int expected = AL_UNINITIALIZED_ACTIVITY_LOGGER;

    atomic_compare_exchange_strong(&stage, &expected, AL_SUCCESS);
    return AL_SUCCESS;
}

int amdtFinalizeActivityLogger(void)
{
    if (stage == AL_UNINITIALIZED_ACTIVITY_LOGGER)
        return AL_UNINITIALIZED_ACTIVITY_LOGGER;
    stage = AL_FINALIZED_ACTIVITY_LOGGER;
    return AL_SUCCESS;
}

static bool is_empty(const char *string)
{
    return !string || !*string;
}

int amdtBeginMarker(const char *name, const char *group, const char *user)
{
    int status = stage;

    if (status != AL_SUCCESS)
        return status;
    if (!name)
        return AL_NULL_MARKER_NAME;
    open_markers_push(&open_markers, name, group ? group : "", TRACEBPF_ENABLED());
    TRACEBPF_FIRE_FOR_CALLER_(TRACEBPF_BEGIN_, name, group, user, 0);
    return AL_SUCCESS;
}

static int end_marker(const char *name, const char *group, const char *user)
{
    int status = stage;

    if (status != AL_SUCCESS)
        return status;
    if (!name)
        return AL_NULL_MARKER_NAME;
    if (!open_markers.depth)
        return AL_UNBALANCED_MARKER;
    if (!*name && !is_empty(group) && strcmp(group, "Default") != 0)
        return AL_NULL_MARKER_NAME;

    /* A plain end repeats its begin's strings, for a tracer that did not see the begin. */
    struct marker_label label = open_markers_pop(&open_markers);
    if (*name)
        label = (struct marker_label){name, group ? group : ""};
    TRACEBPF_FIRE_FOR_CALLER_(TRACEBPF_END_, label.name, label.group, is_empty(user) ? NULL : user,
                              0);
    return AL_SUCCESS;
}

int amdtEndMarker(void)
{
    return end_marker("", "", "");
}

int amdtEndMarkerEx(const char *name, const char *group, const char *user)
{
    return end_marker(name, group, user);
}

/* A repeat fires too: the tracer may have come since the last call, or have started paused. */
static int set_paused(amdtProfilingControlMode mode, bool wanted)
{
    if (!(mode & MARKER_MODES))
        return AL_SUCCESS;
    bool repeated = atomic_exchange(&paused, wanted) == wanted;
    if (wanted) {
        TRACEBPF_PAUSE();
        return repeated ? AL_WARN_PROFILE_ALREADY_PAUSED : AL_SUCCESS;
    }
    TRACEBPF_RESUME();
    return repeated ? AL_WARN_PROFILE_ALREADY_RESUMED : AL_SUCCESS;
}

int amdtStopProfiling(amdtProfilingControlMode mode)
{
    return set_paused(mode, true);
}

int amdtResumeProfiling(amdtProfilingControlMode mode)
{
    return set_paused(mode, false);
}

int amdtStopProfilingEx(void)
{
    return set_paused(AMDT_CPU_PROFILING, true);
}

int amdtResumeProfilingEx(void)
{
    return set_paused(AMDT_CPU_PROFILING, false);
}
