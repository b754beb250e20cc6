/*
 * A thread nearly always blocks inside libc, which often keeps no frame pointers. So the copy of
 * the stack's top is walked by the files' .eh_frame tables, and frame pointers carry on from there.
 */
#include "loader/symbols/unwind.h"

#define ADDRESS_MASK ((UINT64_C(1) << 48) - 1) /* arm64 may sign a return address above that */

static bool peek(const struct stack_record *stack, uint64_t address, __u64 *value)
{
    uint64_t at = address - stack->registers.sp;
    size_t size =
        stack->copied_bytes < sizeof stack->copy ? stack->copied_bytes : sizeof stack->copy;

    if (at > size || size - at < sizeof *value)
        return false;
    memcpy(value, stack->copy + at, sizeof *value);
    return true;
}

static bool step_by_rule(const struct stack_record *stack, const struct frame_rule *rule,
                         struct user_registers *now)
{
    now->sp = (rule->base_from_fp ? now->fp : now->sp) + rule->base_offset;
    return (!rule->return_at || peek(stack, now->sp + rule->return_at, &now->link)) &&
           (!rule->fp_at || peek(stack, now->sp + rule->fp_at, &now->fp));
}

static bool step_by_pointer(const struct stack_record *stack, struct user_registers *now)
{
    uint64_t record = now->fp;

    if (record < now->sp)
        return false;
    now->sp = record + 2 * sizeof record;
    return peek(stack, record + sizeof record, &now->link) && peek(stack, record, &now->fp);
}

static bool step(struct spaces *spaces, const struct stack_record *stack,
                 struct user_registers *now)
{
    /* One back, since a call can be a function's last instruction. */
    struct location at = spaces_locate(spaces, stack, now->pc - 1);
    struct frame_rule rule;
    bool stepped = at.binary && frames_find(&at.binary->frames, at.address, &rule)
                       ? step_by_rule(stack, &rule, now)
                       : step_by_pointer(stack, now);

    now->pc = now->link & ADDRESS_MASK;
    now->link = 0;
    return stepped && now->pc;
}

/* Adds what the kernel's walk has after our last caller, if that walk came by there at all. */
static size_t follow_chain(const struct stack_record *stack, uint64_t *addresses, size_t count)
{
    size_t length = stack->chain_bytes > 0 ? (size_t)stack->chain_bytes / sizeof *stack->chain : 0;
    uint64_t last = addresses[count - 1];
    size_t repeats = 0;
    size_t at = 0;

    length = length < MAX_USER_FRAMES ? length : MAX_USER_FRAMES;
    for (size_t i = 0; i < count; i++)
        repeats += addresses[i] == last;
    while (repeats && at < length)
        repeats -= stack->chain[at++] == last;
    while (at < length && count < MAX_USER_FRAMES && stack->chain[at])
        addresses[count++] = stack->chain[at++];
    return count;
}

size_t unwind(struct spaces *spaces, const struct stack_record *stack,
              uint64_t addresses[MAX_USER_FRAMES])
{
    struct user_registers now = stack->registers;
    size_t count = 0;

    do
        addresses[count++] = now.pc;
    while (count < MAX_USER_FRAMES && step(spaces, stack, &now));
    return follow_chain(stack, addresses, count);
}
