/* What a merged trace calls a process: "HOST: NAME (pid PID)". */
#ifndef LIB_MODEL_HOSTED_H
#define LIB_MODEL_HOSTED_H

#include "lib/base/text.h"

#define HOSTED_MAX 64 /* all that the builder keeps of a process's name, and Linux of a host's */

/* Shortens the host and the name to fit. */
struct text hosted_name(struct text host, struct text name, uint32_t pid, char buffer[HOSTED_MAX]);
/* The NAME within such a text. */
struct text hosted_bare_name(struct text hosted);

#endif
