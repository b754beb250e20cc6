#include "loader/bpf/features.h"

#include <bpf/btf.h>
#include <string.h>
#include <sys/utsname.h>

static bool is_named(const struct btf *btf, uint32_t name_offset, const char *name)
{
    return strcmp(btf__name_by_offset(btf, name_offset), name) == 0;
}

static const struct btf_type *find_type(const struct btf *btf, const char *name, uint32_t kind)
{
    int id = btf__find_by_name_kind(btf, name, kind);

    return id > 0 ? btf__type_by_id(btf, (uint32_t)id) : NULL;
}

static const struct btf_member *find_member(const struct btf *btf, const char *structure,
                                            const char *name)
{
    const struct btf_type *type = find_type(btf, structure, BTF_KIND_STRUCT);

    for (int i = 0; type && i < btf_vlen(type); i++) {
        if (is_named(btf, btf_members(type)[i].name_off, name))
            return &btf_members(type)[i];
    }
    return NULL;
}

/* With PREEMPT_RT, a spinlock_t is a mutex. The fix made the ring's lock a raw one. */
bool types_ring_lock_sleeps(const struct btf *btf)
{
    const struct btf_member *lock = find_member(btf, "bpf_ringbuf", "spinlock");

    return lock && is_named(btf, btf__type_by_id(btf, lock->type)->name_off, "spinlock_t") &&
           find_member(btf, "spinlock", "lock");
}

bool types_forbid_tracing(void)
{
    struct utsname system;

    /* Reading the BTF takes a while, so other kernels are spared it. */
    if (uname(&system) || !strstr(system.version, "PREEMPT_RT"))
        return false;
    struct btf *btf = btf__load_vmlinux_btf();
    bool sleeps = btf && types_ring_lock_sleeps(btf);

    btf__free(btf);
    return sleeps;
}

/* Returns -1 if there is no such per-CPU variable. */
static int64_t find_variable(const struct btf *btf, const char *name)
{
    const struct btf_type *section = find_type(btf, ".data..percpu", BTF_KIND_DATASEC);

    for (int i = 0; section && i < btf_vlen(section); i++) {
        const struct btf_var_secinfo *variable = &btf_var_secinfos(section)[i];

        if (is_named(btf, btf__type_by_id(btf, variable->type)->name_off, name))
            return variable->offset;
    }
    return -1;
}

int32_t types_find_preempt_count(const struct btf *btf)
{
    int64_t run_queue = find_variable(btf, "runqueues");
    int64_t count = find_variable(btf, "__preempt_count");
    int64_t hot = find_variable(btf, "pcpu_hot");

    /* From 6.2 to 6.14 it is in that structure, after a pointer, within two unnamed members. */
    if (count < 0 && hot >= 0)
        count = hot + (int64_t)sizeof(void *);
    return run_queue < 0 || count < 0 ? 0 : (int32_t)(count - run_queue);
}

struct scheduler_facts types_describe_scheduler(void)
{
    struct btf *btf = btf__load_vmlinux_btf();
    struct scheduler_facts facts = {0};

    if (btf)
        facts = (struct scheduler_facts){types_find_preempt_count(btf),
                                         find_member(btf, "cfs_rq", "throttle_count") != NULL,
                                         find_member(btf, "task_struct", "throttled") != NULL};
    btf__free(btf);
    return facts;
}
