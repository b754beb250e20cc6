#include "loader/probes/usdt.h"

#include "lib/base/array.h"
#include "loader/os/log.h"
#include "loader/probes/notes.h"

#include <stdlib.h>

#define MAX_ARGUMENTS_SIZE 1024
#define FIRST_SAFE_PYTHON 0x030b0200 /* Py_Version itself is new in 3.11 */

static void add_offer(struct foreign *foreign, const struct note *note)
{
    size_t provider = strlen(note->provider) + 1;
    size_t name = strlen(note->name) + 1;
    size_t arguments = strnlen(note->arguments, MAX_ARGUMENTS_SIZE);

    if (foreign->offer_count == MAX_SITES || provider > MAX_WORD + 1 || name > MAX_WORD + 1)
        return;
    struct offer *offers = array_grow(foreign->offers, foreign->offer_count, sizeof *offers);
    char *strings = offers ? calloc(1, provider + name + arguments + 1) : NULL;
    foreign->offers = offers ? offers : foreign->offers;
    if (!strings)
        return;
    offers[foreign->offer_count++] = (struct offer){
        memcpy(strings, note->provider, provider), memcpy(strings + provider, note->name, name),
        memcpy(strings + provider + name, note->arguments, arguments), 1};
}

static struct operand argument_of(struct reader *reader, const struct note *note, unsigned number)
{
    const char *arguments = note->arguments;

    while (number--)
        arguments = operand_skip(arguments);
    return note_operand(reader, note, arguments);
}

static struct place place_of(struct operand operand)
{
    return (struct place){operand.offset, operand.mode, operand.base,     operand.index,
                          operand.shift,  operand.size, operand.is_signed};
}

static struct fetch plan_fetch(struct reader *reader, const struct note *note,
                               const struct binding *binding, struct site_meaning *meaning)
{
    uint8_t bit = (uint8_t)(1U << (binding - meaning->hook->bindings));
    struct operand value = argument_of(reader, note, binding->argument);
    struct fetch fetch = {.kind = binding->type == FIELD_STRING    ? FETCH_STRING
                                  : binding->type == FIELD_COUNTED ? FETCH_COUNTED
                                                                   : FETCH_NUMBER};

    /* Where a pointer decays from an array, the note has the size of the array. */
    if (binding->type != FIELD_INTEGER)
        value.size = sizeof(void *);
    else if (value.is_real)
        *(value.size == sizeof(float) ? &meaning->floats : &meaning->doubles) |= bit;
    fetch.value = place_of(value);
    if (fetch.kind == FETCH_COUNTED)
        fetch.length = place_of(argument_of(reader, note, binding->length));
    if (!fetch.value.mode || (fetch.kind == FETCH_COUNTED && !fetch.length.mode)) {
        meaning->lacking |= bit;
        return (struct fetch){.kind = FETCH_NOTHING};
    }
    return fetch;
}

static struct layout *plan_layout(struct reader *reader, const struct note *note,
                                  struct site_meaning *meaning)
{
    const struct hook *hook = meaning->hook;
    struct layout *layout = calloc(1, sizeof *layout);

    for (; layout && layout->count < hook->binding_count; layout->count++) {
        const struct binding *binding = &hook->bindings[layout->count];
        struct fetch *fetch = &layout->fetches[layout->count];

        if (binding->type != FIELD_LITERAL)
            *fetch = plan_fetch(reader, note, binding, meaning);
        layout->has_strings |= fetch->kind >= FETCH_STRING;
    }
    return layout;
}

/* Of the rules that apply to this file, the last has replaced the others. */
static const struct hook *find_hook(struct reader *reader, const struct note *note)
{
    const struct hook *found = NULL;
    uint64_t address;

    for (const struct rule *rule = reader->rules ? reader->rules->first : NULL; rule;
         rule = rule->next) {
        const struct hook *hook = rule_hook(rule, note->provider, note->name);

        if (hook &&
            (!*rule->symbol || (reader->symbol_lookups++ < MAX_SYMBOL_LOOKUPS &&
                                image_symbol(&reader->image, text_of(rule->symbol), &address))))
            found = hook;
    }
    return found;
}

const char *foreign_add_note(struct reader *reader, const struct note *note)
{
    struct foreign *foreign = &reader->probes->foreign;
    const struct hook *hook = find_hook(reader, note);
    struct site place = {0};

    add_offer(foreign, note);
    if (!hook)
        return NULL;
    if (foreign->count + reader->probes->rejected >= MAX_SITES)
        return "is past the limit of 32,768 for one file";
    const char *problem = note_locate(reader, note, &place);
    struct foreign_site *sites =
        problem ? NULL : array_grow(foreign->sites, foreign->count, sizeof *sites);
    if (!sites)
        return problem ? problem : "did not fit in memory";
    foreign->sites = sites;
    struct foreign_site *site = &sites[foreign->count];
    *site = (struct foreign_site){
        .meaning = {.hook = hook, .function = image_function(&reader->image, note->address)},
        .offset = place.offset,
        .semaphore = place.semaphore};
    if (hook->binding_count && !(site->layout = plan_layout(reader, note, &site->meaning)))
        return "did not fit in memory";
    foreign->count++;
    return NULL;
}

