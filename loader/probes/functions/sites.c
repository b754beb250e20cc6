#include "lib/base/array.h"
#include "loader/os/system.h"
#include "loader/probes/functions/code.h"
#include "loader/probes/probes.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_WARNINGS 5

/* Words of x86-64's struct pt_regs. */
#define REGISTER_IP 16
#define REGISTER_FLAGS 18
#define REGISTER_SP 19

struct function_job {
    const struct rules *rules;
    struct patterns *patterns; /* or NULL */
    const struct rule *rule;   /* whose hooks the sites get */
    struct code code;
    struct matches matches;
    struct usdt_site *sites;
    size_t count;
    const char *group;
    char path[PATH_MAX];
};

/* The kernel runs a probed instruction as the file has it, not as the dynamic linker left it. */
static bool has_text_relocations(const struct image *image)
{
    GElf_Shdr header;
    Elf_Data *data = image_data(image_section(image, NULL, ".dynamic", &header));
    GElf_Dyn entry;

    for (int i = 0; data && gelf_getdyn(data, i, &entry) && entry.d_tag != DT_NULL; i++) {
        if (entry.d_tag == DT_TEXTREL || (entry.d_tag == DT_FLAGS && entry.d_un.d_val & DF_TEXTREL))
            return true;
    }
    return false;
}

static const char *problem_of_file(const struct function_job *job)
{
    const struct image *image = job->code.image;
    GElf_Shdr header;

    if (image_section(image, NULL, ".go.buildinfo", &header) ||
        image_section(image, NULL, ".gopclntab", &header))
        return "it is a Go program, whose stacks move and change threads, so its calls cannot be "
               "paired; use the async markers of libtracebpf-markers.so";
    if (has_text_relocations(image))
        return "its code is patched when it is loaded; rebuild it with -fPIC";
    if (!job->rules->is_past_start && image_may_copy_code(image))
        return "it may copy its code to huge pages as it starts, where a probe would crash it; "
               "attach with plain -p once it runs";
    if (job->matches.too_many)
        return "more than 1,000 functions match; narrow the glob, or name a file as in 'app:*'";
    return NULL;
}

static struct arg_spec arg_in_register(enum operand_mode mode, uint8_t number)
{
    return (struct arg_spec){
        .value = {.mode = mode, .base = number, .index = NO_REGISTER, .size = 8},
        .kind = ARG_NUMBER};
}

/* Padding included, as equal USDT specs are known by their bytes. */
static void add_arg(struct usdt_spec *spec, struct arg_spec from)
{
    struct arg_spec *to = &spec->args[spec->count++];

    to->kind = from.kind;
    to->value.offset = from.value.offset;
    to->value.mode = from.value.mode;
    to->value.base = from.value.base;
    to->value.index = from.value.index;
    to->value.shift = from.value.shift;
    to->value.size = from.value.size;
}

static struct usdt_spec *plan_usdt_spec(struct function_job *job, const struct region *region,
                                        const struct instruction *instruction)
{
    struct usdt_spec *spec = calloc(1, sizeof *spec);

    if (!spec)
        return NULL;
    add_arg(spec, arg_in_register(OPERAND_MEMORY, REGISTER_SP));
    if (instruction->roles & CALL_SWITCH) {
        struct operand from = region_pointer(job->code.capstone, region, instruction);
        struct arg_location target = {from.offset, from.mode, from.base, from.index,
                                      from.shift,  8,         0};

        add_arg(spec, (struct arg_spec){.value = target, .kind = ARG_NUMBER});
        add_arg(spec, arg_in_register(OPERAND_VALUE, REGISTER_IP));
    } else if (instruction->condition != ALWAYS) {
        add_arg(spec, arg_in_register(OPERAND_VALUE, REGISTER_FLAGS));
    }
    return spec;
}

/* A spec's name is known by its address. */
static const char *group_of(const struct function_job *job, const char *name)
{
    for (const struct rule *rule = job->rules->calls; rule; rule = rule->next) {
        if (rule->name == name)
            return rule->group;
    }
    return job->group;
}

static bool add_site(struct function_job *job, const struct region *region,
                     const struct instruction *instruction)
{
    const struct extent *extent = region->extent;
    const GElf_Phdr *segment = image_segment(job->code.image, extent->start, extent->size, PF_X);
    struct usdt_site *site = job->count < MAX_SITES ? ARRAY_PUSH(job->sites, job->count) : NULL;
    uint32_t before = (uint32_t)(instruction->address - extent->start);

    if (!site)
        return false;
    *site = (struct usdt_site){
        .meaning = {.hook = &job->rule->hooks[instruction->roles & CALL_ENTER],
                    .function = extent->start,
                    .framed = true,
                    .call = {instruction->name, group_of(job, instruction->name), before,
                             (uint32_t)extent->size - before, instruction->roles,
                             instruction->condition, (char)region_byte(region, instruction)}},
        .offset = instruction->address - segment->p_vaddr + segment->p_offset,
        .usdt_spec = plan_usdt_spec(job, region, instruction)};
    return site->usdt_spec != NULL;
}

