/* SPDX-License-Identifier: MIT */
/*
 * The interface of AMD's Activity Logger, served by tracebpf. Link with -lCXLActivityLogger, and
 * trace as usual: `sudo tracebpf -p PID`. Every function returns one of the AL_ codes.
 */
#ifndef TRACEBPF_CXL_ACTIVITY_LOGGER_H
#define TRACEBPF_CXL_ACTIVITY_LOGGER_H

#include <stddef.h>

#define AL_SUCCESS 0
#define AL_UNINITIALIZED_ACTIVITY_LOGGER (-1)
#define AL_FINALIZED_ACTIVITY_LOGGER (-2)
#define AL_UNBALANCED_MARKER (-3)
#define AL_NULL_MARKER_NAME (-5)
#define AL_WARN_PROFILE_ALREADY_RESUMED (-10)
#define AL_WARN_PROFILE_ALREADY_PAUSED (-11)

/* Never returned here, but existing programs test for them. */
#define AL_GPU_PROFILER_NOT_DETECTED (-4)
#define AL_APP_PROFILER_NOT_DETECTED AL_GPU_PROFILER_NOT_DETECTED
#define AL_CODEXL_GPU_PROFILER_NOT_DETECTED AL_GPU_PROFILER_NOT_DETECTED
#define AL_INTERNAL_ERROR (-6)
#define AL_OUT_OF_MEMORY (-7)
#define AL_FAILED_TO_OPEN_OUTPUT_FILE (-8)
#define AL_FAILED_TO_ATTACH_TO_PROFILER (-9)
#define AL_GPU_PROFILER_MISMATCH (-12)

/* A calling convention, which Linux does not need. */
#ifndef AL_API_CALL
#define AL_API_CALL
#endif

typedef enum {
    AMDT_TRACE_PROFILING = 1,
    AMDT_PERF_COUNTER_PROFILING = 2,
    AMDT_CPU_PROFILING = 4,
    AMDT_ALL_PROFILING = 7
} amdtProfilingControlMode;

#ifdef __cplusplus
extern "C" {
#endif

/* Markers are accepted between these two. Neither needs a tracer, and either may be repeated. */
int amdtInitializeActivityLogger(void);
int amdtFinalizeActivityLogger(void);

/* A span on this thread's stack. A NULL or empty group is "Default"; `user` becomes its text. */
int amdtBeginMarker(const char *name, const char *group, const char *user);
int amdtEndMarker(void);
/*
 * Ends the span and replaces its name and group. An empty name keeps both, and is refused with any
 * group but the default one. A `user` that is not empty replaces the text.
 */
int amdtEndMarkerEx(const char *name, const char *group, const char *user);

/* Pause and resume the process's markers, if the mode has the trace bit or the CPU bit. */
int amdtStopProfiling(amdtProfilingControlMode mode);
int amdtResumeProfiling(amdtProfilingControlMode mode);
/* The same, with AMDT_CPU_PROFILING. */
int amdtStopProfilingEx(void);
int amdtResumeProfilingEx(void);

#ifdef __cplusplus
}

/* A span that ends with the enclosing block. */
class amdtScopedMarker
{
  public:
    amdtScopedMarker(const char *name, const char *group, const char *user = NULL)
    {
        amdtBeginMarker(name, group, user);
    }
    ~amdtScopedMarker()
    {
        amdtEndMarker();
    }
};
#endif

#endif
