#include "loader/sources/stacks/calls.h"

#include <stddef.h>
#include <sys/syscall.h>

#define CALL(name, kind) [SYS_##name] = {#name, kind}
#define PLAIN(name) CALL(name, CALL_PLAIN)
#define ON_FILE(name) CALL(name, CALL_ON_FILE)

static const struct {
    const char *name;
    enum call_kind kind;
} calls[MAX_SYSTEM_CALLS] = {
    /* clang-format off */
    CALL(futex, CALL_FUTEX), CALL(flock, CALL_FILE_LOCK), CALL(fcntl, CALL_FCNTL),
    CALL(semop, CALL_SEMAPHORE), CALL(semtimedop, CALL_SEMAPHORE), CALL(ppoll, CALL_POLL),
    CALL(kill, CALL_KILL),
    ON_FILE(read), ON_FILE(write), ON_FILE(readv), ON_FILE(writev), ON_FILE(pread64),
    ON_FILE(pwrite64), ON_FILE(preadv), ON_FILE(pwritev), ON_FILE(preadv2), ON_FILE(pwritev2),
    ON_FILE(recvfrom), ON_FILE(recvmsg), ON_FILE(recvmmsg), ON_FILE(sendto), ON_FILE(sendmsg),
    ON_FILE(sendmmsg), ON_FILE(accept), ON_FILE(accept4), ON_FILE(connect), PLAIN(sendfile),
    PLAIN(splice), ON_FILE(fsync), ON_FILE(fdatasync), ON_FILE(sync_file_range), ON_FILE(syncfs),
    ON_FILE(fallocate), ON_FILE(ftruncate), ON_FILE(getdents64), ON_FILE(ioctl),
    PLAIN(copy_file_range), ON_FILE(readahead), ON_FILE(mq_timedreceive), ON_FILE(mq_timedsend),
    PLAIN(epoll_pwait), PLAIN(epoll_pwait2), PLAIN(pselect6), PLAIN(nanosleep),
    PLAIN(clock_nanosleep), PLAIN(wait4), PLAIN(waitid), PLAIN(openat), PLAIN(close),
    PLAIN(newfstatat), PLAIN(statx), PLAIN(unlinkat), PLAIN(renameat2), PLAIN(mkdirat), PLAIN(sync),
    PLAIN(msync), PLAIN(mmap), PLAIN(munmap), PLAIN(mremap), PLAIN(mprotect), PLAIN(madvise),
    PLAIN(mlock), PLAIN(brk), PLAIN(clone), PLAIN(clone3), PLAIN(execve), PLAIN(rt_sigtimedwait),
    PLAIN(rt_sigsuspend), PLAIN(io_getevents), PLAIN(io_submit), PLAIN(io_uring_enter),
    PLAIN(msgrcv), PLAIN(msgsnd), PLAIN(getrandom), PLAIN(membarrier),
#ifdef __x86_64__
    CALL(poll, CALL_POLL),
    PLAIN(epoll_wait), PLAIN(select), PLAIN(pause), PLAIN(open), PLAIN(stat), PLAIN(unlink),
    PLAIN(rename), PLAIN(mkdir), PLAIN(fork), PLAIN(vfork),
#endif
    /* clang-format on */
};

const char *system_call_name(int number)
{
    return number >= 0 && number < MAX_SYSTEM_CALLS ? calls[number].name : NULL;
}

enum call_kind system_call_kind(int number)
{
    return system_call_name(number) ? calls[number].kind : CALL_PLAIN;
}

bool system_call_sleeps(const struct system_call *call)
{
    bool selects = call->number == SYS_pselect6;

#ifdef __x86_64__
    selects |= call->number == SYS_select;
#endif
    return call->number == SYS_nanosleep || call->number == SYS_clock_nanosleep ||
           (selects && !(int)call->arguments[0]) ||
           (call->kind == CALL_POLL && !(int)call->arguments[1]);
}
