/*
 * A thread nearly always blocks inside libc, which often keeps no frame pointers. So the copy of
 * the stack's top is walked by the files' unwind rules, and frame pointers carry on from there.
 *
 * A return address is looked up one byte back, since a call can be a function's last instruction.
 * The top frame's address is exact, as is that of a frame that a signal interrupted.
 */
#include "loader/symbols/describe.h"

#include "lib/base/units.h"

#include <inttypes.h>

#define MAX_FILE_NAME 64
#define LARGEST_LOCK 64 /* a variable up to this size is taken for one thing */
#define MAX_CACHED (64 * MIB)

struct user_frame {
    uint64_t address;
    bool is_return;
};

/* What the helper has said of one address in a binary. */
struct cached_frame {
    struct table_node node;
    struct lookup_reply reply;
    char *lines; /* up to the name of the file */
};

/* Once a piece does not fit, no other is added, so that a stack has no hole. */
static void append(struct stack_text *text, const char *piece)
{
    size_t size = strlen(piece);

    text->is_full |= size >= sizeof text->data - text->size;
    if (!text->is_full)
        text->size = (size_t)(stpcpy(text->data + text->size, piece) - text->data);
}

/* Escaped, so that no symbol or file can pass for further frames. */
static void append_name(struct stack_text *text, const char *name, size_t limit)
{
    append(text, printable(text_cut(text_of(name), limit, (char[NAME_MAX_BYTES]){0})).text);
}

/* "function+0x1f", or only the address if the name is empty. */
static void append_function(struct stack_text *text, const char *name, uint64_t start,
                            uint64_t address)
{
    append_name(text, name, NAME_MAX_BYTES);
    append(text,
           string_format("%s0x%" PRIx64, *name ? "+" : "", *name ? address - start : address).text);
}

static void end_frame(struct stack_text *text, const char *file)
{
    append(text, " (");
    append_name(text, file, MAX_FILE_NAME);
    append(text, ")\n");
}

static void empty_cache(struct describer *describer)
{
    TABLE_EACH (&describer->cache, struct cached_frame, frame)
        free(frame->lines);
    table_free(&describer->cache);
    describer->cached_bytes = 0;
}

static void fill(struct cached_frame *frame, struct text reply, uint64_t address)
{
    struct stack_text lines = {0};
    const char *name = "";

    if (reply.size > sizeof frame->reply) {
        memcpy(&frame->reply, reply.data, sizeof frame->reply);
        name = reply.data + sizeof frame->reply;
        for (const char *next; (next = name + strlen(name) + 1) < reply.data + reply.size;
             name = next) {
            append_name(&lines, name, NAME_MAX_BYTES);
            append(&lines, " (inlined)\n");
        }
    }
    append_function(&lines, name, frame->reply.start, address);
    frame->lines = lines.is_full ? NULL : strdup(lines.data);
}

/* Valid until the next call. NULL if there is no binary there. */
static const struct cached_frame *look_up(struct describer *describer, struct location at,
                                          bool is_return)
{
    const uint64_t key[] = {(uintptr_t)at.binary, at.address, is_return};
    struct cached_frame *frame = table_find(&describer->cache, key, sizeof key);

    if (frame || !at.binary)
        return frame;
    if (describer->cached_bytes > MAX_CACHED)
        empty_cache(describer);
    frame = table_add_new(&describer->cache, sizeof *frame, key, sizeof key);
    if (!frame)
        return NULL;
    fill(frame, binaries_look_up(&describer->spaces.binaries, at.binary, at.address),
         at.address + is_return);
    describer->cached_bytes += sizeof *frame + sizeof key + text_of(frame->lines).size;
    return frame;
}

/* Leaves `value` alone if the copy of the stack does not hold it. */
static bool apply(struct register_rule rule, const struct stack_record *stack, const __u64 *bases,
                  __u64 *value)
{
    size_t size =
        stack->copied_bytes < sizeof stack->copy ? stack->copied_bytes : sizeof stack->copy;

    if (rule.base == BASE_UNKNOWN || rule.base > BASE_CFA)
        return false;
    uint64_t at = bases[rule.base] + rule.offset - stack->registers.sp;
    if (!rule.is_stored)
        *value = bases[rule.base] + rule.offset;
    else if (at <= size && size - at >= sizeof *value)
        memcpy(value, stack->copy + at, sizeof *value);
    else
        return false;
    return true;
}

/* Takes off a pointer-authentication code, whose width only the processor knows. */
static uint64_t strip_signature(uint64_t address)
{
#ifdef __aarch64__
    register uint64_t link __asm__("x30") = address;

    __asm__("hint #7" : "+r"(link)); /* xpaclri, which older processors take for a nop */
    address = link;
#endif
    return address;
}

static bool step(const struct lookup_reply *rules, const struct stack_record *stack,
                 struct user_registers *now)
{
    static const struct lookup_reply by_frame_pointer = {
        .cfa = {BASE_FP, false, 16}, .fp = {BASE_FP, true, 0}, .pc = {BASE_FP, true, 8}};
    __u64 bases[] = {
        [BASE_SP] = now->sp, [BASE_FP] = now->fp, [BASE_LINK] = now->link, [BASE_CFA] = 0};

