#include "loader/symbols/symbols.h"

#include "loader/symbols/demangle.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_KERNEL_FUNCTION 65536 /* the kernel lists no sizes */

struct symbol {
    uint64_t start;
    char *name;
    uint32_t size;
    bool owns_name, is_demangled;
};

static bool add(struct symbols *symbols, struct symbol symbol)
{
    if (symbols->count == symbols->capacity) {
        size_t capacity = symbols->capacity ? 2 * symbols->capacity : 256;
        struct symbol *all = reallocarray(symbols->all, capacity, sizeof *all);

        if (!all)
            return false;
        symbols->all = all;
        symbols->capacity = capacity;
    }
    symbols->all[symbols->count++] = symbol;
    symbols->bytes += sizeof symbol;
    return true;
}

/* Of aliases the last is used, so that is the one with the fewest leading underscores. */
static int compare(const void *left, const void *right)
{
    const struct symbol *a = left;
    const struct symbol *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    int order = (int)strspn(b->name, "_") - (int)strspn(a->name, "_");
    return order ? order : strcmp(b->name, a->name);
}

static void sort(struct symbols *symbols)
{
    if (symbols->count)
        qsort(symbols->all, symbols->count, sizeof *symbols->all, compare);
}

void symbols_read_image(struct symbols *symbols, const struct image *image)
{
    Elf_Data *strings;
    Elf_Data *table = image_symbols(image, &strings);
    GElf_Sym symbol;

    if (!table)
        return;
    symbols->bytes += table->d_size + strings->d_size;
    for (int i = 0; gelf_getsym(table, i, &symbol); i++) {
        const char *name = image_string(strings, symbol.st_name);

        if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF && name &&
            *name && symbol.st_size && symbol.st_size <= UINT32_MAX)
            add(symbols, (struct symbol){.start = symbol.st_value,
                                         .name = (char *)name,
                                         .size = (uint32_t)symbol.st_size});
    }
    sort(symbols);
}

/* A line is "address type name", with an address of 0 if we may not see it. */
static void add_kernel_line(struct symbols *symbols, char *line)
{
    uint64_t start = strtoull(line, &line, 16);

    if (!start || strnlen(line, 4) < 4 || !strchr("tTwW", line[1]) ||
        strncmp(line + 3, "__pfx_", 6) == 0)
        return;
    struct symbol symbol = {start, strndup(line + 3, strcspn(line + 3, "\t\n")),
                            MAX_KERNEL_FUNCTION, true, true};
    if (symbol.name && !add(symbols, symbol))
        free(symbol.name);
}

void symbols_read_kernel(struct symbols *symbols)
{
    FILE *file = fopen("/proc/kallsyms", "re");
    char line[1024];

    if (!file)
        return;
    while (fgets(line, sizeof line, file))
        add_kernel_line(symbols, line);
    fclose(file);
    sort(symbols);
}

static void demangle_once(struct symbol *symbol)
{
    char buffer[2 * NAME_MAX_BYTES];
    char *name = demangle(symbol->name, buffer, sizeof buffer) == buffer ? strdup(buffer) : NULL;

    symbol->is_demangled = true;
    if (name) {
        symbol->name = name;
        symbol->owns_name = true;
    }
}

const char *symbols_find(struct symbols *symbols, uint64_t address, uint64_t *start)
{
    size_t after = 0;

    for (size_t end = symbols->count; after < end;) {
        size_t middle = after + (end - after) / 2;

        if (symbols->all[middle].start <= address)
            after = middle + 1;
        else
            end = middle;
    }
    struct symbol *symbol = after ? &symbols->all[after - 1] : NULL;
    if (!symbol || address - symbol->start >= symbol->size)
        return NULL;
    if (!symbol->is_demangled)
        demangle_once(symbol);
    *start = symbol->start;
    return symbol->name;
}

void symbols_free(struct symbols *symbols)
{
    for (size_t i = 0; i < symbols->count; i++) {
        if (symbols->all[i].owns_name)
            free(symbols->all[i].name);
    }
    free(symbols->all);
    *symbols = (struct symbols){0};
}
