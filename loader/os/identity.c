#include "loader/os/identity.h"

#include "loader/os/log.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_ID (UINT32_MAX - 1)
#define MAX_GROUPS 65536

static bool fill(struct identity *identity, const struct passwd *account, uid_t uid, gid_t gid)
{
    *identity = (struct identity){.is_other = true, .uid = uid, .gid = gid};
    if (!account)
        return true;
    identity->name = strdup(account->pw_name);
    identity->home = strdup(account->pw_dir);
    identity->groups = calloc(MAX_GROUPS, sizeof(gid_t));
    identity->group_count = MAX_GROUPS;
    if (identity->name && identity->home && identity->groups &&
        getgrouplist(identity->name, gid, identity->groups, &identity->group_count) >= 0)
        return true;
    return log_failure("cannot look up the groups of user %u", uid);
}

bool identity_of_invoker(struct identity *identity)
{
    const char *user = getenv("SUDO_UID");
    const char *group = getenv("SUDO_GID");
    uint64_t uid, gid;

    *identity = (struct identity){0};
    if (getuid() != 0 || !user)
        return true;
    if (!parse_count(user, MAX_ID, &uid))
        return log_failure("SUDO_UID is '%s', which is no user id; unset it", user);
    const struct passwd *account = getpwuid((uid_t)uid);
    if (!group || !parse_count(group, MAX_ID, &gid))
        gid = account ? account->pw_gid : uid;
    return uid == 0 || fill(identity, account, (uid_t)uid, (gid_t)gid);
}

bool identity_named(struct identity *identity, const char *name)
{
    const struct passwd *account = getpwnam(name);
    uint64_t uid = 0;

    if (!account && !parse_count(name, MAX_ID, &uid))
        return log_failure(
            "--user: no user is named '%s'; give a name from `getent passwd`, or an id", name);
    account = account ? account : getpwuid((uid_t)uid);
    if (account)
        return fill(identity, account, account->pw_uid, account->pw_gid);
    return fill(identity, NULL, (uid_t)uid, (gid_t)uid);
}

void identity_free(struct identity *identity)
{
    free(identity->name);
    free(identity->home);
    free(identity->groups);
    *identity = (struct identity){0};
}

int identity_become(const struct identity *identity)
{
    if (!identity->is_other || (identity->uid == getuid() && identity->uid != 0))
        return 0;
    if (setgroups((size_t)identity->group_count, identity->groups) || setgid(identity->gid) ||
        setuid(identity->uid))
        return -errno;
    if (!identity->name)
        return setenv("HOME", "/", 1) ? -errno : 0;
    if (setenv("HOME", identity->home, 1) || setenv("USER", identity->name, 1) ||
        setenv("LOGNAME", identity->name, 1))
        return -errno;
    return 0;
}

/* The system calls act on one thread, whereas the C library's wrappers would switch them all. */
static bool set_thread_user(uid_t uid)
{
    return syscall(SYS_setresuid, -1, uid, -1) == 0;
}

static bool set_thread_groups(gid_t gid, const gid_t *groups, int count)
{
    return syscall(SYS_setgroups, count, groups) == 0 && syscall(SYS_setresgid, -1, gid, -1) == 0;
}

int identity_act(const struct identity *identity, int (*action)(void *context), void *context)
{
    if (!identity->is_other)
        return action(context);
    gid_t own_gid = getegid();
    gid_t *own_groups = calloc(MAX_GROUPS, sizeof(gid_t));
    int own_count = own_groups ? getgroups(MAX_GROUPS, own_groups) : -1;
    bool switched = own_count >= 0 &&
                    set_thread_groups(identity->gid, identity->groups, identity->group_count) &&
                    set_thread_user(identity->uid);
    int result = switched ? action(context) : -errno;

    if (own_count >= 0 &&
        !(set_thread_user(0) && set_thread_groups(own_gid, own_groups, own_count)))
        result = -errno;
    free(own_groups);
    return result;
}

/* The folder may have yet to be made. */
static int check_folder(void *path)
{
    struct string folder = folder_of(path);

    if (faccessat(AT_FDCWD, folder.text, W_OK | X_OK, AT_EACCESS) == 0)
        return 0;
    if (errno != ENOENT)
        return -errno;
    return faccessat(AT_FDCWD, folder_of(folder.text).text, W_OK | X_OK, AT_EACCESS) ? -errno : 0;
}

void identity_keep_root_for(struct identity *identity, const char *path)
{
    if (!identity->is_other || identity_act(identity, check_folder, (void *)path) != -EACCES)
        return;
    log_info("Writing to %s as root, since you may not.", folder_of(path).text);
    identity_free(identity);
}
