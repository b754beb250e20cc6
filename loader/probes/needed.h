/* The libraries that a file will load, guessed without running it or its dynamic linker. */
#ifndef LOADER_PROBES_NEEDED_H
#define LOADER_PROBES_NEEDED_H

/* Calls `visit` with the path of the file itself, and then of each library that is found. */
void needed_each(const char *path, void (*visit)(void *context, const char *path), void *context);

#endif
