/*
 * A futex is only an address, so what it stands for is read off the value that the thread waits
 * on, the words after it, and the functions of the runtime that the thread is in.
 */
#include "loader/sources/stacks/parts.h"

#include "lib/base/units.h"
#include "lib/model/call_stack.h"
#include "loader/sources/records.h"
#include "loader/sources/stacks/calls.h"

#include <arpa/inet.h>
#include <linux/futex.h>

#define MAX_TID (1 << 22)
#define RUNTIME_FRAMES 6 /* at most, between a system call and the program */
#define CONTENDED 2      /* a lock's word, in glibc and Rust, while a thread waits */
#define READ_LOCKED 2    /* the word on which a writer waits for the readers of glibc's rwlock */

/* The words of glibc's mutex, and the bits of its kind. */
enum {
    MUTEX_OWNER = 2,
    MUTEX_USERS = 3,
    MUTEX_KIND = 4,
    MUTEX_ROBUST = 16,
    MUTEX_KINDS = 1024,
};

enum futex_use {
    USE_UNKNOWN,
    USE_EVENT, /* a condition variable, a semaphore or a barrier */
    USE_MUTEX,
    USE_RWLOCK,
};

static bool has(struct text text, const char *part)
{
    return text.size && memmem(text.data, text.size, part, strlen(part));
}

/* The program's own names prove nothing, so only the runtime's count. */
static enum futex_use use_by_frames(struct text frames)
{
    static const struct {
        const char *part;
        enum futex_use use;
    } signs[] = {{"cond", USE_EVENT},
                 {"barrier", USE_EVENT},
                 {"sem_", USE_EVENT},
                 {"mutex", USE_MUTEX},
                 {"pthread_rwlock", USE_RWLOCK}};
    struct stack_line line;

    for (int depth = 0; depth < RUNTIME_FRAMES && call_stack_next(&frames, &line) && !line.is_own;
         depth += !line.is_kernel) {
        for (size_t i = 0; !line.is_kernel && i < COUNT_OF(signs); i++) {
            if (has(line.function, signs[i].part))
                return signs[i].use;
        }
    }
    return USE_UNKNOWN;
}

/* And not by the program itself, for which a futex's value may mean anything. */
static bool is_called_by_runtime(struct text frames)
{
    for (struct stack_line line; call_stack_next(&frames, &line);) {
        if (!line.is_kernel)
            return !line.is_own && !text_equal(line.function, TEXT("syscall"));
    }
    return false;
}

static bool is_tid(uint32_t word)
{
    return word && word < MAX_TID;
}

static uint32_t futex_command(const struct stack_record *stack)
{
    return (uint32_t)stack->call.arguments[1] & (uint32_t)FUTEX_CMD_MASK;
}

static bool inherits_priority(const struct stack_record *stack)
{
    return futex_command(stack) == FUTEX_LOCK_PI || futex_command(stack) == FUTEX_LOCK_PI2;
}

static uint32_t mutex_owner(const struct stack_record *stack)
{
    const __u32 *words = stack->futex_words;
    uint32_t value = (uint32_t)stack->call.arguments[2];

    if (inherits_priority(stack))
        return words[0] & FUTEX_TID_MASK;
    if (words[MUTEX_KIND] >= MUTEX_KINDS || !is_tid(words[MUTEX_OWNER]) ||
        !is_tid(words[MUTEX_USERS]))
        return 0;
    if (words[MUTEX_KIND] & MUTEX_ROBUST)
        return value == (words[MUTEX_OWNER] | FUTEX_WAITERS) ? words[MUTEX_OWNER] : 0;
    return value == CONTENDED ? words[MUTEX_OWNER] : 0;
}

/* In glibc's rwlock, readers wait 8 bytes into it, writers 12, and the writer's id is at 24. */
static uint32_t rwlock_writer(const struct stack_record *stack)
{
    const uint32_t write_locked = 3;
    uint32_t writer = stack->futex_words[stack->call.arguments[0] % 8 ? 3 : 4];

    return (uint32_t)stack->call.arguments[2] == write_locked && is_tid(writer) ? writer : 0;
}

uint32_t blocker_owner(const struct stack_record *stack, struct text frames)
{
    if (stack->call.kind != CALL_FUTEX)
        return 0;
    return mutex_owner(stack)
               ?: !frames.data || use_by_frames(frames) == USE_RWLOCK ? rwlock_writer(stack)
                                                                      : 0;
}

