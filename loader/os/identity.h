/* The user on whose behalf root acts: the one who ran sudo, or the one that --user names. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct identity {
    bool is_other; /* false means: stay who we are */
    uid_t uid;
    gid_t gid;
    char *name, *home; /* NULL for an id that has no account */
    gid_t *groups;
    int group_count;
};

/* Both say why if they fail. */
bool identity_of_invoker(struct identity *identity);
bool identity_named(struct identity *identity, const char *name);
void identity_free(struct identity *identity);

/* For good, with the user's HOME. Returns 0 or a negative errno. */
int identity_become(const struct identity *identity);

/* Runs `action` with only the user's rights. Other threads keep theirs. */
int identity_act(const struct identity *identity, int (*action)(void *context), void *context);

/*
 * Makes the identity root's own if the user may not write the file's folder. It is for outputs that
 * belong in system folders, and that replace no file but their own kind.
 */
void identity_keep_root_for(struct identity *identity, const char *path);
