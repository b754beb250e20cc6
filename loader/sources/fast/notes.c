#include "loader/sources/fast/notes.h"

#include "lib/base/units.h"
#include "loader/os/log.h"

#include <errno.h>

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

void note_refusal(struct notes *notes, const struct approval_record *request)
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

void note_failure(struct notes *notes, const struct approval_record *request, int error)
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
