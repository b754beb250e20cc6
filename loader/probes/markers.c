#include "loader/probes/markers.h"

#include "lib/base/array.h"
#include "lib/base/units.h"
#include "usdt/tracebpf/abi.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define CHUNK MIB
#define MAX_TEXT (8 * KIB) /* of one site; a name that takes more is no literal */
#define MAX_BYTES (48 * MIB)
#define MAX_NESTING 64
#define MAX_NAME_COLUMN 32

static struct text take_line(struct text *rest)
{
    const char *end = memchr(rest->data, '\n', rest->size);
    struct text line = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    size_t used = line.size + (end != NULL);

    *rest = (struct text){rest->data + used, rest->size - used};
    return line;
}

/* The header puts the program's own arguments in parentheses. */
static struct text unwrap(struct text source)
{
    bool is_wrapped =
        source.size >= 2 && source.data[0] == '(' && source.data[source.size - 1] == ')';
    struct text inner = {source.data + 1, is_wrapped ? source.size - 2 : 0};

    return text_equal(inner, TEXT("(char *)0")) ? TEXT("") : inner;
}

/* Takes one literal with no escapes from `*rest`, which may be u8 or raw. Gives its content. */
static struct text take_quoted(struct text *rest)
{
    const char *end = rest->data + rest->size, *open = memchr(rest->data, '"', rest->size);
    size_t prefix = open ? (size_t)(open++ - rest->data) : 0;
    bool is_raw = prefix && open[-2] == 'R';
    const char *start = is_raw ? memchr(open, '(', (size_t)(end - open)) : open;
    char closer[sizeof ")1234567890123456\""] = "\"";

    if (!start ||
        (prefix > is_raw && !text_equal((struct text){rest->data, prefix - is_raw}, TEXT("u8"))))
        return text_of(NULL);
    if (is_raw)
        snprintf(closer, sizeof closer, ")%.*s\"", (int)earlier((size_t)(start++ - open), 16),
                 open);

    const char *close = memmem(start, (size_t)(end - start), closer, strlen(closer));
    if (!close)
        return text_of(NULL);
    *rest = (struct text){close + strlen(closer), (size_t)(end - close) - strlen(closer)};
    return (struct text){start, (size_t)(close - start)};
}

/* Joins such literals at `*cursor`. Anything else gives an absent text. */
static struct text take_literal(struct text source, char **cursor)
{
    char *start = *cursor, *end = start;

    if (!source.size || memchr(source.data, '\\', source.size))
        return text_of(NULL);
    while (source.size) {
        if (*source.data == ' ' || *source.data == ',') {
            end = *source.data == ',' ? start : end;
            source = (struct text){source.data + 1, source.size - 1};
            continue;
        }
        if (!text_copy(&end, take_quoted(&source)).data)
            return text_of(NULL);
    }
    if (end - start > NAME_MAX_BYTES)
        return text_of(NULL);
    *cursor = end;
    return (struct text){start, (size_t)(end - start)};
}

static size_t memory_for(struct text text)
{
    return 2 * text.size + 2;
}

/* `text` follows the magic. Returns false if it is no site's, or for lack of memory. */
static bool parse(struct source_site *site, struct text text)
{
    if (text.size < 2 || text.data[1] != '\n' || !(site->source = malloc(memory_for(text))))
        return false;

    char *cursor = site->source;
    struct text rest = text_copy(&cursor, text);
    *cursor++ = 0;
    site->letter = *take_line(&rest).data;
    site->file = take_line(&rest);

    struct text line = take_line(&rest);
    site->line = (uint32_t)strtoul(line.data, NULL, 10);
    site->name_as_written = unwrap(take_line(&rest));
    site->name = take_literal(site->name_as_written, &cursor);
    site->group = take_literal(unwrap(rest), &cursor);

    char whole[MAX_TEXT + 1], shortened[NAME_MAX_BYTES], *end = whole;
    text_copy(&end, site->file);
    *end++ = ':';
    text_copy(&end, line);

    struct text location = {whole, (size_t)(end - whole)};
    site->location = text_copy(
        &cursor, location.size > NAME_MAX_BYTES ? text_shorten(location, shortened) : location);
    return true;
}

