/* Sends the otlp format's batches to a receiver, from a thread of its own; see docs/otlp.md. */
#ifndef LOADER_OTLP_SENDER_H
#define LOADER_OTLP_SENDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct sender;

/* In spans. */
struct delivery {
    uint64_t accepted, rejected, unsent;
};

/*
 * Says why if it fails. Starts no thread before the first batch. With `waits`, a slow receiver
 * holds the caller up until a signal asks us to stop; without, it costs spans.
 */
struct sender *sender_new(const char *url, bool waits);
/* An output's `deliver`, whose context is the sender. */
void sender_take(void *context, const char *data, size_t size);
/* No more will come. Without `waits`, the time left for sending starts now. */
void sender_close(struct sender *sender);
/* Waits, warns of what did not arrive, and frees the sender. */
struct delivery sender_finish(struct sender *sender);

#endif
