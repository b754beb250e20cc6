#include "lib/base/array.h"
#include "lib/base/units.h"
#include "loader/os/system.h"
#include "loader/probes/functions/code.h"
#include "loader/symbols/helper.h"

#include <fnmatch.h>
#include <libiberty/demangle.h>
#include <stdlib.h>

#define MAX_NAME 16384
#define MAX_LISTED (64 * MIB)
#define MAX_COMPARED 20000 /* names of one file, in search of the nearest */
#define HINT_SIZE 3
#define DEMANGLE_TIMEOUT (2 * SECOND) /* for one file */

struct match_search {
    struct matches *matches;
    struct patterns *patterns;
    uint64_t applicable; /* a bit for each pattern that is for this file */
    Elf_Data *symbols, *strings;
    bool is_debug_file;
    struct helper helper;
    uint64_t deadline;
    int error; /* of the helper */
    /* The symbols that are worth a look, and for each the name that people know it by. */
    int *indexes;
    size_t count;
    char *names;
    size_t names_size;
};

static bool is_mangled(const char *symbol)
{
    return strncmp(symbol, "_Z", 2) == 0 || strncmp(symbol, "_R", 2) == 0;
}

/* A helper_job. It takes out each [abi:TAG], which nobody writes and a glob could not match. */
static void demangle_all(struct text symbols, UNUSED const int fds[HELPER_FDS], FILE *reply)
{
    for (const char *at = symbols.data; at < symbols.data + symbols.size; at += strlen(at) + 1) {
        char *name = is_mangled(at) ? cplus_demangle(at, DMGL_AUTO) : NULL;
        const char *last_dot = strrchr(at, '.');

        for (char *tag, *end; name && (tag = strstr(name, "[abi:")) && (end = strchr(tag, ']'));)
            memmove(tag, end + 1, strlen(end + 1) + 1);
        fprintf(reply, "%.*s%s%c", MAX_NAME, name ?: at,
                name && last_dot && strcmp(last_dot, ".part") == 0 ? last_dot : "", 0);
        free(name);
    }
}

/* Where a compiler's or linker's suffix starts. In a Rust name, two dots stand for "::". */
static const char *suffix_of(const char *symbol)
{
    for (const char *dots; (dots = strstr(symbol, ".."));)
        symbol = dots + 2;
    return symbol + strcspn(symbol, ".@");
}

/* A clone such as f.isra.0 takes f's calls, and so its name; f.part.0 takes only some. */
static void write_without_suffix(FILE *list, const char *symbol)
{
    const char *suffix = suffix_of(symbol);
    const char *part = strstr(suffix, ".part.");
    /* Go has dots within its names. */
    bool is_clone = *suffix == '@' || strstr(suffix, ".isra.") || part ||
                    strstr(suffix, ".constprop.") || strstr(suffix, ".lto_priv.") ||
                    strstr(suffix, ".llvm.");

    fprintf(list, "%.*s%s%c", is_clone ? (int)(suffix - symbol) : MAX_NAME, symbol,
            part ? ".part" : "", 0);
}

/* A cold part is entered by a jump. Our own markers' functions would end the spans they begin. */
static bool is_callable(const GElf_Sym *symbol, const char *name)
{
    unsigned type = GELF_ST_TYPE(symbol->st_info);

    return (type == STT_FUNC || type == STT_GNU_IFUNC) && symbol->st_shndx != SHN_UNDEF && name &&
           *name && !strstr(suffix_of(name), ".cold") && !strstr(name, "tracebpf_");
}

/* Demangling is slow, so a mangled symbol must share the start or the end of the clue. */
static bool may_be_near(const struct pattern *pattern, const char *symbol)
{
    size_t size = strlen(pattern->clue);

    return !is_mangled(symbol) || size < HINT_SIZE ||
           memmem(symbol, strlen(symbol), pattern->clue, HINT_SIZE) ||
           strstr(symbol, pattern->clue + size - HINT_SIZE);
}

/* A bit for each pattern whose clue the symbol has. */
static uint64_t may_match(const struct match_search *search, const char *symbol)
{
    uint64_t patterns = 0;

    for (size_t i = 0; i < search->patterns->count; i++)
        patterns |= (uint64_t)(strstr(symbol, search->patterns->items[i].clue) != NULL) << i;
    return patterns & search->applicable;
}

/* If the helper fails, the names stay mangled. */
static void demangle_names(struct match_search *search)
{
    struct helper *helper = &search->helper;

    search->error =
        search->error
            ?: helper_run(helper, demangle_all, (struct text){search->names, search->names_size},
                          (int[]){-1, -1, -1}, search->deadline);
    if (search->error)
        return;
    free(search->names);
    search->names = helper->reply;
    search->names_size = helper->reply_size;
    helper->reply = NULL;
}

