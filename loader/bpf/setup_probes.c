#include "loader/bpf/program.h"

#include "loader/os/proc.h"
#include "loader/os/system.h"

#include <fcntl.h>

/* Past the end of any file, where no one else locks. Other versions must agree on it. */
#define FIRST_LOCK ((off_t)0x7462 << 48)
#define MAX_PID ((off_t)1 << 32)

void setup_probes_set(struct setup_probes *probes, uint16_t module, struct setup_probe probe)
{
    pthread_mutex_lock(&probes->lock);
    probes->known[module] = probe;
    pthread_mutex_unlock(&probes->lock);
}

bool setup_probes_open(struct setup_probes *probes, uint16_t module, struct setup_probe *probe)
{
    pthread_mutex_lock(&probes->lock);
    *probe = probes->known[module % MAX_MODULES];
    probe->fd = probe->semaphore ? fcntl(probe->fd, F_DUPFD_CLOEXEC, 0) : -1;
    pthread_mutex_unlock(&probes->lock);
    return probe->fd >= 0;
}

struct claim {
    int fd;
    struct flock range;
    bool is_taken;
};

/* Only shared locks can be had on a running program, so take one, then look for another's. */
static void try_claim(void *argument)
{
    struct claim *claim = argument;
    struct flock other = claim->range;

    claim->range.l_type = F_RDLCK;
    other.l_type = F_WRLCK;
    claim->is_taken = fcntl(claim->fd, F_OFD_SETLK, &claim->range) == 0 &&
                      fcntl(claim->fd, F_OFD_GETLK, &other) == 0 && other.l_type != F_UNLCK &&
                      other.l_start >= FIRST_LOCK;
    claim->range.l_type = F_UNLCK;
    if (claim->is_taken)
        fcntl(claim->fd, F_OFD_SETLK, &claim->range);
    close_fd(&claim->fd);
}

bool setup_probes_claim(int fd, pid_t pid)
{
    /* The id in the process's own namespace, which every tracer that can see it agrees on. */
    struct process_info info;
    pid_t id = pid && proc_info(pid, &info) && info.inner_pid ? info.inner_pid : pid;
    struct claim claim = {
        .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
        .range = {.l_whence = SEEK_SET, .l_start = FIRST_LOCK + id, .l_len = pid ? 1 : MAX_PID}};

    return run_with_timeout(try_claim, NULL, &claim, sizeof claim) == 0 && !claim.is_taken;
}

void setup_probes_release(int fd)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK, .l_whence = SEEK_SET});
}
