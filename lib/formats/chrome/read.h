/* Reads Chrome JSON, ours or anyone's. */
#ifndef LIB_FORMATS_CHROME_READ_H
#define LIB_FORMATS_CHROME_READ_H

#include "lib/formats/common/file.h"

/* Parses and sorts the whole file. Returns as a source's `next` does, but 0 for success. */
int chrome_open(struct trace_file *file, struct source **source);

#endif
