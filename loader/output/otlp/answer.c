#include "loader/output/otlp/receiver.h"

#include "lib/formats/common/protobuf.h"

#include <stdio.h>

#define MAX_QUOTED 300
#define MIN_SECRET 4

enum {
    RESPONSE_PARTIAL_SUCCESS = 1,
    PARTIAL_REJECTED = 1,
    PARTIAL_MESSAGE = 2,
    STATUS_MESSAGE = 2,
};

/* Looks for a value's last word, which in "Bearer TOKEN" is the secret. */
static bool quotes_header(struct text message, const struct pairs *headers)
{
    for (size_t i = 0; i < headers->count; i++) {
        struct text value = headers->items[i].value;
        const char *space = memrchr(value.data, ' ', value.size);
        const char *word = space ? space + 1 : value.data;
        size_t size = value.size - (size_t)(word - value.data);

        if (size >= MIN_SECRET && memmem(message.data, message.size, word, size))
            return true;
    }
    return false;
}

static struct text quotable(struct text message, const struct pairs *headers)
{
    if (message.size == 0)
        return TEXT("");
    if (quotes_header(message, headers))
        return TEXT("(a message that repeats a header's value)");
    return (struct text){message.data, message.size < MAX_QUOTED ? message.size : MAX_QUOTED};
}

static void read_success(struct answer *answer, struct text body, const struct pairs *headers)
{
    struct proto_field partial, rejected, message;

    proto_find(&body, RESPONSE_PARTIAL_SUCCESS, &partial);
    proto_find(&(struct text){partial.bytes.data, partial.bytes.size}, PARTIAL_REJECTED, &rejected);
    proto_find(&partial.bytes, PARTIAL_MESSAGE, &message);
    struct text said = quotable(message.bytes, headers);

    answer->rejected = rejected.number <= INT64_MAX ? rejected.number : 0;
    if (answer->rejected && said.size == 0)
        said = TEXT("it gave no reason");
    snprintf(answer->reason, sizeof answer->reason, "%.*s", (int)said.size, said.data);
}

static const char *remedy_for(long status)
{
    if (status == 401 || status == 403)
        return "; check OTEL_EXPORTER_OTLP_HEADERS, which sudo strips unless told to keep it";
    if (status >= 300 && status < 400)
        return "; redirects are not followed, so give the final URL";
    if (status < 300)
        return " with a web page; give the URL of an OTLP/HTTP receiver";
    if (status == 404 || status == 405 || status == 415)
        return "; give the URL of an OTLP/HTTP receiver, which usually ends in :4318/v1/traces";
    return status == 429 || status >= 500 ? "; see the receiver's log"
                                          : "; see the receiver's log, and which headers it needs";
}

/* A message about credentials may quote those in the URL, so it is never shown. */
static void read_failure(struct answer *answer, const struct response *response,
                         const struct pairs *headers)
{
    long status = response->status;
    struct text body = response->body;
    struct proto_field message = {0};

    if (!response->is_web_page && status != 401 && status != 403)
        proto_find(&body, STATUS_MESSAGE, &message);
    struct text said = quotable(message.bytes, headers);

    answer->outcome = status == 429 || status == 502 || status == 503 || status == 504
                          ? OUTCOME_RETRY
                          : OUTCOME_REFUSED;
    snprintf(answer->reason, sizeof answer->reason, "HTTP %ld%s%.*s%s", status,
             said.size ? ": " : "", (int)said.size, said.data, remedy_for(status));
}

struct answer answer_of(const struct response *response, const struct pairs *headers)
{
    struct answer answer = {.outcome = OUTCOME_ACCEPTED};

    if (response->failure) {
        answer.outcome = response->is_transient ? OUTCOME_RETRY : OUTCOME_REFUSED;
        snprintf(answer.reason, sizeof answer.reason,
                 "%s; check that an OTLP/HTTP receiver is there, and the OTEL_EXPORTER_OTLP_* "
                 "variables",
                 response->failure);
    } else if (response->status / 100 == 2 && response->is_protobuf) {
        read_success(&answer, response->body, headers);
    } else if (response->status / 100 == 2 && !response->is_web_page) {
        snprintf(answer.reason, sizeof answer.reason,
                 "something other than protobuf, so check that it has kept the spans");
    } else {
        read_failure(&answer, response, headers);
    }
    return answer;
}
