#include "loader/probes/usdt.h"

#include "lib/base/array.h"
#include "loader/os/log.h"
#include "loader/probes/notes.h"

#include <stdlib.h>

#define MAX_ARGUMENTS_SIZE 1024
#define FIRST_SAFE_PYTHON 0x030b0200 /* Py_Version itself is new in 3.11 */

static void add_offer(struct usdt_probes *usdt, const struct note *note)
{
    size_t provider = strlen(note->provider) + 1;
    size_t name = strlen(note->name) + 1;
    size_t arguments = strnlen(note->arguments, MAX_ARGUMENTS_SIZE);

    if (usdt->offer_count == MAX_SITES || provider > MAX_WORD + 1 || name > MAX_WORD + 1)
        return;
    struct offer *offers = array_grow(usdt->offers, usdt->offer_count, sizeof *offers);
    char *strings = offers ? calloc(1, provider + name + arguments + 1) : NULL;
    usdt->offers = offers ? offers : usdt->offers;
    if (!strings)
        return;
    offers[usdt->offer_count++] = (struct offer){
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

static struct arg_location location_of(struct operand operand)
{
    return (struct arg_location){operand.offset, operand.mode, operand.base,     operand.index,
                                 operand.shift,  operand.size, operand.is_signed};
}

static struct arg_spec plan_arg(struct reader *reader, const struct note *note,
                                const struct binding *binding, struct site_meaning *meaning)
{
    uint8_t bit = (uint8_t)(1U << (binding - meaning->hook->bindings));
    struct operand value = argument_of(reader, note, binding->argument);
    struct arg_spec arg = {.kind = binding->type == FIELD_STRING    ? ARG_STRING
                                   : binding->type == FIELD_COUNTED ? ARG_COUNTED
                                                                    : ARG_NUMBER};

    /* Where a pointer decays from an array, the note has the size of the array. */
    if (binding->type != FIELD_INTEGER)
        value.size = sizeof(void *);
    else if (value.is_real)
        *(value.size == sizeof(float) ? &meaning->floats : &meaning->doubles) |= bit;
    arg.value = location_of(value);
    if (arg.kind == ARG_COUNTED)
        arg.length = location_of(argument_of(reader, note, binding->length));
    if (!arg.value.mode || (arg.kind == ARG_COUNTED && !arg.length.mode)) {
        meaning->lacking |= bit;
        return (struct arg_spec){.kind = ARG_NOTHING};
    }
    return arg;
}

static struct usdt_spec *plan_usdt_spec(struct reader *reader, const struct note *note,
                                        struct site_meaning *meaning)
{
    const struct hook *hook = meaning->hook;
    struct usdt_spec *usdt_spec = calloc(1, sizeof *usdt_spec);

    for (; usdt_spec && usdt_spec->count < hook->binding_count; usdt_spec->count++) {
        const struct binding *binding = &hook->bindings[usdt_spec->count];
        struct arg_spec *arg = &usdt_spec->args[usdt_spec->count];

        if (binding->type != FIELD_LITERAL)
            *arg = plan_arg(reader, note, binding, meaning);
        usdt_spec->has_strings |= arg->kind >= ARG_STRING;
    }
    return usdt_spec;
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

const char *usdt_add_note(struct reader *reader, const struct note *note)
{
    struct usdt_probes *usdt = &reader->probes->usdt;
    const struct hook *hook = find_hook(reader, note);
    struct site place = {0};

    add_offer(usdt, note);
    if (!hook)
        return NULL;
    if (usdt->count + reader->probes->rejected >= MAX_SITES)
        return "is past the limit of 32,768 for one file";
    const char *problem = note_locate(reader, note, &place);
    struct usdt_site *sites = problem ? NULL : array_grow(usdt->sites, usdt->count, sizeof *sites);
    if (!sites)
        return problem ? problem : "did not fit in memory";
    usdt->sites = sites;
    struct usdt_site *site = &sites[usdt->count];
    *site = (struct usdt_site){
        .meaning = {.hook = hook, .function = image_function(&reader->image, note->address)},
        .offset = place.offset,
        .semaphore = place.semaphore};
    if (hook->binding_count && !(site->usdt_spec = plan_usdt_spec(reader, note, &site->meaning)))
        return "did not fit in memory";
    usdt->count++;
    return NULL;
}

static int compare_offers(const void *left, const void *right)
{
    const struct offer *a = left;
    const struct offer *b = right;
    int order = strcmp(a->provider, b->provider);

    return order ? order : strcmp(a->name, b->name);
}

bool usdt_offers(const struct usdt_probes *usdt, const char *provider, const char *name)
{
    struct offer wanted = {.provider = (char *)provider, .name = name};

    return usdt->offer_count &&
           bsearch(&wanted, usdt->offers, usdt->offer_count, sizeof wanted, compare_offers);
}

static void merge_offers(struct usdt_probes *usdt)
{
    size_t kept = 0;

    if (usdt->offer_count)
        qsort(usdt->offers, usdt->offer_count, sizeof *usdt->offers, compare_offers);
    for (size_t i = 0; i < usdt->offer_count; i++) {
        if (kept && compare_offers(&usdt->offers[kept - 1], &usdt->offers[i]) == 0) {
            usdt->offers[kept - 1].sites++;
            free(usdt->offers[i].provider);
        } else {
            usdt->offers[kept++] = usdt->offers[i];
        }
    }
    usdt->offer_count = kept;
}

/* Whoever wrote the spec, we do not raise a semaphore that is known to crash the program. */
static void refuse_hazards(struct reader *reader)
{
    struct usdt_probes *usdt = &reader->probes->usdt;
    const struct hook *line = rules_find(reader->rules, "python", "line");
    uint64_t address;
    uint32_t version;

    if (line && usdt->count && image_symbol(&reader->image, TEXT("Py_Version"), &address) &&
        image_read(&reader->image, address, &version, sizeof version) &&
        version < FIRST_SAFE_PYTHON) {
        usdt->refused = line->rule;
        usdt->refusal = "is a Python 3.11 before 3.11.2, which python:line can crash; use a "
                        "later 3.11, or --preset python";
    }
}

static int compare_sites(const void *left, const void *right)
{
    const struct usdt_site *a = left;
    const struct usdt_site *b = right;

    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Keeps one note for each site, and none where the linker has folded different probes. */
static void drop_unusable(struct probes *probes)
{
    struct usdt_probes *usdt = &probes->usdt;
    struct usdt_site *sites = usdt->sites;
    size_t kept = 0;

    for (size_t i = 0, next; i < usdt->count; i = next) {
        bool is_ambiguous = false;

        for (next = i + 1; next < usdt->count && sites[next].offset == sites[i].offset; next++) {
            is_ambiguous |= sites[next].meaning.hook != sites[i].meaning.hook;
            free(sites[next].usdt_spec);
        }
        if (is_ambiguous && probes->rejected++ == 0)
            probes->rejection = "shares its site with another probe; link without --icf";
        if (is_ambiguous || sites[i].meaning.hook->rule == usdt->refused)
            free(sites[i].usdt_spec);
        else
            sites[kept++] = sites[i];
    }
    usdt->count = kept;
}

/* The sites of one function are neighbours. */
static void mark_framed(struct usdt_site *sites, size_t count)
{
    uint8_t roles[MAX_HOOKS] = {0};
    const unsigned both = 1U << ROLE_BEGIN | 1U << ROLE_END;

    for (size_t first = 0, end; first < count; first = end) {
        uint64_t function = sites[first].meaning.function;

        for (end = first; end < count && sites[end].meaning.function == function; end++)
            roles[sites[end].meaning.hook->rule->hooks[0].number] = 0;
        for (struct usdt_site *site = sites + first; site < sites + end; site++)
            roles[site->meaning.hook->rule->hooks[0].number] |= 1U << site->meaning.hook->role;
        for (struct usdt_site *site = sites + first; site < sites + end; site++)
            site->meaning.framed =
                function && (roles[site->meaning.hook->rule->hooks[0].number] & both) == both;
    }
}

void usdt_finish(struct reader *reader)
{
    struct usdt_probes *usdt = &reader->probes->usdt;

    merge_offers(usdt);
    if (!usdt->count)
        return;
    refuse_hazards(reader);
    qsort(usdt->sites, usdt->count, sizeof *usdt->sites, compare_sites);
    drop_unusable(reader->probes);
    mark_framed(usdt->sites, usdt->count);
}

void usdt_warn(const struct usdt_probes *usdt, const char *path)
{
    uint8_t told[MAX_HOOKS] = {0};

    for (size_t i = 0; i < usdt->count; i++) {
        const struct site_meaning *meaning = &usdt->sites[i].meaning;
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

void usdt_free(struct usdt_probes *usdt)
{
    for (size_t i = 0; i < usdt->offer_count; i++)
        free(usdt->offers[i].provider);
    for (size_t i = 0; i < usdt->count; i++)
        free(usdt->sites[i].usdt_spec);
    free(usdt->offers);
    free(usdt->sites);
}
