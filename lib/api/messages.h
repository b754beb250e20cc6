/* Passes messages to the log callback of the public interface. */
#ifndef LIB_API_MESSAGES_H
#define LIB_API_MESSAGES_H

#include "lib/include/tracebpf/trace.h"

/* Sets the sink's mask to the kinds that are to be logged. */
void messages_settle_mask(struct tracebpf_sink *sink);

__attribute__((format(printf, 3, 4))) void messages_send(const struct tracebpf_sink *sink,
                                                         enum tracebpf_message_kind kind,
                                                         const char *format, ...);

#endif
