#include "loader/sources/fast/clients.h"

#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define HEARTBEAT_EVERY (50 * MILLISECOND)
#define CONVERSION_LIFE SECOND /* how long a conversion of the clock holds without samples */
#define FIRST_RETRY (100 * MILLISECOND)
#define MAX_DOUBLINGS 7
#define IGNORED_AFTER (500 * MILLISECOND)
#define MAX_PERF_SETUPS 4 /* The kernel takes 0.1 s to close each, one after another. */

static void warn_once(struct notes *notes, const struct approval_record *request,
                      const char *reason)
{
    for (size_t i = 0; i < notes->count && i < MAX_NOTES; i++) {
        if (notes->warned[i].process == request->process && notes->warned[i].reason == reason)
            return;
    }
    if (notes->count < MAX_NOTES) {
        log_warn("pid %u is traced through the kernel: %s", request->pid, reason);
        notes->warned[notes->count].process = request->process;
        notes->warned[notes->count].reason = reason;
    } else if (notes->count == MAX_NOTES) {
        log_warn("more processes are traced through the kernel as well");
    }
    notes->count++;
}

static void note_refusal(struct notes *notes, const struct approval_record *request)
{
    static const char *const reasons[] = {
        [REFUSED_SANDBOX] =
            "it has a seccomp filter, which may forbid the calls that --fast needs; "
            "if it allows mmap, munmap and madvise, use --fast=force",
        [REFUSED_STRICT] = "a thread of it is in strict seccomp mode, which --fast would break",
        [REFUSED_LOCKED] = "it locks its memory, so --fast would pin 32 MiB; to allow that, use "
                           "--fast=force",
        [REFUSED_NO_COUNTER] = "a thread of it may not read the CPU's counter",
        [REFUSED_NO_IDENTITY] = "a thread of it was not made by glibc or musl",
        [REFUSED_RAW_THREAD] = "a thread of it was made without libc, so its markers of the last "
                               "20 ms or so may be drawn on another",
    };

    if (request->refusal && request->refusal < COUNT_OF(reasons))
        warn_once(notes, request, reasons[request->refusal]);
}

/* For a negative errno from opening a pool, or from a setup. */
static void note_failure(struct notes *notes, const struct approval_record *request, int error)
{
    if (error == -EWOULDBLOCK)
        warn_once(notes, request, "another tracer is using --fast on it");
    else if (error == -EMFILE)
        warn_once(notes, request, "--fast serves 1,024 processes at a time");
    else if (error == -ENOMEM)
        warn_once(notes, request,
                  "it could not map the 32 MiB that --fast needs; raise its limits");
    else if (error == -EDQUOT)
        warn_once(notes, request,
                  "its unloaded libraries or its ancestors left too many pools in it");
    else if (error == -EPERM || error == -EACCES)
        warn_once(notes, request, "we may not open its shared memory; use sudo");
    else if (error && error != -ENOENT && error != -ESRCH)
        warn_once(notes, request, "its shared memory could not be set up");
}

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
    return clients->opener = pool_opener_start();
}

struct client *clients_find(struct clients *clients, uint32_t process)
{
    return table_find(&clients->by_process, &process, sizeof process);
}

struct conversion clients_conversion(const struct clients *clients, const struct client *client,
                                     bool uses_vdso, uint64_t time)
{
    return uses_vdso ? (struct conversion){{0, client->clock_offset}, UINT64_C(1) << 32}
                     : samples_conversion(&clients->samples, time);
}

static void heartbeat(struct clients *clients, struct client *client, uint64_t now)
{
    bool uses_vdso = clients->clock == CLOCK_OF_VDSO;
    struct conversion conversion = clients_conversion(clients, client, uses_vdso, now);
    uint64_t ticks = convert_back(&conversion, now);
    uint64_t length = convert_back(&conversion, now + LEASE_NS) - ticks;

    approvals_heartbeat(&client->approvals,
                        &(struct terms){uses_vdso, clients->clock == CLOCK_OF_KERNEL ? 0 : length,
                                        ticks + length * (CONVERSION_LIFE / LEASE_NS)},
                        now);
    client->source->owner.conversion = conversion;
}

static void withdraw(struct clients *clients, uint32_t process, uint16_t module)
{
    for (struct setup *setup = clients->setups; setup < clients->setups + MAX_SETUPS; setup++) {
        if (setup->program && (!process || setup->request.process == process) &&
            (!module || setup->request.head.module == module))
            setup->withdrawn = true;
    }
}

void clients_drop(struct clients *clients, struct client *client, uint64_t time)
{
    withdraw(clients, client->process, 0);
    if (client->source) {
        pool_merge_end(clients->merge, client->source, 0, time);
        pool_close(client->approvals.pool);
    }
    free(client->source);
    table_delete(&clients->by_process, client);
}

static void fail(struct clients *clients, const struct approval_record *request, int error)
{
    struct client *client = clients_find(clients, request->process);

    note_failure(&clients->notes, request, error);
    if (!client)
        return;
    client->retry_at = clock_now() + (FIRST_RETRY << client->failures);
    client->failures += client->failures < MAX_DOUBLINGS;
}

/* A thread slot keeps its block while the thread is idle, so each new slot adds a block. */
static void admit(struct client *client, const struct approval_record *request)
{
    if (approve(&client->approvals, request))
        pool_merge_add_block(client->source);
}

