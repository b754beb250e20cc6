/* Sends the otlp format's batches to a receiver, from a thread of its own; see
 * docs/reference/otlp.md. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct sender;

/* In spans. */
struct delivery {
    uint64_t accepted, rejected, unsent;
};

/* What to do about a slow receiver. Any wait ends when a signal asks us to stop. */
enum pace {
    PACE_DROPS,
    PACE_WAITS,
    PACE_SPILLS, /* to a scratch file, and waits only at the end or if the disk is full */
};

/* Says why if it fails. Starts no thread before the first batch. */
struct sender *sender_new(const char *url, enum pace pace);
/* An output's `deliver`, whose context is the sender. */
void sender_take(void *context, const char *data, size_t size);
/* No more will come. With PACE_DROPS, the time left for sending starts now. */
void sender_close(struct sender *sender);
/* Waits, warns of what did not arrive, and frees the sender. */
struct delivery sender_finish(struct sender *sender);
