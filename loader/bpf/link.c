#include "loader/bpf/link.h"

#include "lib/base/array.h"
#include "loader/os/system.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_CLOSERS 64
#define CLOSE_POLL_US 500
#define SEMAPHORE_SHIFT 32

/* The part of union bpf_attr that BPF_LINK_CREATE reads for a uprobe multi-link. */
struct multi_attributes {
    uint32_t program, target, attach_type, link_flags;
    uint64_t path, offsets, semaphores, cookies;
    uint32_t count, flags, pid, padding;
};

static int create_multi(const struct link_request *request, const char *path)
{
    struct multi_attributes attributes = {.program = (uint32_t)request->program,
                                          .attach_type = ATTACH_UPROBE_MULTI,
                                          .path = (uintptr_t)path,
                                          .offsets = (uintptr_t)request->offsets,
                                          .semaphores = (uintptr_t)request->semaphores,
                                          .cookies = (uintptr_t)request->cookies,
                                          .count = (uint32_t)request->count,
                                          .pid = (uint32_t)request->pid};
    long fd = syscall(SYS_bpf, BPF_LINK_CREATE, &attributes, sizeof attributes);

    return fd < 0 ? -errno : (int)fd;
}

static int create_perf(const struct link_request *request, const char *path, size_t site)
{
    char type[16];

    if (!read_small_file("/sys/bus/event_source/devices/uprobe/type", type, sizeof type))
        return -EOPNOTSUPP;
    struct perf_event_attr attributes = {.type = (uint32_t)strtoul(type, NULL, 10),
                                         .size = sizeof attributes,
                                         .config = request->semaphores[site] << SEMAPHORE_SHIFT,
                                         .uprobe_path = (uintptr_t)path,
                                         .probe_offset = request->offsets[site]};
    /* A program on a uprobe runs on every CPU, whichever the event is opened for. */
    int event = (int)syscall(SYS_perf_event_open, &attributes, request->pid ? request->pid : -1,
                             request->pid ? -1 : sched_getcpu(), -1, PERF_FLAG_FD_CLOEXEC);
    if (event < 0 || request->program < 0)
        return event < 0 ? -errno : event;
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = request->cookies[site]);
    int link = bpf_link_create(request->program, event, BPF_PERF_EVENT, &options);
    close(event);
    return link;
}

int links_add(struct links *links, int fd)
{
    if (fd < 0)
        return fd;
    if (!array_reserve(&links->fds, &links->capacity, links->count, sizeof fd)) {
        close(fd);
        return -ENOMEM;
    }
    links->fds[links->count++] = fd;
    return 0;
}

int links_attach(struct links *links, const struct link_request *request)
{
    /* The descriptor that was checked, and not a name that may have changed hands since. */
    struct string path = fd_path(request->file);
    size_t wanted = request->multi ? 1 : request->count;
    size_t before = links->count;
    int error = 0;

    for (size_t i = 0; !error && i < wanted; i++)
        error = links_add(links, request->multi ? create_multi(request, path.text)
                                                : create_perf(request, path.text, i));
    while (error && links->count > before)
        close(links->fds[--links->count]);
    return error;
}

void links_move(struct links *to, struct links *from)
{
    while (from->count)
        links_add(to, from->fds[--from->count]);
    links_close(from);
}

struct closing {
    const struct links *links;
    atomic_size_t next;
};

static void *close_some(void *argument)
{
    struct closing *closing = argument;

    for (size_t i; (i = closing->next++) < closing->links->count;)
        close(closing->links->fds[i]);
    return NULL;
}

/* Each close waits for a grace period of the kernel, which several can share. */
void links_close(struct links *links)
{
    struct closing closing = {links, 0};
    pthread_t threads[MAX_CLOSERS];
    size_t started = 0;

    while (started < MAX_CLOSERS && started + 1 < links->count &&
           thread_start(&threads[started], close_some, &closing) == 0)
        started++;
    close_some(&closing);
    while (started)
        pthread_join(threads[--started], NULL);
    free(links->fds);
    *links = (struct links){0};
}

static atomic_size_t closes_under_way;

static void *close_and_free(void *links)
{
    links_close(links);
    free(links);
    closes_under_way--;
    return NULL;
}

void links_close_later(struct links *links)
{
    struct links *moved = calloc(1, sizeof *moved);
    pthread_t thread;

    if (!moved) {
        links_close(links);
        return;
    }
    links_move(moved, links);
    closes_under_way++;
    if (thread_start(&thread, close_and_free, moved) == 0)
        pthread_detach(thread);
    else
        close_and_free(moved);
}

void links_await_closes(void)
{
    while (closes_under_way)
        usleep(CLOSE_POLL_US);
}
