/* C++ names as people write them, from symbols that anyone may have chosen. */
#ifndef LOADER_SYMBOLS_DEMANGLE_H
#define LOADER_SYMBOLS_DEMANGLE_H

#include <stddef.h>

/*
 * Returns `buffer`, holding the qualified name without parameters, cut to fit. Returns `symbol` if
 * that is not mangled, or takes too long. For any thread; uses SIGVTALRM.
 */
const char *demangle(const char *symbol, char *buffer, size_t size);

#endif
