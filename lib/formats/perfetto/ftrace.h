/* Thread states as the scheduler events from which Perfetto draws its own. */
#ifndef LIB_FORMATS_PERFETTO_FTRACE_H
#define LIB_FORMATS_PERFETTO_FTRACE_H

#include "lib/formats/perfetto/tracks.h"

/* Times in the file count from `origin`. */
void ftrace_write(struct tracks *tracks, const struct thread_state *stretch, uint64_t origin);

#endif
