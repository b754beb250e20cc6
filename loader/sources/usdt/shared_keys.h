/*
 * Spans of a `shared` spec, which one process may begin and another end, as when a worker finishes
 * a read for it. The builder pairs within a process, so such an end is given to the begin's thread.
 */
#ifndef LOADER_SOURCES_USDT_SHARED_KEYS_H
#define LOADER_SOURCES_USDT_SHARED_KEYS_H

#include "lib/base/table.h"
#include "lib/model/event.h"

/*
 * Notes an async begin, or moves an end. `threads` has the serial numbers of those that still run.
 * Empty `keys` after a loss, which may hide an end.
 */
void shared_keys_route(struct table *keys, const struct table *threads, struct event *event);

#endif