/* Adds the sites that start in the first `size` bytes of `data`, which has `available`. */
static bool add_sites(struct source_sites *table, const char *data, size_t size, size_t available,
                      uint64_t distance)
{
    const struct text magic = TEXT(TRACEBPF_SITE_MAGIC_);
    const char *end = data + available;

    for (const char *at = data;
         (at = memmem(at, (size_t)(end - at), magic.data, magic.size)) && at < data + size;) {
        struct source_site site = {.distance = (uint32_t)(distance + (uint64_t)(at - data))};

        at += magic.size;

        struct text text = {at, strnlen(at, earlier((size_t)(end - at), MAX_TEXT))};
        table->bytes += sizeof site + memory_for(text);
        if (table->bytes > MAX_BYTES)
            return false;
        if (!parse(&site, text))
            continue;

        struct source_site *added = ARRAY_PUSH(table->sites, table->count);
        if (!added) {
            free(site.source);
            return false;
        }
        *added = site;
    }
    return true;
}

static bool holds_constants(const struct image *image, const GElf_Shdr *header)
{
    const char *name = image_string(image->section_names, header->sh_name);

    return header->sh_type == SHT_PROGBITS && header->sh_flags & SHF_ALLOC && name &&
           strstr(name, "rodata");
}

static const char *search_section(struct source_sites *table, int fd, const GElf_Shdr *header,
                                  uint64_t semaphore, char *buffer)
{
    for (uint64_t done = 0; done < header->sh_size; done += CHUNK) {
        size_t wanted = earlier(header->sh_size - done, CHUNK + 2 * MAX_TEXT);

        if (pread(fd, buffer, wanted, (off_t)(header->sh_offset + done)) != (ssize_t)wanted)
            return "has constants that cannot be read";
        if (!add_sites(table, buffer, earlier(wanted, CHUNK), wanted,
                       header->sh_addr + done - semaphore))
            return "has more markers than the tracer has memory for";
    }
    return NULL;
}

/* On one line, begins come first and ends last, as they do in a macro that times a statement. */
static int compare_in_source(const void *left, const void *right)
{
    const struct source_site *a = left, *b = right;
    int order = text_compare(a->file, b->file);

    order = order ? order : (a->line > b->line) - (a->line < b->line);
    order = order ? order : (a->letter == 'E') - (b->letter == 'E');
    order = order ? order : (b->letter == 'S') - (a->letter == 'S');
    order = order ? order : (b->letter == 'B') - (a->letter == 'B');
    return order ? order : strcmp(a->source, b->source);
}

static int compare_distances(const void *left, const void *right)
{
    const struct source_site *a = left, *b = right;

    return (a->distance > b->distance) - (a->distance < b->distance);
}

/* The plain begins of one file whose ends are still to come. */
struct nesting {
    struct source_site *open[MAX_NESTING];
    size_t depth;
    struct source_site *outermost; /* the last that was opened with none around it */
    struct source_site *settled;   /* the last site that see_end() has dealt with */
};

/*
 * An end that is left over shows a function with several ways out. Its last end is then that of
 * its outermost span, but which are those of the inner ones cannot be told.
 */
static void see_end(struct nesting *nesting, struct source_site *end)
{
    struct source_site *outermost = nesting->outermost;

    if (nesting->depth) {
        if (--nesting->depth < MAX_NESTING)
            nesting->open[nesting->depth]->partner = end->number;
        return;
    }
    for (; outermost && ++nesting->settled < end;) {
        if (nesting->settled->letter == 'B')
            nesting->settled->partner = nesting->settled->number;
    }
    if (outermost)
        outermost->partner = end->number;
}

/* A begin that is left over, as in `if (a) BEGIN(..); else BEGIN(..);`, shifts the pairs after it.
 */
static void end_file(const struct nesting *nesting, const struct source_site *end)
{
    for (struct source_site *site = nesting->open[0]; nesting->depth && site < end; site++) {
        if (site->letter == 'B' && site->partner)
            site->partner = site->number;
    }
}

