#include "loader/sources/fast/clients.h"

#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/sources/fast/pool_opener.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define BEAT_EVERY (50 * MILLISECOND)
#define UNWATCHED SECOND /* for which a clock can be followed without samples */
#define FIRST_RETRY (100 * MILLISECOND)
#define MAX_DOUBLINGS 7
#define IGNORED_AFTER (500 * MILLISECOND)
#define PERF_INVITATIONS 4 /* The kernel takes 0.1 s to close each, one after another. */

static void choose_clock(struct clients *clients)
{
    clients->clock = counter_choose();
    if (clients->clock == CLOCK_OF_VDSO && !clients->vdso_offset)
        clients->clock = CLOCK_OF_KERNEL;
    clients->program->shared->uses_vdso = clients->clock == CLOCK_OF_VDSO;
}

int clients_start(struct clients *clients)
{
    samples_add(&clients->samples, sample_take());
    clients->program->shared->no_counter_flag = counter_ban_flag(clients->program);
    clients->vdso_offset = counter_vdso_offset();
    choose_clock(clients);
    if (clients->clock == CLOCK_OF_KERNEL)
        log_warn("--fast has no effect: " NO_STAMP_CLOCK);
    while (clients->samples.count < 2) {
        usleep(SAMPLE_EVERY / MICROSECOND);
        samples_add(&clients->samples, sample_take());
    }
    return clients->porter = porter_start();
}

struct client *clients_find(struct clients *clients, uint32_t process)
{
    return table_find(&clients->by_process, &process, sizeof process);
}

struct conversion clients_conversion(const struct clients *clients, const struct client *client,
                                     bool uses_vdso, uint64_t time)
{
    return uses_vdso ? (struct conversion){{0, client->ahead}, UINT64_C(1) << 32}
                     : samples_conversion(&clients->samples, time);
}

static void beat(struct clients *clients, struct client *client, uint64_t now)
{
    bool uses_vdso = clients->clock == CLOCK_OF_VDSO;
    struct conversion conversion = clients_conversion(clients, client, uses_vdso, now);
    uint64_t ticks = convert_back(&conversion, now);
    uint64_t length = convert_back(&conversion, now + LEASE_NS) - ticks;

    approvals_beat(&client->approvals,
                   &(struct terms){uses_vdso, clients->clock == CLOCK_OF_KERNEL ? 0 : length,
                                   ticks + length * (UNWATCHED / LEASE_NS)},
                   now);
    client->source->owner.conversion = conversion;
}

static void withdraw(struct clients *clients, uint32_t process, uint16_t module)
{
    for (struct invitation *sent = clients->invitations;
         sent < clients->invitations + MAX_INVITATIONS; sent++) {
        if (sent->program && (!process || sent->request.process == process) &&
            (!module || sent->request.head.module == module))
            sent->withdrawn = true;
    }
}

void clients_drop(struct clients *clients, struct client *client, uint64_t time)
{
    withdraw(clients, client->process, 0);
    if (client->source) {
        pool_merge_end(clients->merge, client->source, 0, time);
        pool_close(client->approvals.pool);
    }
    table_remove(&clients->by_process, client);
    free(client->source);
    free(client);
}

static void fail(struct clients *clients, const struct request_record *request, int error)
{
    struct client *client = clients_find(clients, request->process);

    note_failure(&clients->notes, request, error);
    if (!client)
        return;
    client->retry_at = clock_now() + (FIRST_RETRY << client->failures);
    client->failures += client->failures < MAX_DOUBLINGS;
}

/* A lane keeps a block even while its thread is idle, so each brings one more into use. */
static void admit(struct client *client, const struct request_record *request)
{
    if (approve(&client->approvals, request))
        pool_merge_add_block(client->source);
}

static void take_pool(struct clients *clients, struct client *client, const struct errand *errand)
{
    bool is_wanted = client && client->image == errand->request.image && !client->source;
    struct pool_blocks *source = is_wanted ? calloc(1, sizeof *source) : NULL;

    if (!source) {
        pool_close(errand->pool);
        return;
    }
    client->source = source;
    client->home = errand->request.home;
    client->ahead = errand->request.ahead;
    client->approvals.pool = errand->pool;
    pool_clear(errand->pool);
    pool_merge_adopt(source, errand->pool, clients->program->ring_size / TRACEBPF_BLOCK_SIZE_);
    beat(clients, client, clock_now());
    admit(client, &errand->request);
    log_debug("pid %u stamps its own markers", errand->request.pid);
}

