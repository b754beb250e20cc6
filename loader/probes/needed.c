#include "loader/probes/needed.h"

#include "loader/os/open.h"
#include "loader/os/system.h"
#include "loader/symbols/image.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_FILES 512
#define MAX_DYNAMIC_ENTRIES 1024
#define SYSTEM_FOLDERS                                                                   \
    "/usr/local/lib:/usr/local/lib/" MULTIARCH ":/usr/lib/" MULTIARCH ":/lib/" MULTIARCH \
    ":/usr/lib64:/lib64:/usr/lib:/lib"

struct closure {
    char *paths[MAX_FILES];
    size_t count;
};

static bool add_path(struct closure *closure, const char *path)
{
    char *real = realpath(path, NULL);
    bool is_new = closure->count < MAX_FILES;

    if (!real)
        return false;
    for (size_t i = 0; is_new && i < closure->count; i++)
        is_new = strcmp(closure->paths[i], real) != 0;
    if (is_new)
        closure->paths[closure->count++] = real;
    else
        free(real);
    return true;
}

static bool search(struct closure *closure, const char *folders, const char *name, const char *user)
{
    int origin = (int)(strrchr(user, '/') - user);
    char path[PATH_MAX];

    while (folders && *folders) {
        int size = (int)strcspn(folders, ":");
        int skip = strncmp(folders, "$ORIGIN", 7) == 0     ? 7
                   : strncmp(folders, "${ORIGIN}", 9) == 0 ? 9
                                                           : 0;

        snprintf(path, sizeof path, "%.*s%.*s/%s", skip ? origin : 0, user, size - skip,
                 folders + skip, name);
        if (add_path(closure, path))
            return true;
        folders += size + (folders[size] == ':');
    }
    return false;
}

static void add_libraries(struct closure *closure, const struct image *image, const char *user)
{
    GElf_Shdr header;
    Elf_Data *entries = image_data(image_section(image, NULL, ".dynamic", &header));
    Elf_Data *strings = entries ? image_data(elf_getscn(image->elf, header.sh_link)) : NULL;
    const char *rpath = NULL;
    const char *runpath = NULL;
    GElf_Dyn entry;
    int count = 0;

    for (; strings && count < MAX_DYNAMIC_ENTRIES && gelf_getdyn(entries, count, &entry); count++) {
        if (entry.d_tag == DT_RPATH || entry.d_tag == DT_RUNPATH)
            *(entry.d_tag == DT_RPATH ? &rpath : &runpath) =
                image_string(strings, entry.d_un.d_val);
    }
    for (int i = 0; i < count && gelf_getdyn(entries, i, &entry); i++) {
        const char *name =
            entry.d_tag == DT_NEEDED ? image_string(strings, entry.d_un.d_val) : NULL;

        if (name && strchr(name, '/'))
            add_path(closure, name);
        else if (name && !search(closure, runpath ? NULL : rpath, name, user) &&
                 !search(closure, getenv("LD_LIBRARY_PATH"), name, user) &&
                 !search(closure, runpath, name, user))
            search(closure, SYSTEM_FOLDERS, name, user);
    }
}

void needed_each(const char *path, void (*visit)(void *context, const char *path), void *context)
{
    struct closure closure = {.count = 0};

    add_path(&closure, path);
    for (size_t i = 0; i < closure.count; i++) {
        struct stamp stamp;
        struct image image;
        int fd = open_regular(closure.paths[i], &stamp);

        if (fd >= 0 && !image_open(&image, fd)) {
            add_libraries(&closure, &image, closure.paths[i]);
            image_close(&image);
        }
        close_fd(&fd);
        visit(context, closure.paths[i]);
    }
    while (closure.count)
        free(closure.paths[--closure.count]);
}
