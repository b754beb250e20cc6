#include "loader/probes/functions/matches.h"

#include "lib/base/array.h"
#include "lib/base/units.h"
#include "loader/symbols/demangle.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#define NAME_ROOM 16384
#define MAX_COMPARED 20000 /* names of one file, in search of the nearest */
#define HINT_SIZE 3

/* A symbol, and the name that people know it by. */
struct name {
    const char *symbol;
    bool is_ready;
    char text[NAME_ROOM];
};

struct search {
    struct matches *matches;
    struct patterns *patterns;
    uint64_t applicable; /* a bit for each pattern that is for this file */
    Elf_Data *symbols, *strings;
};

/* Takes out each [abi:TAG], which nobody writes and a glob could not match. */
static void drop_tags(char *text)
{
    for (char *tag, *end; (tag = strstr(text, "[abi:")) && (end = strchr(tag, ']'));)
        memmove(tag, end + 1, strlen(end + 1) + 1);
}

/* A clone such as f.isra.0 takes f's calls, and so its name; f.part.0 takes only some. */
static const char *readable(struct name *name)
{
    size_t size = strcspn(name->symbol, ".@");
    const char *part = strstr(name->symbol + size, ".part.");
    char base[NAME_ROOM];

    if (name->is_ready)
        return name->text;
    /* Rust and Go have dots within their names. */
    bool is_clone = name->symbol[size] == '@' || strstr(name->symbol, ".isra.") || part ||
                    strstr(name->symbol, ".constprop.") || strstr(name->symbol, ".lto_priv.") ||
                    strstr(name->symbol, ".llvm.");
    snprintf(base, sizeof base, "%.*s", is_clone ? (int)size : NAME_ROOM, name->symbol);
    if (demangle(base, name->text, sizeof name->text) == base)
        memcpy(name->text, base, strlen(base) + 1);
    drop_tags(name->text);
    size = strlen(name->text);
    snprintf(name->text + size, sizeof name->text - size, "%s", part ? ".part" : "");
    name->is_ready = true;
    return name->text;
}

static bool is_match(const struct pattern *pattern, struct name *name)
{
    return strstr(name->symbol, pattern->clue) && (fnmatch(pattern->glob, readable(name), 0) == 0 ||
                                                   fnmatch(pattern->glob, name->symbol, 0) == 0);
}

/* A cold part is entered by a jump. Our own markers' functions would end the spans they begin. */
static bool is_callable(const GElf_Sym *symbol, const char *name)
{
    unsigned type = GELF_ST_TYPE(symbol->st_info);

    return (type == STT_FUNC || type == STT_GNU_IFUNC) && symbol->st_shndx != SHN_UNDEF && name &&
           *name && !strstr(name, ".cold") && !strstr(name, "tracebpf_");
}

static const char *problem_of(const GElf_Sym *symbol, const char *name)
{
    if (GELF_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC)
        return "only picks an implementation when the file is loaded (an IFUNC); name that instead";
    return strstr(name, "restore_rt") ? "returns from signals, and unwinders read its bytes" : NULL;
}

/* Of a function's several names, the public one has the fewest underscores, and is short. */
static bool is_better(const char *name, const char *other)
{
    size_t ours = strspn(name, "_");
    size_t theirs = strspn(other, "_");

    return ours != theirs ? ours < theirs : strlen(name) < strlen(other);
}

/* Adds it if need be. NULL past the limit. */
static struct match *match_at(struct matches *matches, uint64_t address)
{
    for (size_t i = 0; i < matches->count; i++) {
        if (matches->items[i].address == address)
            return &matches->items[i];
    }
    struct match *items = matches->count < MAX_MATCHES
                              ? array_grow(matches->items, matches->count, sizeof *items)
                              : NULL;
    matches->too_many = !items;
    if (!items)
        return NULL;
    matches->items = items;
    items[matches->count] = (struct match){.address = address};
    return &items[matches->count++];
}

void matches_add_call(struct matches *matches, const struct image *image, const struct rule *rule)
{
    uint64_t address;
    /* Only x86-64 code can be searched for its exits so far. */
    struct match *match =
        OWN_MACHINE == EM_X86_64 && image_symbol(image, text_of(rule->function), &address)
            ? match_at(matches, address)
            : NULL;

    if (match && !match->patterns) {
        match->rule = rule;
        snprintf(match->name, sizeof match->name, "%s", rule->function);
    }
}