static void take_pool(struct clients *clients, struct client *client, const struct pool_job *job)
{
    bool is_wanted = client && client->image == job->request.image && !client->source;
    struct pool_blocks *source = is_wanted ? calloc(1, sizeof *source) : NULL;

    if (!source) {
        pool_close(job->pool);
        return;
    }
    client->source = source;
    client->process_state = job->request.process_state;
    client->clock_offset = job->request.clock_offset;
    client->approvals.pool = job->pool;
    pool_clear(job->pool);
    pool_merge_adopt(source, job->pool, clients->program->ring_size / TRACEBPF_BLOCK_SIZE_);
    heartbeat(clients, client, clock_now());
    admit(client, &job->request);
    log_debug("pid %u stamps its own markers", job->request.pid);
}

static void finish_jobs(struct clients *clients)
{
    struct pool_job job;

    for (; clients->jobs && pool_opener_receive(clients->opener, &job); clients->jobs--) {
        struct client *client = clients_find(clients, job.request.process);

        if (client && job.request.process_state)
            client->opening = false;
        if (job.error)
            fail(clients, &job.request, job.error);
        else if (job.pool)
            take_pool(clients, client, &job);
    }
}

static void finish_setups(struct clients *clients)
{
    for (struct setup *setup = clients->setups; setup < clients->setups + MAX_SETUPS; setup++) {
        if (!setup->program || !setup->over)
            continue;
        bool was_taken_up = setup->withdrawn;
        int error = setup_end(setup);

        if (error || !was_taken_up)
            fail(clients, &setup->request, error);
    }
}

/* If the counter has jumped back, as in a suspend, they would not end by themselves. */
static void end_leases(struct clients *clients)
{
    TABLE_EACH (&clients->by_process, struct client, client) {
        if (!client->source)
            continue;
        client->approvals.readable_count = 0;
        pool_revoke(client->approvals.pool);
    }
}

void clients_poll(struct clients *clients, uint64_t now)
{
    if (samples_due(&clients->samples, now)) {
        samples_add(&clients->samples, sample_take());
        if (clients->samples.jumped)
            end_leases(clients);
    }
    finish_jobs(clients);
    finish_setups(clients);
    if (now < clients->heartbeat_at + HEARTBEAT_EVERY)
        return;
    clients->heartbeat_at = now;
    if (!clients->has_read && clients->merge->reader.markers) {
        log_debug("the first stamped markers have been read");
        clients->has_read = true;
    }
    choose_clock(clients);
    TABLE_EACH (&clients->by_process, struct client, client) {
        if (client->source)
            heartbeat(clients, client, now);
    }
}

static void start_setup(struct clients *clients, const struct approval_record *request)
{
    size_t slots = clients->program->features.multi ? MAX_SETUPS : MAX_PERF_SETUPS;
    struct setup *vacant = NULL;
    struct setup_probe setup_probe;

    for (struct setup *setup = clients->setups; setup < clients->setups + slots; setup++) {
        if (!setup->program) {
            vacant = setup;
        } else if (setup->request.process == request->process && !setup->withdrawn &&
                   setup->request.head.module == request->head.module) {
            if (setup->raised_at && request->head.time > setup->raised_at + IGNORED_AFTER &&
                !setup->over)
                note_failure(&clients->notes, request, -ENOMEM);
            return;
        }
    }
    if (vacant &&
        setup_probes_open(clients->program->setup_probes, request->head.module, &setup_probe))
        setup_start(vacant, clients->program, request, setup_probe);
}

static bool send_job(struct clients *clients, const struct approval_record *request)
{
    bool has_clock = request->vdso && clients->vdso_offset;
    struct pool_job job = {.request = *request,
                           .vdso_clock = has_clock ? request->vdso + clients->vdso_offset : 0};
    bool sent = pool_opener_send(clients->opener, &job);

    clients->jobs += sent;
    return sent;
}

static struct client *get_client(struct clients *clients, const struct approval_record *request)
{
    struct client *client = clients_find(clients, request->process);

    if (client && client->image == request->image)
        return client;
    /* An exec by a thread that never fired a marker sends no record, and shows only here. */
    if (client)
        clients_drop(clients, client, request->head.time);
    client = table_add_new(&clients->by_process, sizeof *client, &request->process,
                           sizeof request->process);
    if (client) {
        client->process = request->process;
        client->image = request->image;
    }
    return client;
}

void clients_handle(struct clients *clients, const struct approval_record *request)
{
    struct client *client = clients->clock == CLOCK_OF_KERNEL ? NULL : get_client(clients, request);

    if (!client)
        return;
    if (request->process_state)
        withdraw(clients, request->process, request->head.module);
    if (request->refusal == REFUSED_RAW_THREAD && client->source)
        pool_revoke(client->approvals.pool);
    if (request->refusal && !request->candidate)
        note_refusal(&clients->notes, request);
    else if (request->process_state && request->process_state == client->process_state)
        admit(client, request);
    else if (request->candidate && !request->process_state)
        send_job(clients, request);
    else if (request->head.time < client->retry_at)
        return;
    else if (!request->process_state)
        start_setup(clients, request);
    else if (!client->source && !client->opening)
        client->opening = send_job(clients, request);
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
    for (size_t i = 0; i < MAX_SETUPS; i++)
        setup_end(&clients->setups[i]);
    close_fd(&clients->opener);
}
