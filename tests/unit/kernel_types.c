#include "loader/bpf/features.h"
#include "tests/unit/support/trace.h"

#include <bpf/btf.h>

/* With PREEMPT_RT, `struct spinlock` has a member `lock`, and otherwise an unnamed union. */
static bool ring_lock_sleeps(const char *lock_type, const char *spinlock_member)
{
    struct btf *btf = btf__new_empty();
    int word = btf__add_int(btf, "int", 4, BTF_INT_SIGNED);
    int spinlock = btf__add_struct(btf, "spinlock", 4);

    btf__add_field(btf, spinlock_member, word, 0, 0);
    int lock = btf__add_typedef(btf, lock_type, spinlock);
    btf__add_struct(btf, "bpf_ringbuf", 4);
    btf__add_field(btf, "spinlock", lock, 0, 0);
    bool sleeps = types_ring_lock_sleeps(btf);
    btf__free(btf);
    return sleeps;
}

TEST(only_a_real_time_kernel_without_the_fix_has_a_ring_lock_that_sleeps)
{
    assert_true(ring_lock_sleeps("spinlock_t", "lock"));
    assert_false(ring_lock_sleeps("raw_spinlock_t", "lock"));
    assert_false(ring_lock_sleeps("spinlock_t", NULL));
}

static int32_t offset_with(const char *variable)
{
    struct btf *btf = btf__new_empty();
    int word = btf__add_int(btf, "int", 4, BTF_INT_SIGNED);
    int first = btf__add_var(btf, variable, BTF_VAR_GLOBAL_ALLOCATED, word);
    int second = btf__add_var(btf, "runqueues", BTF_VAR_GLOBAL_ALLOCATED, word);

    btf__add_datasec(btf, ".data..percpu", 4096);
    btf__add_datasec_var_info(btf, first, 64, 4);
    btf__add_datasec_var_info(btf, second, 1024, 4);
    int32_t offset = types_find_preempt_count(btf);
    btf__free(btf);
    return offset;
}

TEST(the_preemption_count_is_found_by_itself_or_in_its_structure)
{
    assert_int_equal(offset_with("__preempt_count"), 64 - 1024);
    assert_int_equal(offset_with("pcpu_hot"), 72 - 1024);
    assert_int_equal(offset_with("other"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_real_time_kernel_without_the_fix_has_a_ring_lock_that_sleeps),
        cmocka_unit_test(the_preemption_count_is_found_by_itself_or_in_its_structure),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
