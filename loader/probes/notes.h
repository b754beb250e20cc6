/* One USDT note, and the checks that make attaching to it harmless. */
#pragma once

#include "loader/probes/probes.h"
#include "loader/symbols/image.h"

#define MAX_SYMBOL_LOOKUPS 256

struct usdt_note {
    uint64_t address, base, semaphore;
    const char *provider, *name, *arguments;
};

/* The state of reading one file. */
struct note_reader {
    struct image image;
    struct probes *probes;
    const struct rules *rules;
    uint64_t base;          /* of .stapsdt.base, or 0 */
    uint64_t semaphore;     /* the address of that of today's header, or 0 */
    bool has_probe_in_text; /* and not only on a page of their own */
    unsigned symbol_lookups;
};

/* Sets the site's place in the file. Returns NULL, or what completes "the note ...". */
const char *note_locate(struct note_reader *reader, const struct usdt_note *note,
                        struct site *site);

/* Parses the first of `arguments`, and adds its symbol's address. */
struct operand note_operand(struct note_reader *reader, const struct usdt_note *note,
                            const char *arguments);

/* usdt.c: takes a note of another provider, and returns as note_locate() does. */
const char *usdt_add_note(struct note_reader *reader, const struct usdt_note *note);
/* After the last note. */
void usdt_finish(struct note_reader *reader);