static void add_match(struct matches *matches, const GElf_Sym *symbol, struct name *name,
                      uint64_t patterns)
{
    struct match *match = match_at(matches, symbol->st_value);
    char cut[NAME_MAX_BYTES];

    if (!match)
        return;
    struct text text = text_shorten(text_of(readable(name)), cut);
    if (!*match->name || is_better(readable(name), match->name))
        snprintf(match->name, sizeof match->name, "%.*s", (int)text.size, text.data);
    match->patterns |= patterns;
    match->problem = match->problem ? match->problem : problem_of(symbol, name->symbol);
}

static void find(struct search *search, struct extents *extents)
{
    struct name name;
    GElf_Sym symbol;

    for (int i = 0; !search->matches->too_many && gelf_getsym(search->symbols, i, &symbol); i++) {
        uint64_t matched = 0;

        name.symbol = image_string(search->strings, symbol.st_name);
        name.is_ready = false;
        if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx && symbol.st_size)
            extents_add(extents, (struct extent){.start = symbol.st_value, .size = symbol.st_size});
        if (!is_callable(&symbol, name.symbol))
            continue;
        for (size_t j = 0; j < search->patterns->count; j++) {
            if (search->applicable >> j & 1 && is_match(&search->patterns->items[j], &name)) {
                search->patterns->items[j].matched = true;
                matched |= UINT64_C(1) << j;
            }
        }
        if (matched)
            add_match(search->matches, &symbol, &name, matched);
    }
}

/* Demangling is slow, so a C++ symbol must share the start or the end of the clue. */
static bool may_be_near(const struct pattern *pattern, const char *symbol)
{
    size_t size = strlen(pattern->clue);

    return strncmp(symbol, "_Z", 2) != 0 || size < HINT_SIZE ||
           memmem(symbol, strlen(symbol), pattern->clue, HINT_SIZE) ||
           strstr(symbol, pattern->clue + size - HINT_SIZE);
}

static bool is_listed(const struct nearest *nearest, const char *name)
{
    for (size_t i = 0; i < NEAREST_COUNT; i++) {
        if (nearest->names[i] == name)
            return true;
    }
    return false;
}

static void find_nearest(const struct search *search, struct pattern *pattern)
{
    struct nearest nearest = {.wanted = pattern->glob};
    struct name names[NEAREST_COUNT + 1]; /* so one is always free */
    struct name *name = names;
    size_t compared = 0;
    GElf_Sym symbol;

    for (int i = 0; compared < MAX_COMPARED && gelf_getsym(search->symbols, i, &symbol); i++) {
        name->symbol = image_string(search->strings, symbol.st_name);
        name->is_ready = false;
        if (!is_callable(&symbol, name->symbol) || !may_be_near(pattern, name->symbol))
            continue;
        compared++;
        nearest_offer(&nearest, readable(name));
        for (name = names; is_listed(&nearest, name->text);)
            name++;
    }
    patterns_offer(search->patterns, pattern, &nearest);
}

void matches_find(struct matches *matches, struct extents *symbols, const struct image *image,
                  struct patterns *patterns, const char *file)
{
    struct search search = {.matches = matches, .patterns = patterns};
    GElf_Shdr header;

    for (size_t i = 0; i < patterns->count; i++) {
        if (fnmatch(patterns->items[i].file, file, 0) == 0) {
            patterns->items[i].saw_file = true;
            search.applicable |= UINT64_C(1) << i;
        }
    }
    if (!search.applicable)
        return;
    search.symbols = image_data(image_section(image, NULL, ".symtab", &header));
    if (!search.symbols)
        search.symbols = image_data(image_section(image, NULL, ".dynsym", &header));
    search.strings = search.symbols ? image_data(elf_getscn(image->elf, header.sh_link)) : NULL;
    if (!search.strings)
        return;
    find(&search, symbols);
    for (size_t i = 0; i < patterns->count; i++) {
        if (search.applicable >> i & 1 && !patterns->items[i].matched && !matches->too_many)
            find_nearest(&search, &patterns->items[i]);
    }
}
