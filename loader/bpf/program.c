#include "loader/bpf/program.h"

#include "bpf/sched_record.h"
#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define INODE_TIMEOUT (5 * SECOND)
#define INODE_RETRY_US 100
#define DEPARTED_KEPT 4096
#define LRU_CPU_RESERVE 128 /* entries that each CPU may take for itself */

static const char *const scheduler_hooks[] = {"on_switch", "on_waking",    "on_migration",
                                              "on_woken",  "before_timer", "after_timer"};

FROM_ASSEMBLY const char bpf_object_start[], bpf_object_end[];
__asm__(".pushsection .rodata\n.balign 8\nbpf_object_start:\n.incbin \"tracer.bpf.o\"\n"
        "bpf_object_end:\n.popsection\n");

__attribute__((format(printf, 2, 0))) static int
on_libbpf_message(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level == LIBBPF_WARN && log_enabled(LEVEL_DEBUG) ? vfprintf(stderr, format, arguments)
                                                            : 0;
}

static struct bpf_program *named(const struct program *program, const char *name)
{
    return bpf_object__find_program_by_name(program->object, name);
}

static struct bpf_map *map_named(const struct program *program, const char *name)
{
    return bpf_object__find_map_by_name(program->object, name);
}

static int map_fd(const struct program *program, const char *name)
{
    return bpf_object__find_map_fd_by_name(program->object, name);
}

static void prepare_usdt(const struct program *program, bool wanted)
{
    bpf_program__set_autoload(named(program, "on_usdt"), wanted);
    bpf_map__set_autocreate(map_named(program, "usdt_specs"), wanted);
    bpf_map__set_autocreate(map_named(program, "usdt_scratch"), wanted);
    if (program->features.multi)
        bpf_program__set_expected_attach_type(named(program, "on_usdt"), ATTACH_UPROBE_MULTI);
}

static void prepare_scheduler(const struct program *program)
{
    for (size_t i = 0; i < COUNT_OF(scheduler_hooks); i++)
        bpf_program__set_autoload(named(program, scheduler_hooks[i]), program->settings.sched);
    if (program->scheduler.throttles_tasks || !program->scheduler.has_quotas)
        bpf_program__set_autoload(named(program, "on_woken"), false);
    if (!program->settings.sched)
        return;
    bpf_map__set_max_entries(map_named(program, "histories"), (uint32_t)libbpf_num_possible_cpus());
    bpf_map__set_max_entries(map_named(program, "runnable"), MAX_RUNNABLE);
}

static void prepare_stacks(const struct program *program)
{
    bool stacks = program->settings.stacks, samples = program->settings.sample_period;

    bpf_program__set_autoload(named(program, "on_sample"), samples);
    bpf_program__set_autoload(named(program, "scan_threads"), stacks);
    bpf_program__set_autoload(named(program, "scan_stacks"), stacks);
    bpf_map__set_max_entries(map_named(program, "stack_ring"),
                             stacks || samples ? STACK_RING_SIZE : (uint32_t)sysconf(_SC_PAGESIZE));
    bpf_map__set_max_entries(map_named(program, "blocked"), stacks ? MAX_BLOCKED : 1);
}

static void prepare_selectors(const struct program *program)
{
    static const char *const names[] = {"on_cgroup_move", "on_rename", "scan_selected"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        bpf_program__set_autoload(named(program, names[i]), program->settings.selectors);
}

static int load_object(struct program *program)
{
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "tracebpf");
    size_t size = (uintptr_t)bpf_object_end - (uintptr_t)bpf_object_start;

    program->object = bpf_object__open_mem(bpf_object_start, size, &options);
    if (!program->object)
        return -errno;
    if (program->features.multi) {
        bpf_program__set_expected_attach_type(named(program, "on_marker"), ATTACH_UPROBE_MULTI);
        bpf_program__set_expected_attach_type(named(program, "on_setup"), ATTACH_UPROBE_MULTI);
    }
    prepare_usdt(program, program->settings.usdt);
    bpf_map__set_max_entries(map_named(program, "ring"), (uint32_t)program->ring_size);
    bpf_map__set_max_entries(map_named(program, "departed"),
                             DEPARTED_KEPT +
                                 LRU_CPU_RESERVE * (uint32_t)libbpf_num_possible_cpus());
    prepare_scheduler(program);
    prepare_stacks(program);
    prepare_selectors(program);
    int error = bpf_map__set_initial_value(map_named(program, ".rodata"), &program->settings,
                                           sizeof program->settings);
    return error ?: bpf_object__load(program->object);
}

