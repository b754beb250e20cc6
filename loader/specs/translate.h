/* Turns the records of other providers' probes into events. */
#ifndef LOADER_SPECS_TRANSLATE_H
#define LOADER_SPECS_TRANSLATE_H

#include "lib/spans/builder.h"
#include "loader/specs/book.h"

/* Starts zeroed, but for `book`. */
struct translator {
    struct book *book;
    struct table threads;
    size_t memory;
};

/* Must see every record, in order. Returns false for those that are decode_record()'s. */
bool translate_record(struct translator *translator, struct builder *builder, const void *data,
                      size_t size);

void translator_free(struct translator *translator);

#endif