static bool collect_sites(struct function_job *job, const struct extents *extents)
{
    for (size_t i = 0; i < extents->count; i++) {
        const struct region *region = extents->items[i].region;

        for (size_t j = 0; region && j < region->count; j++) {
            if (region->instructions[j].roles && !add_site(job, region, &region->instructions[j]))
                return false;
        }
    }
    return true;
}

static int compare_usdt_specs(const void *left, const void *right)
{
    const struct usdt_site *a = left, *b = right;

    return usdt_specs_compare(a->usdt_spec, b->usdt_spec);
}

/* Neighbours with equal USDT specs share one in the kernel. */
static bool hand_over(struct function_job *job, struct usdt_probes *usdt)
{
    if (!job->count)
        return true;
    struct usdt_site *all = reallocarray(usdt->sites, usdt->count + job->count, sizeof *all);
    if (!all)
        return false;
    qsort(job->sites, job->count, sizeof *job->sites, compare_usdt_specs);
    memcpy(all + usdt->count, job->sites, job->count * sizeof *all);
    usdt->sites = all;
    usdt->count += job->count;
    job->count = 0;
    return true;
}

static const char *analyse(struct function_job *job, struct usdt_probes *usdt)
{
    struct match *end = job->matches.items + job->matches.count;

    if (!job->group || !code_open(&job->code))
        return "its unwind tables could not be read, or the disassembler could not start";
    for (struct match *match = job->matches.items; match < end; match++) {
        if (!match->problem && match->is_from_debug_file &&
            !code_starts_function(&job->code, match->address))
            match->problem =
                "is named by a debug file, but no unwind table of the file itself starts there";
        if (!match->problem)
            match->problem = code_expect(&job->code, match->address);
    }
    for (struct match *match = job->matches.items; match < end; match++) {
        const char *name = match->rule      ? match->rule->name
                           : match->problem ? NULL
                                            : patterns_keep(job->patterns, match->name);

        if (!match->problem)
            match->problem =
                name ? code_walk(&job->code, match->address, name) : "is past the limit on names";
    }
    if (!collect_sites(job, &job->code.unwound) || !collect_sites(job, &job->code.symbols) ||
        !hand_over(job, usdt))
        return "the matches need more than 32,768 probes; narrow the glob";
    return NULL;
}

static void report(const struct function_job *job)
{
    size_t refused = 0;

    for (size_t i = 0; i < job->matches.count; i++) {
        const struct match *match = &job->matches.items[i];

        if (match->problem)
            log_line(++refused <= MAX_WARNINGS ? LEVEL_WARN : LEVEL_DEBUG,
                     "%s: not tracing %s, as it %s", job->path, match->name, match->problem);
        for (size_t j = 0; !match->problem && job->patterns && j < job->patterns->count; j++) {
            if (match->patterns >> j & 1)
                job->patterns->items[j].traced = true;
        }
    }
    if (refused > MAX_WARNINGS)
        log_warn("%s: not tracing %zu more functions, which -v names", job->path,
                 refused - MAX_WARNINGS);
    log_debug("%s: tracing %zu functions", job->path, job->matches.count - refused);
}

/* Returns the last part of the path. */
static const char *find_path(struct function_job *job)
{
    const char gone[] = " (deleted)";
    ssize_t size = readlink(fd_path(job->code.image->fd).text, job->path, sizeof job->path - 1);

    if (size >= (ssize_t)sizeof gone && strcmp(job->path + size - strlen(gone), gone) == 0)
        job->path[size - strlen(gone)] = 0;
    return strrchr(job->path, '/') ? strrchr(job->path, '/') + 1 : job->path;
}

static bool has_provider(const struct usdt_probes *usdt, const char *provider)
{
    for (size_t i = 0; i < usdt->probe_count; i++) {
        if (strcmp(usdt->probes[i].provider, provider) == 0)
            return true;
    }
    return false;
}

void functions_add_sites(struct usdt_probes *usdt, const struct image *image,
                         const struct rules *rules, pid_t task)
{
    if (!rules || (!rules->functions && !rules->calls))
        return;
    struct function_job job = {
        .rules = rules, .patterns = rules->functions, .code = {.image = image}};
    const char *file = find_path(&job);

    if (job.patterns)
        matches_find(&job.matches, &job.code.symbols, image, job.patterns, file, task);
    /* Functions share exits, so if --function matches here, the sites of specs are hot too. */
    job.rule = job.matches.count ? &job.patterns->rule : rules->calls;
    job.group = job.matches.count ? patterns_keep(job.patterns, file) : "";
    for (const struct rule *rule = rules->calls; rule; rule = rule->next) {
        if (has_provider(usdt, rule->provider))
            matches_add_call(&job.matches, image, rule);
    }
    if (job.matches.count) {
        const char *problem = problem_of_file(&job);
        problem = problem ? problem : analyse(&job, usdt);
        if (problem)
            log_warn("%s: not tracing its functions, as %s", job.path, problem);
        else
            report(&job);
    }
    while (job.count)
        free(job.sites[--job.count].usdt_spec);
    free(job.sites);
    free(job.matches.items);
    code_close(&job.code);
}
