#include "lib/base/nearest.h"

#include <string.h>
#include <sys/param.h>

/* Levenshtein's, except that what `name` has after the end of `wanted` counts for less. */
static size_t distance(const char *wanted, const char *name)
{
    const size_t edit = 4;
    size_t size = strnlen(name, NEAREST_SIZE);
    size_t row[NEAREST_SIZE + 1];

    for (size_t j = 0; j <= size; j++)
        row[j] = j * edit;
    for (size_t i = 0; wanted[i]; i++) {
        size_t diagonal = row[0];

        row[0] += edit;
        for (size_t j = 1; j <= size; j++) {
            size_t replaced = diagonal + (wanted[i] == name[j - 1] ? 0 : edit);

            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j] + edit, row[j - 1] + (wanted[i + 1] ? edit : 1)));
        }
    }
    return row[size];
}

void nearest_add(struct nearest *nearest, const char *name)
{
    size_t far = distance(nearest->wanted, name);
    size_t at = NEAREST_COUNT;

    for (; at && (!nearest->names[at - 1] || nearest->distances[at - 1] > far); at--) {
        if (at < NEAREST_COUNT) {
            nearest->names[at] = nearest->names[at - 1];
            nearest->distances[at] = nearest->distances[at - 1];
        }
    }
    if (at < NEAREST_COUNT) {
        nearest->names[at] = name;
        nearest->distances[at] = far;
    }
}

struct string nearest_list(const struct nearest *nearest)
{
    struct string list = {""};

    for (size_t i = 0; i < NEAREST_COUNT && nearest->names[i]; i++)
        string_append(list.text, "%s%.*s", i ? ", " : "", NEAREST_SIZE - 1, nearest->names[i]);
    return list;
}