    if (!rules || rules->cfa.base == BASE_UNKNOWN || rules->fp.base == BASE_UNKNOWN) {
        if (now->fp < now->sp)
            return false;
        rules = &by_frame_pointer;
    }
    if (!apply(rules->cfa, stack, bases, &bases[BASE_CFA]) ||
        !apply(rules->pc, stack, bases, &now->pc))
        return false;
    /* In an epilogue the rule may still name the slot, below the copy, that it was popped from. */
    apply(rules->fp, stack, bases, &now->fp);
    *now = (struct user_registers){strip_signature(now->pc), bases[BASE_CFA], now->fp, 0};
    return now->pc;
}

/* Adds what the kernel's walk has after our last caller, if that walk came by there at all. */
static size_t follow_chain(const struct stack_record *stack, struct user_frame *frames,
                           size_t count)
{
    size_t length = stack->chain_bytes > 0 ? (size_t)stack->chain_bytes / sizeof *stack->chain : 0;
    uint64_t last = frames[count - 1].address;
    size_t repeats = 0;
    size_t at = 0;

    length = length < MAX_USER_FRAMES ? length : MAX_USER_FRAMES;
    for (size_t i = 0; i < count; i++)
        repeats += frames[i].address == last;
    while (repeats && at < length)
        repeats -= stack->chain[at++] == last;
    while (at < length && count < MAX_USER_FRAMES && stack->chain[at])
        frames[count++] = (struct user_frame){stack->chain[at++], true};
    return count;
}

static size_t unwind(struct describer *describer, const struct stack_record *stack,
                     struct user_frame *frames)
{
    struct user_registers now = stack->registers;
    size_t count = 0;

    for (bool is_return = false, has_caller = true; has_caller && count < MAX_USER_FRAMES;) {
        const struct cached_frame *frame = look_up(
            describer, spaces_locate(&describer->spaces, stack, now.pc - is_return), is_return);

        frames[count++] = (struct user_frame){now.pc, is_return};
        is_return = !frame || !frame->reply.is_signal;
        has_caller = step(frame ? &frame->reply : NULL, stack, &now);
    }
    return follow_chain(stack, frames, count);
}

static void add_user_frame(struct describer *describer, const struct stack_record *stack,
                           struct user_frame frame)
{
    uint64_t address = frame.address - frame.is_return;
    struct location at = spaces_locate(&describer->spaces, stack, address);
    const struct cached_frame *cached = look_up(describer, at, frame.is_return);
    const struct symbol *jit =
        at.binary ? NULL : perf_maps_find(&describer->perf_maps, stack, at.user, address);

    if (cached && cached->lines)
        append(&describer->text, cached->lines);
    else if (jit)
        append_function(&describer->text, jit->name, jit->start, frame.address);
    else
        append_function(&describer->text, "", 0, at.address + frame.is_return);
    end_frame(&describer->text, jit ? "perf map" : at.path ? basename(at.path) : "no file");
}

static void add_kernel_frames(struct describer *describer, const struct stack_record *stack)
{
    size_t count = stack->kernel_bytes > 0 ? (size_t)stack->kernel_bytes / sizeof(__u64) : 0;

    for (size_t i = 0; i < count && i < MAX_KERNEL_FRAMES; i++) {
        const struct symbol *symbol = symbols_find(&describer->kernel, stack->kernel[i] - (i > 0));

        append_function(&describer->text, symbol ? symbol->name : "", symbol ? symbol->start : 0,
                        stack->kernel[i]);
        end_frame(&describer->text, "kernel");
    }
}

struct text describe_stack(struct describer *describer, const struct stack_record *stack)
{
    struct stack_text *text = &describer->text;
    struct user_frame frames[MAX_USER_FRAMES];
    size_t count = unwind(describer, stack, frames);

    text->size = text->is_full = 0;
    add_kernel_frames(describer, stack);
    for (size_t i = 0; i < count; i++)
        add_user_frame(describer, stack, frames[i]);
    const char *end = memrchr(text->data, '\n', text->size);
    return (struct text){text->data, end ? (size_t)(end - text->data) : 0};
}

struct string describe_variable(struct describer *describer, const struct stack_record *stack,
                                uint64_t address)
{
    struct location at = spaces_locate_data(&describer->spaces, stack, address);
    const struct cached_frame *cached = look_up(describer, at, false);
    const char *offset = cached && cached->lines ? strrchr(cached->lines, '+') : NULL;

    if (!offset)
        return string_format("0x%" PRIx64, address);
    if (at.address == cached->reply.start || cached->reply.size <= LARGEST_LOCK)
        return string_format("%.*s", (int)(offset - cached->lines), cached->lines);
    return string_format("%s", cached->lines);
}

void describer_sweep(struct describer *describer, uint64_t time)
{
    if (spaces_sweep(&describer->spaces, time))
        empty_cache(describer);
    perf_maps_sweep(&describer->perf_maps, time);
}

void describer_free(struct describer *describer)
{
    empty_cache(describer);
    perf_maps_free(&describer->perf_maps);
    spaces_free(&describer->spaces);
    symbols_free(&describer->kernel);
}