static void find_descriptors(struct program *program)
{
    program->on_marker = bpf_program__fd(named(program, "on_marker"));
    program->on_setup = bpf_program__fd(named(program, "on_setup"));
    program->on_usdt = bpf_program__fd(named(program, "on_usdt"));
    program->on_sample = bpf_program__fd(named(program, "on_sample"));
    program->scan_threads = bpf_program__fd(named(program, "scan_threads"));
    program->scan_stacks = bpf_program__fd(named(program, "scan_stacks"));
    program->scan_selected = bpf_program__fd(named(program, "scan_selected"));
    program->globs = map_fd(program, "globs");
    program->joins = map_fd(program, "joins");
    program->stack_ring = map_fd(program, "stack_ring");
    program->blocked = map_fd(program, "blocked");
    program->usdt_specs = map_fd(program, "usdt_specs");
    program->control = bpf_program__fd(named(program, "control"));
    program->ring = map_fd(program, "ring");
    program->threads = map_fd(program, "threads");
    program->processes = map_fd(program, "processes");
    program->departed = map_fd(program, "departed");
    program->bystanders = map_fd(program, "bystanders");
    program->overflow = map_fd(program, "overflow");
}

static int map_shared(struct program *program)
{
    const uint64_t latest_wake = MIB;
    void *memory = mmap(NULL, sizeof *program->shared, PROT_READ | PROT_WRITE, MAP_SHARED,
                        map_fd(program, ".bss"), 0);
    struct stat namespace;

    if (memory == MAP_FAILED)
        return -errno;
    program->shared = memory;
    if (stat("/proc/self/ns/pid", &namespace))
        return -errno;
    program->shared->pid_namespace = (uint32_t) namespace.st_ino;
    program->shared->own_pid = (uint32_t)getpid();
    program->shared->links_need_leader = !program->features.multi;
    /* Markers measure their own cost as they go, but other probes cannot. */
    if (!program->features.multi && program->settings.usdt)
        features_time_perf(&program->features);
    for (size_t i = 0; i < COST_COUNT; i++)
        program->shared->costs[i] = program->features.costs[i];
    program->shared->wake_mark =
        program->ring_size / 4 < latest_wake ? program->ring_size / 4 : latest_wake;
    return 0;
}

static int attach_hook(struct program *program, const char *tracepoint, const char *name)
{
    int link = bpf_raw_tracepoint_open(tracepoint, bpf_program__fd(named(program, name)));

    if (link < 0)
        log_debug("cannot attach %s: %s", name, strerror(-link));
    return links_add(&program->hooks, link);
}

/* Exits first, so that no process can be added and then missed leaving. */
static int attach_hooks(struct program *program)
{
    int error = 0;

    if (features_allow("exit-hook"))
        error = attach_hook(program, "sched_process_exit", "on_task_exit");
    if (!error && features_allow("exec-hook"))
        error = attach_hook(program, "sched_process_exec", "on_exec");
    if (!error && program->settings.selectors && features_allow("exec-hook"))
        error = attach_hook(program, "task_rename", "on_rename");
    if (!error && program->settings.selectors)
        error = attach_hook(program, "cgroup_attach_task", "on_cgroup_move");
    error = error ?: attach_hook(program, "signal_deliver", "on_signal");
    error = error ?: attach_hook(program, NULL, "on_fork");
    return error ?: attach_hook(program, "cpuhp_exit", "on_cpu_change");
}

static uint64_t count_misses(const struct program *program, const char *name)
{
    struct bpf_prog_info info = {0};
    uint32_t size = sizeof info;

    bpf_obj_get_info_by_fd(bpf_program__fd(named(program, name)), &info, &size);
    return info.recursion_misses;
}

