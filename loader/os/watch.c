#include "loader/os/watch.h"

#include "loader/os/log.h"
#include "loader/os/system.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

#define BUFFER_SIZE (256 * (size_t)1024)

struct watched_cpu {
    int fd;
    struct perf_event_mmap_page *page; /* NULL while it is offline */
};

/* PERF_RECORD_MMAP2. The time follows the padded path. */
struct mapping_record {
    struct perf_event_header header;
    uint32_t pid, tid;
    uint64_t start, size, offset;
    uint32_t major, minor;
    uint64_t inode, generation;
    uint32_t protection, flags;
    char path[PATH_MAX + 2 * sizeof(uint64_t)];
};

/* PERF_RECORD_FORK and PERF_RECORD_EXIT, for threads as well. */
struct task_record {
    struct perf_event_header header;
    uint32_t pid, parent, tid, parent_tid;
    uint64_t time;
};

static size_t mapped_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE) + BUFFER_SIZE;
}

static int watch_cpu(struct watch *watch, int cpu)
{
    struct perf_event_attr attributes = {.type = PERF_TYPE_SOFTWARE,
                                         .size = sizeof attributes,
                                         .config = PERF_COUNT_SW_DUMMY,
                                         .sample_type = PERF_SAMPLE_TIME,
                                         .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED,
                                         .mmap = 1,
                                         .watermark = 1,
                                         .sample_id_all = 1,
                                         .mmap2 = 1,
                                         .use_clockid = 1,
                                         .wakeup_watermark = 1,
                                         .clockid = CLOCK_MONOTONIC};
    int fd = (int)syscall(SYS_perf_event_open, &attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);

    if (fd < 0)
        return errno == ENODEV ? 0 : -errno; /* That CPU is offline. */
    void *page = mmap(NULL, mapped_size(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED) {
        close_fd(&fd);
        return -errno;
    }
    watch->cpus[cpu] = (struct watched_cpu){fd, page};
    struct epoll_event wanted = {.events = EPOLLIN};
    return epoll_ctl(watch->epoll, EPOLL_CTL_ADD, fd, &wanted) ? -errno : 0;
}

int watch_open(struct watch *watch)
{
    int cpus = libbpf_num_possible_cpus();
    int error = 0;

    *watch = (struct watch){.epoll = epoll_create1(EPOLL_CLOEXEC)};
    if (cpus <= 0 || watch->epoll < 0)
        return -errno;
    watch->cpus = calloc((size_t)cpus, sizeof *watch->cpus);
    if (!watch->cpus)
        return -ENOMEM;
    watch->count = (size_t)cpus;
    for (int cpu = 0; !error && cpu < cpus; cpu++)
        error = watch_cpu(watch, cpu);
    return error;
}

static void close_cpu(struct watched_cpu *cpu)
{
    if (!cpu->page)
        return;
    munmap(cpu->page, mapped_size());
    close(cpu->fd);
    cpu->page = NULL;
}

void watch_close(struct watch *watch)
{
    for (size_t i = 0; i < watch->count; i++)
        close_cpu(&watch->cpus[i]);
    free(watch->cpus);
    close_fd(&watch->epoll);
    *watch = (struct watch){.epoll = -1};
}

static void copy_out(const struct perf_event_mmap_page *page, void *to, size_t size)
{
    const char *data = (const char *)page + page->data_offset;
    size_t at = page->data_tail % BUFFER_SIZE;
    size_t first = size < BUFFER_SIZE - at ? size : BUFFER_SIZE - at;

    memcpy(to, data + at, first);
    memcpy((char *)to + first, data, size - first);
}

static void visit_record(const struct mapping_record *record, mapping_visitor *visit, void *context)
{
    struct mapping mapping = {.pid = (pid_t)record->pid,
                              .tid = (pid_t)record->tid,
                              .start = record->start,
                              .end = record->start + record->size,
                              .offset = record->offset,
                              .device = makedev(record->major, record->minor),
                              .inode = record->inode,
                              .generation = record->generation,
                              .path = record->path};

    memcpy(&mapping.time, (const char *)record + record->header.size - sizeof mapping.time,
           sizeof mapping.time);
    /* A PID of 0 is outside our namespace. */
    if (mapping.pid > 0 && mapping.inode)
        visit(context, &mapping);
}

static void visit_task(const struct task_record *task, const struct watch_visitors *visitors,
                       void *context)
{
    if (!task->pid || task->pid != task->tid)
        return;
    if (task->header.type == PERF_RECORD_FORK && visitors->fork)
        visitors->fork(context, (pid_t)task->parent, (pid_t)task->pid, task->time);
    if (task->header.type == PERF_RECORD_EXIT && visitors->leader_exit)
        visitors->leader_exit(context, (pid_t)task->pid, task->time);
}

static bool read_cpu(struct perf_event_mmap_page *page, const struct watch_visitors *visitors,
                     void *context)
{
    /* Pairs with the kernel's barrier between a record and the new head. */
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
    /* The kernel reports a loss only once there is space again, which may be too late. */
    bool whole = head - page->data_tail < BUFFER_SIZE - sizeof(struct mapping_record);
    struct mapping_record record;

    while (page->data_tail < head) {
        struct task_record task = {0};

        copy_out(page, &record.header, sizeof record.header);
        bool wanted =
            record.header.type == PERF_RECORD_MMAP2 && record.header.size <= sizeof record;
        if (wanted)
            copy_out(page, &record, record.header.size);
        else if (record.header.type == PERF_RECORD_FORK || record.header.type == PERF_RECORD_EXIT)
            copy_out(page, &task, sizeof task);
        /* The copy must be complete before the kernel may reuse the space. */
        __atomic_store_n(&page->data_tail, page->data_tail + record.header.size, __ATOMIC_RELEASE);
        if (wanted)
            visit_record(&record, visitors->mapping, context);
        else
            visit_task(&task, visitors, context);
        whole &= record.header.type != PERF_RECORD_LOST;
    }
    return whole;
}

/* An event dies when its CPU goes offline, as in a suspend. Its time then stands still. */
static bool is_alive(const struct watched_cpu *cpu)
{
    struct {
        uint64_t count, time_enabled;
    } first, second;

    return read(cpu->fd, &first, sizeof first) == sizeof first &&
           read(cpu->fd, &second, sizeof second) == sizeof second &&
           second.time_enabled != first.time_enabled;
}

enum watch_result watch_read(struct watch *watch, uint64_t cpu_changes,
                             const struct watch_visitors *visitors, void *context)
{
    bool may_have_changed = cpu_changes != watch->cpu_changes;
    enum watch_result result = WATCH_WHOLE;
    int error = 0;

    watch->cpu_changes = cpu_changes;
    for (size_t i = 0; i < watch->count; i++) {
        struct watched_cpu *cpu = &watch->cpus[i];
        bool needs_event = may_have_changed && !(cpu->page && is_alive(cpu));

        if (cpu->page && !read_cpu(cpu->page, visitors, context))
            result = WATCH_OVERFLOWED;
        if (!needs_event)
            continue;
        close_cpu(cpu);
        error = watch_cpu(watch, (int)i) ?: error;
        if (cpu->page) {
            log_debug("watching CPU %zu, which has come online", i);
            result = WATCH_NEW_CPU;
        }
    }
    errno = -error;
    return error ? WATCH_FAILED_CPU : result;
}
