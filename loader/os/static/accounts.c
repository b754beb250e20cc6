/*
 * The user look-up of the static program, in place of glibc's. That one loads the machine's NSS
 * modules, which crash beside another version of glibc. We read the files, and ask the machine's
 * own programs about users and groups that come from a directory, such as LDAP.
 */
#include "lib/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct group_list {
    gid_t *ids;
    int count, capacity; /* count goes on past capacity */
};

/* We are root, so the caller's PATH and environment play no part. */
static void run(const char *const *words, int output)
{
    static const char *const folders[] = {"/usr/bin", "/bin"};
    char *const environment[] = {NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;

    if (posix_spawn_file_actions_init(&actions))
        return;
    bool pending = !posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    for (size_t i = 0; pending && i < COUNT_OF(folders); i++) {
        pending = posix_spawn(&child, string_format("%s/%s", folders[i], words[0]).text, &actions,
                              NULL, (char *const *)words, environment) != 0;
        while (!pending && waitpid(child, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    posix_spawn_file_actions_destroy(&actions);
}

/* Empty if the machine lacks the program. */
static FILE *output_of(const char *const *words)
{
    int fd = memfd_create(words[0], MFD_CLOEXEC);
    FILE *output = fd < 0 ? NULL : fdopen(fd, "r");

    if (output) {
        run(words, fd);
        rewind(output);
    } else if (fd >= 0) {
        close(fd);
    }
    return output;
}

/* By name if there is one, else by id. Closes the file. */
static struct passwd *search(FILE *file, const char *name, uid_t uid)
{
    struct passwd *account = NULL;

    while (file && (account = fgetpwent(file))) {
        bool is_real = !strchr("+-", *account->pw_name); /* those stand for NIS */

        if (is_real && (name ? strcmp(account->pw_name, name) == 0 : account->pw_uid == uid))
            break;
    }
    if (file)
        fclose(file);
    return account;
}

static struct passwd *find_account(const char *key, const char *name, uid_t uid)
{
    const char *const command[] = {"getent", "--", "passwd", key, NULL};
    struct passwd *account = search(fopen("/etc/passwd", "re"), name, uid);

    return account ? account : search(output_of(command), name, uid);
}

struct passwd *getpwnam(const char *name)
{
    return find_account(name, name, 0);
}

struct passwd *getpwuid(uid_t uid)
{
    return find_account(string_format("%u", uid).text, NULL, uid);
}

static void add_group(struct group_list *list, gid_t id)
{
    for (int i = 0; i < list->count && i < list->capacity; i++) {
        if (list->ids[i] == id)
            return;
    }
    if (list->count < list->capacity)
        list->ids[list->count] = id;
    list->count++;
}

static bool ask_for_groups(struct group_list *list, const char *user)
{
    FILE *output = output_of((const char *const[]){"id", "-G", "--", user, NULL});
    bool answered = false;
    char digits[16];
    uint64_t id;

    while (output && fscanf(output, "%15s", digits) == 1 && parse_count(digits, UINT32_MAX, &id)) {
        add_group(list, (gid_t)id);
        answered = true;
    }
    if (output)
        fclose(output);
    return answered;
}

static void read_groups(struct group_list *list, const char *user)
{
    FILE *file = fopen("/etc/group", "re");

    for (const struct group *group; file && (group = fgetgrent(file));) {
        for (char **member = group->gr_mem; *member; member++) {
            if (strcmp(*member, user) == 0 && !strchr("+-", *group->gr_name))
                add_group(list, group->gr_gid);
        }
    }
    if (file)
        fclose(file);
}

int getgrouplist(const char *user, gid_t group, gid_t *groups, int *ngroups)
{
    struct group_list list = {.capacity = *ngroups};

    list.ids = groups;
    add_group(&list, group);
    if (!ask_for_groups(&list, user))
        read_groups(&list, user);
    *ngroups = list.count;
    return list.count <= list.capacity ? list.count : -1;
}
