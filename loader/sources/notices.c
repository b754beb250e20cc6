#include "loader/sources/notices.h"

#include "lib/model/schema.h"

#include <stdlib.h>

/* Far more than a report lists, so the trace is marked as blind whatever is dropped. */
#define MAX_NOTICES 4096

struct notice {
    struct notice *next;
    struct event event;
};

/* With the lock held. */
static void append(struct notices *notices, struct notice *notice)
{
    notice->next = NULL;
    if (notices->count < MAX_NOTICES || notice->event.module) {
        *(notices->first ? &notices->last->next : &notices->first) = notice;
        notices->last = notice;
        notices->count++;
    } else {
        free(notice);
    }
}

void notices_post(struct notices *notices, pid_t pid, uint16_t module, uint64_t from,
                  uint64_t until, const char *file, const char *reason)
{
    char cut_file[TEXT_MAX_BYTES], cut_reason[NAME_MAX_BYTES];
    struct event event = EVENT(EVENT_BLIND, 0, from, .module = module,
                               .blind = {text_cut(text_of(file), sizeof cut_file, cut_file),
                                         text_cut(text_of(reason), sizeof cut_reason, cut_reason),
                                         until, .pid = (uint32_t)pid});
    struct notice *notice = malloc(sizeof *notice + event_storage_size(&event));

    if (!notice)
        return;
    notice->event = event_copy(&event, notice + 1);
    pthread_mutex_lock(&notices->lock);
    append(notices, notice);
    pthread_mutex_unlock(&notices->lock);
}

void notices_end(struct notices *notices, const char *reason, uint64_t until)
{
    pthread_mutex_lock(&notices->lock);
    for (struct notice *notice = notices->first; notice; notice = notice->next) {
        struct event *event = &notice->event;

        if (event->blind.until == TO_THE_END && text_equal(event->blind.reason, text_of(reason)))
            event->blind.until = until;
    }
    pthread_mutex_unlock(&notices->lock);
}

void notices_copy_lasting(struct notices *notices, struct batch *batch, uint64_t end)
{
    pthread_mutex_lock(&notices->lock);
    for (const struct notice *notice = notices->first; notice; notice = notice->next) {
        struct event event = notice->event;

        event.blind.until = end;
        if (notice->event.blind.until == TO_THE_END && event.time < end)
            batch_add_copy(batch, &event);
    }
    pthread_mutex_unlock(&notices->lock);
}

static struct notice *take_due(struct notices *notices, uint64_t end)
{
    struct notice *due = NULL;
    struct notice **tail = &due;

    pthread_mutex_lock(&notices->lock);
    struct notice *notice = notices->first;
    notices->first = NULL;
    notices->count = 0;
    for (struct notice *next; notice; notice = next) {
        next = notice->next;
        if (notice->event.blind.until == TO_THE_END && !end) {
            append(notices, notice);
        } else {
            *tail = notice;
            tail = &notice->next;
        }
    }
    pthread_mutex_unlock(&notices->lock);
    *tail = NULL;
    return due;
}

void notices_deliver(struct notices *notices, struct batch *batch, uint64_t end)
{
    for (struct notice *notice = take_due(notices, end), *next; notice; notice = next) {
        next = notice->next;
        if (end && notice->event.blind.until > end)
            notice->event.blind.until = end;
        if (batch && (!end || notice->event.time < end))
            batch_add_copy(batch, &notice->event);
        free(notice);
    }
}