/* Numbers the sites in the order of the source, and pairs begins with ends as brackets pair. */
static void number_sites(struct source_sites *table)
{
    struct source_site *first = table->sites, *end = first + table->count;
    struct nesting nesting = {.depth = 0};
    uint32_t number = 0, first_of_file = 0;

    qsort(table->sites, table->count, sizeof *first, compare_in_source);
    for (struct source_site *site = first; site < end; site++) {
        bool is_copy = site > first && strcmp(site->source, site[-1].source) == 0;

        site->number = number += !is_copy;
        if (site == first || !text_equal(site->file, site[-1].file)) {
            end_file(&nesting, site);
            first_of_file = number;
            nesting = (struct nesting){.depth = 0};
        }
        site->partner = site->letter == 'B' ? 0 : first_of_file;
        if (site->letter == 'E' && !is_copy) {
            see_end(&nesting, site);
        } else if (site->letter == 'B' && !is_copy) {
            nesting.outermost = nesting.depth ? nesting.outermost : site;
            nesting.settled = nesting.depth ? nesting.settled : site;
            if (nesting.depth++ < MAX_NESTING)
                nesting.open[nesting.depth - 1] = site;
        }
    }
    end_file(&nesting, end);
    /* The linker need not have merged equal strings. */
    for (struct source_site *site = first + 1; site < end; site++)
        site->partner = site->number == site[-1].number ? site[-1].partner : site->partner;
    qsort(table->sites, table->count, sizeof *first, compare_distances);
}

const char *source_sites_read(struct source_sites *table, const struct image *image,
                              uint64_t semaphore)
{
    char *buffer = malloc(CHUNK + 2 * MAX_TEXT);
    const char *problem = buffer ? NULL : "could not be read for lack of memory";
    uint64_t left = (uint64_t)lseek(image->fd, 0, SEEK_END);
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; !problem && (section = elf_nextscn(image->elf, section));) {
        if (!gelf_getshdr(section, &header) || !holds_constants(image, &header))
            continue;
        /* Or sections that overlap could have us read the file over and over. */
        problem = header.sh_size > left
                      ? "has constants that cannot be read"
                      : search_section(table, image->fd, &header, semaphore, buffer);
        left -= earlier(header.sh_size, left);
    }
    free(buffer);
    if (problem)
        source_sites_free(table);
    if (table->count)
        number_sites(table);
    return problem;
}

const struct source_site *source_sites_find(const struct source_sites *table, uint32_t distance)
{
    return table && table->count
               ? bsearch(&(struct source_site){.distance = distance}, table->sites, table->count,
                         sizeof *table->sites, compare_distances)
               : NULL;
}

static const char *title_of(char letter)
{
    return letter == 'B' || letter == 'S' ? "span"
           : letter == 'Y'                ? "async"
           : letter == 'I'                ? "instant"
           : letter == 'C'                ? "counter"
                                          : NULL;
}

void source_sites_print(FILE *out, const struct source_sites *table, const char *indent)
{
    struct source_site *sorted = table->count ? malloc(table->count * sizeof *sorted) : NULL;

    if (!sorted)
        return;
    memcpy(sorted, table->sites, table->count * sizeof *sorted);
    qsort(sorted, table->count, sizeof *sorted, compare_in_source);
    for (const struct source_site *site = sorted; site < sorted + table->count; site++) {
        bool is_literal = site->name_as_written.size && *site->name_as_written.data == '"';
        struct text name = site->name.data ? site->name
                           : is_literal    ? site->name_as_written
                                           : TEXT("(named at run time)");

        if (!title_of(site->letter) || (site > sorted && site->number == site[-1].number))
            continue;
        name.size = earlier(name.size, NAME_MAX_BYTES);
        fprintf(out, "%s    %-7s  %-*s  %s\n", indent, title_of(site->letter), MAX_NAME_COLUMN,
                printable(name).text, printable(site->location).text);
    }
    free(sorted);
}

void source_sites_free(struct source_sites *table)
{
    for (size_t i = 0; i < table->count; i++)
        free(table->sites[i].source);
    free(table->sites);
    *table = (struct source_sites){0};
}
