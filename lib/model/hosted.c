#include "lib/model/hosted.h"

#include <inttypes.h>
#include <stdio.h>

#define SEPARATOR ": "
#define PID_OPENING " (pid "
#define KERNEL_NAME_MAX 15 /* so much of a name comes before any of the host */

struct text hosted_name(struct text host, struct text name, uint32_t pid, char buffer[HOSTED_MAX])
{
    char ending[32];
    char shortened[HOSTED_MAX];
    char *cursor = buffer;
    size_t room = HOSTED_MAX - strlen(SEPARATOR) -
                  (size_t)snprintf(ending, sizeof ending, PID_OPENING "%" PRIu32 ")", pid);
    size_t for_name = name.size < KERNEL_NAME_MAX ? name.size : KERNEL_NAME_MAX;

    room -= text_copy(&cursor, text_cut(host, room - for_name, shortened)).size;
    /* The first colon must be ours. */
    for (char *byte = buffer; byte < cursor; byte++)
        *byte = *byte == ':' ? '_' : *byte;
    text_copy(&cursor, TEXT(SEPARATOR));
    text_copy(&cursor, name.size ? text_cut(name, room, shortened) : TEXT(""));
    text_copy(&cursor, text_of(ending));
    return (struct text){buffer, (size_t)(cursor - buffer)};
}

struct text hosted_bare_name(struct text hosted)
{
    const char *colon = hosted.size ? memchr(hosted.data, ':', hosted.size) : NULL;
    const char *bracket = colon ? memrchr(hosted.data, '(', hosted.size) : NULL;

    if (!bracket || (size_t)(bracket - hosted.data) <= (size_t)(colon - hosted.data) + 2)
        return hosted;
    const char *name = colon + strlen(SEPARATOR);
    return (struct text){name, (size_t)(bracket - 1 - name)};
}