static int compare_offers(const void *left, const void *right)
{
    const struct offer *a = left;
    const struct offer *b = right;
    int order = strcmp(a->provider, b->provider);

    return order ? order : strcmp(a->name, b->name);
}

bool foreign_offers(const struct foreign *foreign, const char *provider, const char *name)
{
    struct offer wanted = {.provider = (char *)provider, .name = name};

    return foreign->offer_count &&
           bsearch(&wanted, foreign->offers, foreign->offer_count, sizeof wanted, compare_offers);
}

static void merge_offers(struct foreign *foreign)
{
    size_t kept = 0;

    if (foreign->offer_count)
        qsort(foreign->offers, foreign->offer_count, sizeof *foreign->offers, compare_offers);
    for (size_t i = 0; i < foreign->offer_count; i++) {
        if (kept && compare_offers(&foreign->offers[kept - 1], &foreign->offers[i]) == 0) {
            foreign->offers[kept - 1].sites++;
            free(foreign->offers[i].provider);
        } else {
            foreign->offers[kept++] = foreign->offers[i];
        }
    }
    foreign->offer_count = kept;
}

/* Whoever wrote the spec, we do not raise a semaphore that is known to crash the program. */
static void refuse_hazards(struct reader *reader)
{
    struct foreign *foreign = &reader->probes->foreign;
    const struct hook *line = rules_find(reader->rules, "python", "line");
    uint64_t address;
    uint32_t version;

    if (line && foreign->count && image_symbol(&reader->image, TEXT("Py_Version"), &address) &&
        image_read(&reader->image, address, &version, sizeof version) &&
        version < FIRST_SAFE_PYTHON) {
        foreign->refused = line->rule;
        foreign->refusal = "is a Python 3.11 before 3.11.2, which python:line can crash; use a "
                           "later 3.11, or --preset python";
    }
}

static int compare_sites(const void *left, const void *right)
{
    const struct foreign_site *a = left;
    const struct foreign_site *b = right;

    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Keeps one note for each site, and none where the linker has folded different probes. */
static void drop_unusable(struct probes *probes)
{
    struct foreign *foreign = &probes->foreign;
    struct foreign_site *sites = foreign->sites;
    size_t kept = 0;

    for (size_t i = 0, next; i < foreign->count; i = next) {
        bool is_ambiguous = false;

        for (next = i + 1; next < foreign->count && sites[next].offset == sites[i].offset; next++) {
            is_ambiguous |= sites[next].meaning.hook != sites[i].meaning.hook;
            free(sites[next].layout);
        }
        if (is_ambiguous && probes->rejected++ == 0)
            probes->rejection = "shares its site with another probe; link without --icf";
        if (is_ambiguous || sites[i].meaning.hook->rule == foreign->refused)
            free(sites[i].layout);
        else
            sites[kept++] = sites[i];
    }
    foreign->count = kept;
}

/* The sites of one function are neighbours. */
static void mark_framed(struct foreign_site *sites, size_t count)
{
    uint8_t roles[MAX_HOOKS] = {0};
    const unsigned both = 1U << ROLE_BEGIN | 1U << ROLE_END;

    for (size_t first = 0, end; first < count; first = end) {
        uint64_t function = sites[first].meaning.function;

        for (end = first; end < count && sites[end].meaning.function == function; end++)
            roles[sites[end].meaning.hook->rule->hooks[0].number] = 0;
        for (struct foreign_site *site = sites + first; site < sites + end; site++)
            roles[site->meaning.hook->rule->hooks[0].number] |= 1U << site->meaning.hook->role;
        for (struct foreign_site *site = sites + first; site < sites + end; site++)
            site->meaning.framed =
                function && (roles[site->meaning.hook->rule->hooks[0].number] & both) == both;
    }
}

void foreign_finish(struct reader *reader)
{
    struct foreign *foreign = &reader->probes->foreign;

    merge_offers(foreign);
    if (!foreign->count)
        return;
    refuse_hazards(reader);
    qsort(foreign->sites, foreign->count, sizeof *foreign->sites, compare_sites);
    drop_unusable(reader->probes);
    mark_framed(foreign->sites, foreign->count);
}

void foreign_warn(const struct foreign *foreign, const char *path)
{
    uint8_t told[MAX_HOOKS] = {0};

    for (size_t i = 0; i < foreign->count; i++) {
        const struct site_meaning *meaning = &foreign->sites[i].meaning;
        const struct hook *hook = meaning->hook;

        for (size_t field = 0; field < hook->binding_count; field++) {
            if ((meaning->lacking & ~told[hook->number]) >> field & 1)
                log_warn("%s: cannot read '%s' of %s:%s, so it is left out; `tracebpf list` shows "
                         "the probe's arguments",
                         path, hook->bindings[field].key, hook->rule->provider, hook->probe);
        }
        told[hook->number] |= meaning->lacking;
    }
}

void foreign_free(struct foreign *foreign)
{
    for (size_t i = 0; i < foreign->offer_count; i++)
        free(foreign->offers[i].provider);
    for (size_t i = 0; i < foreign->count; i++)
        free(foreign->sites[i].layout);
    free(foreign->offers);
    free(foreign->sites);
}