bool program_skipped_exits(const struct program *program)
{
    return count_misses(program, "on_task_exit") || !features_allow("exit-hook");
}

uint64_t program_skipped_renames(const struct program *program)
{
    return features_allow("exec-hook") ? count_misses(program, "on_rename") : clock_now();
}

int program_hook_scheduler(const struct program *program, struct links *links)
{
    int error = 0;

    for (size_t i = 0; !error && i < COUNT_OF(scheduler_hooks); i++) {
        int fd = bpf_program__fd(named(program, scheduler_hooks[i]));

        if (fd >= 0)
            error = links_add(links, bpf_raw_tracepoint_open(NULL, fd));
    }
    return error;
}

int program_load(struct program *program, size_t ring_size, struct settings settings)
{
    *program = (struct program){.ring_size = ring_size, .settings = settings};
    program->settings.page_kb = (uint32_t)(sysconf(_SC_PAGESIZE) / KIB);
    libbpf_set_print(on_libbpf_message);
    program->setup_probes = settings.fast ? calloc(1, sizeof *program->setup_probes) : NULL;
    int error =
        settings.fast && !program->setup_probes ? -ENOMEM : features_detect(&program->features);
    if (!error && types_forbid_tracing())
        error = -EDEADLK;
    program->settings.probes_share_lock = !program->features.multi;
    program->settings.copies_by_pieces = !program->features.multi;
    if (settings.sched)
        program->scheduler = types_describe_scheduler();
    program->settings.preempt_count_offset = program->scheduler.preempt_count_offset;
    error = error ?: load_object(program);
    if (error)
        return error;
    find_descriptors(program);
    error = map_shared(program);
    return error ?: attach_hooks(program);
}

void program_close(struct program *program)
{
    links_close(&program->hooks);
    if (program->shared)
        munmap((void *)program->shared, sizeof *program->shared);
    bpf_object__close(program->object);
    free(program->setup_probes);
    *program = (struct program){0};
}

static uint32_t run_control(const struct program *program, uint64_t request, uint64_t a, uint64_t b)
{
    const uint64_t arguments[] = {request, a, b};
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof arguments);

    return bpf_prog_test_run_opts(program->control, &run) ? UINT32_MAX : run.retval;
}

uint32_t program_thread_flags(const struct program *program)
{
    return run_control(program, CONTROL_FLAGS, 0, 0);
}

bool program_request(const struct program *program, enum control request, pid_t pid)
{
    return !run_control(program, request, (uint64_t)pid, 0);
}

void program_notify(const struct program *program, enum control notice, pid_t pid, uint64_t detail)
{
    run_control(program, notice, (uint64_t)pid, detail);
}

bool program_is_target(const struct program *program, pid_t pid, struct traced_process *state)
{
    struct traced_process unwanted;

    return bpf_map_lookup_elem(program->processes, &pid, state ? state : &unwanted) == 0;
}

bool program_was_target(const struct program *program, pid_t pid, struct traced_process *state)
{
    struct traced_process unwanted;

    return bpf_map_lookup_elem(program->departed, &pid, state ? state : &unwanted) == 0;
}

/* BPF cannot wait for the lock on our mappings, which even another tracer's attach may hold. */
static int find_inodes(const struct program *program, const void *page, int fd)
{
    uint64_t deadline = clock_now() + INODE_TIMEOUT;

    while (run_control(program, CONTROL_INODES, (uintptr_t)page, (uint64_t)fd)) {
        if (clock_now() > deadline)
            return -EBUSY;
        usleep(INODE_RETRY_US);
    }
    return 0;
}

int program_inodes(const struct program *program, int fd, uint64_t inodes[2])
{
    /* Never touched, so truncating the file cannot fault us; shared, so no probe lands in it. */
    void *page = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);

    if (page == MAP_FAILED)
        return -errno;
    int error = find_inodes(program, page, fd);
    munmap(page, 1);
    inodes[0] = program->shared->inodes[0];
    inodes[1] = program->shared->inodes[1];
    return error;
}