static void describe_futex(struct blocker *blocker, struct describer *describer,
                           const struct stack_record *stack, struct text frames)
{
    enum futex_use use = use_by_frames(frames);
    /* glibc's own locks, such as those of malloc and stdio, have no symbols. */
    bool is_plain_lock = use == USE_UNKNOWN && futex_command(stack) == FUTEX_WAIT &&
                         stack->call.arguments[1] & FUTEX_PRIVATE_FLAG &&
                         (uint32_t)stack->call.arguments[2] == CONTENDED &&
                         is_called_by_runtime(frames);

    blocker->has_readers = use == USE_RWLOCK && (uint32_t)stack->call.arguments[2] == READ_LOCKED;
    blocker->owner = blocker_owner(stack, frames);
    blocker->is_lock = blocker->owner || use == USE_MUTEX || use == USE_RWLOCK || is_plain_lock;
    blocker->on = describe_variable(describer, stack, stack->call.arguments[0]);
}

static struct string name_endpoint(const struct file_identity *file, const void *address,
                                   unsigned port)
{
    char host[INET6_ADDRSTRLEN] = "";
    bool is_v6 = file->family == AF_INET6;

    inet_ntop(file->family, address, host, sizeof host);
    return string_format("%s%s%s:%u", is_v6 ? "[" : "", host, is_v6 ? "]" : "", port);
}

static struct string name_socket(const struct file_identity *file)
{
    const char *protocol = file->protocol == IPPROTO_TCP   ? "TCP"
                           : file->protocol == IPPROTO_UDP ? "UDP"
                                                           : "IP";
    const char *path = file->path.parts;
    int size = (int)earlier(file->path.size, sizeof file->path.parts);

    if (file->family == AF_UNIX && size)
        return string_format("Unix socket %s%.*s", *path ? "" : "@", size - !*path, path + !*path);
    if (file->family != AF_INET && file->family != AF_INET6)
        return string_format("socket:[%llu]", file->inode);
    if (file->peer_port)
        return string_format("%s to %s", protocol,
                             name_endpoint(file, file->peer_address, ntohs(file->peer_port)).text);
    return string_format("%s at %s", protocol,
                         name_endpoint(file, file->own_address, file->own_port).text);
}

/* Where there is no path, as /proc/PID/fd has it. */
static struct string name_file(const struct file_identity *file)
{
    switch (file->kind) {
    case FILE_WITH_PATH:
        return decode_path(&file->path);
    case FILE_PIPE:
        return string_format("pipe:[%llu]", file->inode);
    case FILE_ANONYMOUS:
        return string_format("anon_inode:%.*s", PATH_PART_SIZE, file->path.parts);
    case FILE_SOCKET:
        return name_socket(file);
    default:
        return (struct string){""};
    }
}

/* The registers may be those of a call that a signal has ended. NULL if it is in no such wait. */
static const char *find_interruption(struct text frames)
{
    static const char *const causes[][2] = {{"handle_mm_fault", ON_PAGE_FAULT},
                                            {"do_signal_stop", "stop signal"},
                                            {"ptrace_stop", "debugger"},
                                            {"get_signal", ""}};

    for (struct stack_line line; call_stack_next(&frames, &line) && line.is_kernel;) {
        for (size_t i = 0; i < COUNT_OF(causes); i++) {
            if (text_equal(line.function, text_of(causes[i][0])))
                return causes[i][1];
        }
    }
    return NULL;
}

void blocker_describe(struct blocker *blocker, struct describer *describer,
                      const struct stack_record *stack, struct text frames)
{
    const struct system_call *call = &stack->call;
    const char *interruption = find_interruption(frames);
    const char *name = system_call_name(call->number);

    *blocker = (struct blocker){.is_interrupted = interruption != NULL};
    if (interruption) {
        blocker->on = string_format("%s", interruption);
        return;
    }
    if (call->number >= 0 && call->kind != CALL_FUTEX && !system_call_sleeps(call))
        blocker->call =
            name ? string_format("%s", name) : string_format("system call %d", call->number);
    if (call->kind == CALL_FUTEX)
        describe_futex(blocker, describer, stack, frames);
    else if (call->kind == CALL_SEMAPHORE)
        blocker->on = string_format("semaphore set %d", (int)call->arguments[0]);
    else if (system_call_sleeps(call))
        blocker->on = string_format(ON_SLEEP);
    else
        blocker->on = name_file(&stack->file);
    blocker->is_lock |= call->kind == CALL_FILE_LOCK;
}
