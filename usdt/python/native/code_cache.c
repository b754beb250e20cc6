/* SPDX-License-Identifier: MIT */
/*
 * A dict would hash all of a code object at each look-up, so this goes by its address. Each entry
 * keeps its code alive, lest that address be reused.
 */
#include "native.h"

#define SET_BITS 12
#define WAYS 4

struct entry {
    PyObject *code, *result;
    long number;
};

static struct entry sets[1 << SET_BITS][WAYS];

static struct entry *set_of(PyObject *code, long number)
{
    return sets[((uintptr_t)code + (uint64_t)number) * 0x9e3779b97f4a7c15U >> (64 - SET_BITS)];
}

PyObject *code_cache_find(PyObject *code, long number)
{
    const struct entry *set = set_of(code, number);

    for (int i = 0; i < WAYS; i++) {
        if (set[i].code == code && set[i].number == number)
            return set[i].result;
    }
    return NULL;
}

void code_cache_add(PyObject *code, long number, PyObject *result)
{
    struct entry *set = set_of(code, number), oldest = set[WAYS - 1];

    Py_INCREF(code);
    Py_INCREF(result);
    memmove(set + 1, set, (WAYS - 1) * sizeof *set);
    *set = (struct entry){code, result, number};
    Py_XDECREF(oldest.code);
    Py_XDECREF(oldest.result);
}
