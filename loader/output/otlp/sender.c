#include "loader/output/otlp/sender.h"

#include "lib/base/output.h"
#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"
#include "loader/output/destination.h"
#include "loader/output/otlp/receiver.h"
#include "loader/output/spool.h"

#include <stdlib.h>

#define MAX_QUEUED (32 * MIB)
#define MAX_QUEUED_WAITING (2 * MIB)
#define CLOSING_TIME (5 * SECOND)
#define JOIN_TIME (500 * MILLISECOND)
#define SIGNAL_CHECK (100 * MILLISECOND)
#define FIRST_BACKOFF (200 * MILLISECOND)
#define MAX_BACKOFF (5 * SECOND)
#define RETRY_FOR_TIMEOUTS 3
#define THROTTLED_TIMEOUT (300 * SECOND)

struct sender {
    struct string url;
    struct otlp_settings settings;
    struct http *http;
    enum pace pace;
    bool has_thread;
    pthread_t thread;
    atomic_bool abandoned; /* nothing more is to be sent */

    pthread_mutex_t lock; /* of all below */
    pthread_cond_t changed;
    struct batches batches;
    size_t queued; /* bytes, with those being sent */
    uint64_t deadline;
    uint64_t taken, accepted, rejected, overflowed;
    struct answer failure, remark; /* the last, and the first */
    bool warned_of_failure;
};

static bool waits(const struct sender *sender)
{
    return sender->pace != PACE_DROPS;
}

/* Not clock_now(), which is outside our time namespace. */
static uint64_t own_clock(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

static struct timespec timespec_of(uint64_t time)
{
    return (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND)};
}

static void await_change(struct sender *sender, uint64_t until)
{
    struct timespec limit = timespec_of(until);

    pthread_cond_clockwait(&sender->changed, &sender->lock, CLOCK_MONOTONIC, &limit);
}

static void abandon(struct sender *sender)
{
    sender->abandoned = true;
    pthread_cond_broadcast(&sender->changed);
}

/* Returns whether the time came, and there is still a point in trying. */
static bool await_retry(struct sender *sender, uint64_t time)
{
    while (!sender->abandoned && time < sender->deadline && own_clock() < time)
        await_change(sender, time);
    if (time >= sender->deadline)
        abandon(sender);
    return !sender->abandoned;
}

/* Leaves the lock while the request is under way. */
static struct answer try_once(struct sender *sender, struct text body, uint64_t *retry_after)
{
    pthread_mutex_unlock(&sender->lock);
    struct response response = http_post(sender->http, body, &sender->abandoned);
    struct answer answer = answer_of(&response, &sender->settings.headers);
    bool is_failure = answer.outcome != OUTCOME_ACCEPTED && !sender->abandoned;

    if (is_failure && !sender->warned_of_failure)
        log_warn("%s: %s%s", sender->url.text, answer.reason,
                 answer.outcome == OUTCOME_RETRY ? "; retrying" : "");
    sender->warned_of_failure |= is_failure;
    pthread_mutex_lock(&sender->lock);
    if (is_failure)
        sender->failure = answer;
    *retry_after = response.retry_after;
    return answer;
}

static struct answer try_until_timeout(struct sender *sender, struct text body)
{
    const struct answer earlier_failure = sender->failure;
    uint64_t began = own_clock();

    for (uint64_t backoff = FIRST_BACKOFF;;
         backoff = 2 * backoff < MAX_BACKOFF ? 2 * backoff : MAX_BACKOFF) {
        uint64_t asked;
        struct answer answer = try_once(sender, body, &asked);
        uint64_t now = own_clock();
        /* The clock's last digits are random enough for jitter. */
        uint64_t next = now + (asked ? asked : backoff / 2 + now % 1021 * (backoff / 2) / 1021);
        uint64_t timeout =
            asked ? THROTTLED_TIMEOUT : RETRY_FOR_TIMEOUTS * sender->settings.timeout;

        /* What a retry has overcome does not explain spans that go unsent later. */
        if (answer.outcome == OUTCOME_ACCEPTED)
            sender->failure = earlier_failure;
        if (answer.outcome != OUTCOME_RETRY)
            return answer;
        /* A report would otherwise wait as long again for each batch. */
        if (next - began > timeout && waits(sender))
            abandon(sender);
        if (!await_retry(sender, next) || next - began > timeout)
            return answer;
    }
}

static void keep_packed(void *packed, const char *data, size_t size)
{
    output_write(packed, data, size);
}

static void send_request(struct sender *sender, struct output *request, const struct taken *taken)
{
    struct output packed = {0};
    uint64_t spans = taken->spans;

    request->deliver = keep_packed;
    request->recipient = &packed;
    pthread_mutex_unlock(&sender->lock);
    bool is_ready = output_finish(request) == 0 && !packed.error;
    pthread_mutex_lock(&sender->lock);

    struct answer answer = {.outcome = OUTCOME_REFUSED, .reason = "out of memory, or a disk error"};
    if (is_ready && taken->is_whole)
        answer = try_until_timeout(sender, (struct text){packed.data, packed.used});
    else
        sender->failure = answer;
    free(packed.data);
    if (answer.outcome != OUTCOME_ACCEPTED)
        return;
    answer.rejected = answer.rejected < spans ? answer.rejected : spans;
    if (answer.reason[0] && (!sender->remark.reason[0] || (answer.rejected && !sender->rejected)))
        sender->remark = answer;
    sender->accepted += spans - answer.rejected;
    sender->rejected += answer.rejected;
}

