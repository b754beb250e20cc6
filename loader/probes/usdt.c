#include "loader/probes/usdt.h"

#include "lib/base/array.h"
#include "loader/os/log.h"
#include "loader/probes/notes.h"

#include <stdlib.h>

#define MAX_ARGUMENTS_SIZE 1024
#define FIRST_SAFE_PYTHON 0x030b0200 /* Py_Version itself is new in 3.11 */

static void add_probe(struct usdt_probes *usdt, const struct usdt_note *note)
{
    size_t provider = strlen(note->provider) + 1;
    size_t name = strlen(note->name) + 1;
    size_t arguments = strnlen(note->arguments, MAX_ARGUMENTS_SIZE);

    if (usdt->probe_count == MAX_SITES || provider > MAX_WORD + 1 || name > MAX_WORD + 1)
        return;
    char *strings = calloc(1, provider + name + arguments + 1);
    struct usdt_probe *probe = strings ? ARRAY_PUSH(usdt->probes, usdt->probe_count) : NULL;
    if (!probe)
        free(strings);
    else
        *probe = (struct usdt_probe){
            memcpy(strings, note->provider, provider), memcpy(strings + provider, note->name, name),
            memcpy(strings + provider + name, note->arguments, arguments), 1};
}

static struct operand argument_of(struct note_reader *reader, const struct usdt_note *note,
                                  unsigned number)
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

static struct arg_spec plan_arg(struct note_reader *reader, const struct usdt_note *note,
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

static struct usdt_spec *plan_usdt_spec(struct note_reader *reader, const struct usdt_note *note,
                                        struct site_meaning *meaning)
{
    const struct hook *hook = meaning->hook;
    struct usdt_spec *spec = calloc(1, sizeof *spec);

    for (; spec && spec->count < hook->binding_count; spec->count++) {
        const struct binding *binding = &hook->bindings[spec->count];
        struct arg_spec *arg = &spec->args[spec->count];

        if (binding->type != FIELD_LITERAL)
            *arg = plan_arg(reader, note, binding, meaning);
        spec->has_strings |= arg->kind >= ARG_STRING;
    }
    return spec;
}

/* Of the rules that apply to this file, the last has replaced the others. */
static const struct hook *find_hook(struct note_reader *reader, const struct usdt_note *note)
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

const char *usdt_add_note(struct note_reader *reader, const struct usdt_note *note)
{
    struct usdt_probes *usdt = &reader->probes->usdt;
    const struct hook *hook = find_hook(reader, note);
    struct site place = {0};

    add_probe(usdt, note);
    if (!hook)
        return NULL;
    if (usdt->count + reader->probes->rejected >= MAX_SITES)
        return "is past the limit of 32,768 for one file";
    const char *problem = note_locate(reader, note, &place);
    struct usdt_site *site = problem ? NULL : ARRAY_PUSH(usdt->sites, usdt->count);
    if (!site)
        return problem ? problem : "did not fit in memory";

    *site = (struct usdt_site){
        .meaning = {.hook = hook, .function = image_function(&reader->image, note->address)},
        .offset = place.offset,
        .semaphore = place.semaphore};
    if (!hook->binding_count || (site->usdt_spec = plan_usdt_spec(reader, note, &site->meaning)))
        return NULL;
    usdt->count--;
    return "did not fit in memory";
}

static int compare_probes(const void *left, const void *right)
{
    const struct usdt_probe *a = left, *b = right;
    int order = strcmp(a->provider, b->provider);

    return order ? order : strcmp(a->name, b->name);
}

bool usdt_has_probe(const struct usdt_probes *usdt, const char *provider, const char *name)
{
    struct usdt_probe wanted = {.provider = (char *)provider, .name = name};

    return usdt->probe_count &&
           bsearch(&wanted, usdt->probes, usdt->probe_count, sizeof wanted, compare_probes);
}

static void merge_probes(struct usdt_probes *usdt)
{
    size_t kept = 0;

    if (usdt->probe_count)
        qsort(usdt->probes, usdt->probe_count, sizeof *usdt->probes, compare_probes);
    for (size_t i = 0; i < usdt->probe_count; i++) {
        if (kept && compare_probes(&usdt->probes[kept - 1], &usdt->probes[i]) == 0) {
            usdt->probes[kept - 1].sites++;
            free(usdt->probes[i].provider);
        } else {
            usdt->probes[kept++] = usdt->probes[i];
        }
    }
    usdt->probe_count = kept;
}

/* Whoever wrote the spec, we do not raise a semaphore that is known to crash the program. */
static void refuse_hazards(struct note_reader *reader)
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

void usdt_finish(struct note_reader *reader)
{
    struct usdt_probes *usdt = &reader->probes->usdt;

    merge_probes(usdt);
    if (!usdt->count)
        return;
    refuse_hazards(reader);
    qsort(usdt->sites, usdt->count, sizeof *usdt->sites, compare_uint64);
    drop_unusable(reader->probes);
    mark_framed(usdt->sites, usdt->count);
}

void usdt_warn(const struct usdt_probes *usdt, const char *path)
{
    uint8_t warned[MAX_HOOKS] = {0};

    for (size_t i = 0; i < usdt->count; i++) {
        const struct site_meaning *meaning = &usdt->sites[i].meaning;
        const struct hook *hook = meaning->hook;

        for (size_t field = 0; field < hook->binding_count; field++) {
            if ((meaning->lacking & ~warned[hook->number]) >> field & 1)
                log_warn("%s: cannot read '%s' of %s:%s, so it is left out; `tracebpf list` shows "
                         "the probe's arguments",
                         path, hook->bindings[field].key, hook->rule->provider, hook->probe);
        }
        warned[hook->number] |= meaning->lacking;
    }
}

void usdt_free(struct usdt_probes *usdt)
{
    for (size_t i = 0; i < usdt->probe_count; i++)
        free(usdt->probes[i].provider);
    for (size_t i = 0; i < usdt->count; i++)
        free(usdt->sites[i].usdt_spec);
    free(usdt->probes);
    free(usdt->sites);
}
