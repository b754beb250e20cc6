#include "loader/symbols/symbols.h"

#include "lib/base/array.h"

#include <ctype.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_KERNEL_FUNCTION 65536 /* the kernel lists no sizes */
#define SYMBOL_OVERHEAD 80        /* with its node in the tree, and without its name */

struct floor_search {
    uint64_t address;
    struct symbol *found;
};

/* tfind() cannot find a floor, so this notes the last symbol that is not past the address. */
static int compare_and_note(const void *search, const void *symbol)
{
    int order = compare_uint64(search, symbol);

    if (order >= 0)
        ((struct floor_search *)search)->found = (struct symbol *)symbol;
    return order;
}

/* The last symbol that starts at or before the address. */
static struct symbol *find_floor(const struct symbols *symbols, uint64_t address)
{
    struct floor_search search = {address, NULL};

    tfind(&search, &symbols->root, compare_and_note);
    return search.found;
}

struct symbol *symbols_find(const struct symbols *symbols, uint64_t address)
{
    struct symbol *symbol = find_floor(symbols, address);

    return symbol && address - symbol->start < symbol->size ? symbol : NULL;
}

static void drop(struct symbols *symbols, struct symbol *symbol)
{
    tdelete(symbol, &symbols->root, compare_uint64);
    symbols->bytes -= SYMBOL_OVERHEAD + strlen(symbol->name);
    free(symbol);
}

static bool is_plainer(const char *name, const char *other)
{
    int order = (int)strspn(name, "_") - (int)strspn(other, "_");

    return (order ?: (int)strlen(name) - (int)strlen(other) ?: strcmp(name, other)) < 0;
}

void symbols_add(struct symbols *symbols, uint64_t start, uint64_t size, struct text name)
{
    struct symbol *symbol = size && name.size ? calloc(1, sizeof *symbol + name.size + 1) : NULL;

    if (!symbol)
        return;
    *symbol = (struct symbol){start, size, 0};
    memcpy(symbol->name, name.data, name.size);
    struct symbol **kept = tsearch(symbol, &symbols->root, compare_uint64);
    if (kept && is_plainer(symbol->name, (*kept)->name)) {
        drop(symbols, *kept);
        kept = tsearch(symbol, &symbols->root, compare_uint64);
    }
    if (kept && *kept == symbol)
        symbols->bytes += SYMBOL_OVERHEAD + strlen(symbol->name);
    else
        free(symbol);
}

/* A line is "address type name"; the address is 0 if hidden. __pfx_ names are only padding. */
void symbols_add_kernel(struct symbols *symbols)
{
    FILE *file = fopen("/proc/kallsyms", "re");

    for (char line[1024], *at; file && fgets(line, sizeof line, file);) {
        uint64_t start = strtoull(line, &at, 16);

        if (start && strnlen(at, 4) == 4 && strchr("tTwW", at[1]) &&
            strncmp(at + 3, "__pfx_", 6) != 0)
            symbols_add(symbols, start, MAX_KERNEL_FUNCTION,
                        (struct text){at + 3, strcspn(at + 3, "\t\n")});
    }
    if (file)
        fclose(file);
}

bool symbols_of_kernel_are_shown(void)
{
    struct symbols symbols = {0};

    symbols_add_kernel(&symbols);

    bool has_any = symbols.root != NULL;
    symbols_free(&symbols);
    return has_any;
}

/* A line is "start size name", with both numbers in hexadecimal. */
static void add_perf_line(struct symbols *symbols, char *at, const char *newline)
{
    uint64_t start = isxdigit((unsigned char)*at) ? strtoull(at, &at, 16) : 0;
    uint64_t size = *at == ' ' && isxdigit((unsigned char)at[1]) ? strtoull(at, &at, 16) : 0;

    if (!start || start + size <= start || *at++ != ' ')
        return;
    for (struct symbol *old;
         (old = find_floor(symbols, start + size - 1)) && old->start + old->size > start;)
        drop(symbols, old);
    symbols_add(symbols, start, size, (struct text){at, (size_t)(newline - at)});
}

size_t symbols_add_perf_map(struct symbols *symbols, struct text lines)
{
    size_t done = 0;

    for (const char *newline; (newline = memchr(lines.data + done, '\n', lines.size - done));) {
        if (symbols->bytes <= MAX_PERF_MAP_BYTES)
            add_perf_line(symbols, (char *)lines.data + done, newline);
        done = (size_t)(newline + 1 - lines.data);
    }
    return done;
}

void symbols_free(struct symbols *symbols)
{
    tdestroy(symbols->root, free);
    *symbols = (struct symbols){0};
}