static void send_next(struct sender *sender)
{
    struct output request;

    output_init(&request, -1, sender->settings.gzip);
    struct taken taken = batches_take(&sender->batches, &request);
    send_request(sender, &request, &taken);
    sender->queued -= taken.size;
    pthread_cond_broadcast(&sender->changed);
}

static void *run(void *context)
{
    struct sender *sender = context;

    pthread_mutex_lock(&sender->lock);
    while (!sender->abandoned) {
        if (sender->batches.first)
            send_next(sender);
        else
            pthread_cond_wait(&sender->changed, &sender->lock);
    }
    pthread_mutex_unlock(&sender->lock);
    return NULL;
}

static void sender_free(struct sender *sender)
{
    batches_free(&sender->batches);
    http_free(sender->http);
    free(sender->settings.headers.storage);
    free(sender);
}

struct sender *sender_new(const char *url, enum pace pace)
{
    struct sender *sender = malloc(sizeof *sender);

    if (!sender) {
        log_error("out of memory");
        return NULL;
    }
    *sender = (struct sender){.url = url_shown(url),
                              .pace = pace,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .deadline = UINT64_MAX};
    settings_read(&sender->settings);
    sender->http = http_new(url, &sender->settings);
    if (sender->http)
        return sender;
    sender_free(sender);
    return NULL;
}

/* Until no more than `size` bytes are queued. */
static void await_queue(struct sender *sender, size_t size)
{
    while (!sender->abandoned && sender->queued > size) {
        uint64_t now = own_clock();

        if (now >= sender->deadline || (waits(sender) && signals_stop_wanted()))
            abandon(sender);
        else
            await_change(sender, now + SIGNAL_CHECK);
    }
}

static bool enqueue(struct sender *sender, struct text request, uint64_t spans)
{
    if (sender->pace == PACE_SPILLS && sender->queued > MAX_QUEUED_WAITING &&
        batches_spill(&sender->batches, request, spans))
        return true;
    if (waits(sender))
        await_queue(sender, MAX_QUEUED_WAITING);
    if (sender->abandoned)
        return false;
    if (sender->queued + request.size <= MAX_QUEUED &&
        batches_hold(&sender->batches, request, spans))
        return true;
    sender->overflowed += spans;
    return false;
}

void sender_take(void *context, const char *data, size_t size)
{
    struct sender *sender = context;
    uint64_t spans = otlp_count_spans((struct text){data, size});

    pthread_mutex_lock(&sender->lock);
    sender->taken += spans;
    if (!sender->has_thread && !sender->abandoned) {
        sender->has_thread = thread_start(&sender->thread, run, sender) == 0;
        sender->abandoned = !sender->has_thread;
        if (sender->abandoned)
            sender->failure = (struct answer){.reason = "cannot start a thread; raise `ulimit -u`"};
    }
    if (!sender->abandoned && enqueue(sender, (struct text){data, size}, spans)) {
        sender->queued += size;
        pthread_cond_broadcast(&sender->changed);
    }
    pthread_mutex_unlock(&sender->lock);
}

void sender_close(struct sender *sender)
{
    pthread_mutex_lock(&sender->lock);
    sender->deadline = waits(sender) ? UINT64_MAX : own_clock() + CLOSING_TIME;
    pthread_cond_broadcast(&sender->changed);
    pthread_mutex_unlock(&sender->lock);
}

static void explain(const struct sender *sender, const struct delivery *delivery)
{
    const char *reason = sender->failure.reason;

    if (delivery->rejected)
        log_warn("%s rejected %s of %s spans: %s", sender->url.text,
                 format_count(delivery->rejected).text, format_count(sender->taken).text,
                 sender->remark.reason);
    else if (sender->remark.reason[0])
        log_warn("%s says: %s", sender->url.text, sender->remark.reason);
    if (!*reason)
        reason = waits(sender) ? "interrupted"
                               : "the receiver was too slow; record a .tbpf capture, and send that "
                                 "with `tracebpf report`";
    if (delivery->unsent)
        log_line(waits(sender) ? LEVEL_ERROR : LEVEL_WARN, "%s of %s spans were not sent to %s: %s",
                 format_count(delivery->unsent).text, format_count(sender->taken).text,
                 sender->url.text, reason);
    if (sender->overflowed)
        log_warn("%s of those found the queue of %s full", format_count(sender->overflowed).text,
                 format_size(MAX_QUEUED).text);
}

/* A thread that hangs in a name lookup cannot be stopped, so it keeps the sender. */
struct delivery sender_finish(struct sender *sender)
{
    pthread_mutex_lock(&sender->lock);
    await_queue(sender, 0);
    abandon(sender);
    pthread_mutex_unlock(&sender->lock);

    struct timespec limit = timespec_of(own_clock() + JOIN_TIME);
    bool is_stuck =
        sender->has_thread && pthread_clockjoin_np(sender->thread, NULL, CLOCK_MONOTONIC, &limit);
    pthread_mutex_lock(&sender->lock);
    struct delivery delivery = {sender->accepted, sender->rejected,
                                sender->taken - sender->accepted - sender->rejected};
    explain(sender, &delivery);
    pthread_mutex_unlock(&sender->lock);
    if (is_stuck)
        pthread_detach(sender->thread);
    else
        sender_free(sender);
    return delivery;
}