/* Lists the symbols that may match any pattern, or else those that may be near to `near`. */
static void list_names(struct match_search *search, const struct pattern *near)
{
    bool any_mangled = false;
    GElf_Sym symbol;

    free(search->names);
    search->names = NULL;
    search->count = search->names_size = 0;
    FILE *list = open_memstream(&search->names, &search->names_size);
    for (int i = 0; list && gelf_getsym(search->symbols, i, &symbol); i++) {
        const char *name = image_string(search->strings, symbol.st_name);

        if (!is_callable(&symbol, name) ||
            !(near ? search->count < MAX_COMPARED && may_be_near(near, name)
                   : may_match(search, name)))
            continue;
        search->matches->too_many = ftell(list) > (long)MAX_LISTED;
        if (search->matches->too_many)
            break;
        search->indexes[search->count++] = i;
        write_without_suffix(list, name);
        any_mangled |= is_mangled(name);
    }
    if (list && fclose(list) == 0 && any_mangled)
        demangle_names(search);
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
    struct match *match =
        matches->count < MAX_MATCHES ? ARRAY_PUSH(matches->items, matches->count) : NULL;
    matches->too_many = !match;
    if (match)
        *match = (struct match){.address = address};
    return match;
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

static void match_name(struct match_search *search, int index, const char *name)
{
    char cut[NAME_MAX_BYTES];
    GElf_Sym symbol;
    uint64_t matched = 0;

    gelf_getsym(search->symbols, index, &symbol);
    const char *mangled = image_string(search->strings, symbol.st_name);
    uint64_t possible = may_match(search, mangled);
    for (size_t i = 0; i < search->patterns->count; i++) {
        struct pattern *pattern = &search->patterns->items[i];

        if (possible >> i & 1 &&
            (fnmatch(pattern->glob, name, 0) == 0 || fnmatch(pattern->glob, mangled, 0) == 0)) {
            pattern->matched = true;
            matched |= UINT64_C(1) << i;
        }
    }
    struct match *match = matched ? match_at(search->matches, symbol.st_value) : NULL;
    if (!match)
        return;
    struct text text = text_shorten(text_of(name), cut);
    if (!*match->name || is_better(name, match->name))
        snprintf(match->name, sizeof match->name, "%.*s", (int)text.size, text.data);
    match->patterns |= matched;
    match->is_from_debug_file = search->is_debug_file;
    match->problem = match->problem ? match->problem : problem_of(&symbol, mangled);
}

/* Goes through the names for matches, or else for those that are nearest to `near`. */
static void find(struct match_search *search, struct pattern *near)
{
    struct nearest nearest = {.wanted = near ? near->glob : NULL};

    list_names(search, near);
    for (size_t i = 0, at = 0;
         i < search->count && at < search->names_size && !search->matches->too_many; i++) {
        if (near)
            nearest_add(&nearest, search->names + at);
        else
            match_name(search, search->indexes[i], search->names + at);
        at += strlen(search->names + at) + 1;
    }
    if (near)
        patterns_add_nearest(search->patterns, near, &nearest);
}

static void find_all(struct match_search *search, const char *file)
{
    struct pattern *items = search->patterns->items;

    search->indexes = calloc(search->symbols->d_size / sizeof(GElf_Sym) + 1, sizeof(int));
    search->deadline = clock_now() + DEMANGLE_TIMEOUT;
    if (!search->indexes)
        return;
    find(search, NULL);
    if (search->error)
        log_warn("%s: " HELPER_NAME " %s, so its C++ and Rust names match only as they are mangled",
                 file, helper_failure(search->error));
    for (size_t i = 0; i < search->patterns->count; i++) {
        if (search->applicable >> i & 1 && !items[i].matched && !search->matches->too_many)
            find(search, &items[i]);
    }
    helper_stop(&search->helper);
    free(search->names);
    free(search->indexes);
}

/* A debug file only names functions. Where code starts and ends is never taken from it. */
void matches_find(struct matches *matches, struct extents *symbols, const struct image *image,
                  struct patterns *patterns, const char *file, pid_t task)
{
    struct match_search search = {.matches = matches, .patterns = patterns};
    struct image debug = {0};
    GElf_Shdr header;
    GElf_Sym symbol;

    for (size_t i = 0; i < patterns->count; i++) {
        if (fnmatch(patterns->items[i].file, file, 0) == 0) {
            patterns->items[i].saw_file = true;
            search.applicable |= UINT64_C(1) << i;
        }
    }
    if (!search.applicable)
        return;
    search.symbols = image_symbols(image, &search.strings);
    for (int i = 0; gelf_getsym(search.symbols, i, &symbol); i++) {
        if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx && symbol.st_size)
            extents_add(symbols, (struct extent){.start = symbol.st_value, .size = symbol.st_size});
    }
    int fd =
        image_section(image, NULL, ".symtab", &header) ? -1 : debug_file_open(&debug, image, task);
    search.is_debug_file = fd >= 0 && image_symbols(&debug, &search.strings);
    search.symbols = image_symbols(search.is_debug_file ? &debug : image, &search.strings);
    if (search.symbols)
        find_all(&search, file);
    image_close(&debug);
    close_fd(&fd);
}