static void finish_errands(struct clients *clients)
{
    struct errand errand;

    for (; clients->errands && porter_receive(clients->porter, &errand); clients->errands--) {
        struct client *client = clients_find(clients, errand.request.process);

        if (client && errand.request.home)
            client->opening = false;
        if (errand.error)
            fail(clients, &errand.request, errand.error);
        else if (errand.pool)
            take_pool(clients, client, &errand);
    }
}

static void finish_invitations(struct clients *clients)
{
    for (struct invitation *sent = clients->invitations;
         sent < clients->invitations + MAX_INVITATIONS; sent++) {
        if (!sent->program || !sent->over)
            continue;
        bool was_taken_up = sent->withdrawn;
        int error = invitation_end(sent);

        if (error || !was_taken_up)
            fail(clients, &sent->request, error);
    }
}

void clients_tend(struct clients *clients, uint64_t now)
{
    if (samples_due(&clients->samples, now))
        samples_add(&clients->samples, sample_take());
    finish_errands(clients);
    finish_invitations(clients);
    if (now < clients->beat_at + BEAT_EVERY)
        return;
    clients->beat_at = now;
    if (!clients->has_read && clients->merge->reader.markers) {
        log_debug("the first stamped markers have been read");
        clients->has_read = true;
    }
    choose_clock(clients);
    TABLE_EACH (&clients->by_process, struct client, client) {
        if (client->source)
            beat(clients, client, now);
    }
}

static void invite(struct clients *clients, const struct request_record *request)
{
    size_t slots = clients->program->features.multi ? MAX_INVITATIONS : PERF_INVITATIONS;
    struct invitation *vacant = NULL;
    struct door door;

    for (struct invitation *sent = clients->invitations; sent < clients->invitations + slots;
         sent++) {
        if (!sent->program) {
            vacant = sent;
        } else if (sent->request.process == request->process && !sent->withdrawn &&
                   sent->request.head.module == request->head.module) {
            if (sent->raised_at && request->head.time > sent->raised_at + IGNORED_AFTER &&
                !sent->over)
                note_failure(&clients->notes, request, -ENOMEM);
            return;
        }
    }
    if (vacant && doors_open(clients->doors, request->head.module, &door))
        invitation_send(vacant, clients->program, request, door);
}

static bool send_errand(struct clients *clients, const struct request_record *request)
{
    bool has_clock = request->vdso && clients->vdso_offset;
    struct errand errand = {.request = *request,
                            .vdso_clock = has_clock ? request->vdso + clients->vdso_offset : 0};
    bool sent = porter_send(clients->porter, &errand);

    clients->errands += sent;
    return sent;
}

static struct client *get_client(struct clients *clients, const struct request_record *request)
{
    struct client *client = clients_find(clients, request->process);

    if (client && client->image == request->image)
        return client;
    /* No record tells of an exec by a thread that never fired. */
    if (client)
        clients_drop(clients, client, request->head.time);
    client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    client->process = request->process;
    client->image = request->image;
    if (table_add(&clients->by_process, client, &client->process, sizeof client->process))
        return client;
    free(client);
    return NULL;
}

void clients_hear(struct clients *clients, const struct request_record *request)
{
    struct client *client = clients->clock == CLOCK_OF_KERNEL ? NULL : get_client(clients, request);

    if (!client)
        return;
    if (request->home)
        withdraw(clients, request->process, request->head.module);
    if (request->refusal == REFUSED_RAW_THREAD && client->source)
        pool_revoke(client->approvals.pool);
    if (request->refusal && !request->candidate)
        note_refusal(&clients->notes, request);
    else if (request->home && request->home == client->home)
        admit(client, request);
    else if (request->candidate && !request->home)
        send_errand(clients, request);
    else if (request->head.time < client->retry_at)
        return;
    else if (!request->home)
        invite(clients, request);
    else if (!client->source && !client->opening)
        client->opening = send_errand(clients, request);
}

void clients_finish(struct clients *clients)
{
    withdraw(clients, 0, 0);
    TABLE_EACH (&clients->by_process, struct client, client)
        clients_drop(clients, client, MERGE_NOTHING);
}

void clients_close(struct clients *clients)
{
    clients_finish(clients);
    for (size_t i = 0; i < MAX_INVITATIONS; i++)
        invitation_end(&clients->invitations[i]);
    close_fd(&clients->porter);
}
