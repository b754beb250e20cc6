#include "loader/attach/selectors.h"

#include "lib/base/array.h"
#include "lib/base/nearest.h"
#include "lib/base/table.h"
#include "loader/os/cgroups.h"
#include "loader/os/log.h"
#include "loader/os/proc.h"
#include "loader/os/system.h"

#include <fnmatch.h>
#include <stdlib.h>

#define MAX_CANDIDATES 65536

static const char *const option_names[] = {"--name", "--cgroup", "--unit"};

/* A set's bit for the newest state. Past the limit, they all share one; the caller then fails. */
static void add_to(__u64 *set, const struct glob_automaton *globs)
{
    size_t state = earlier(globs->states, MAX_GLOB_STATES) - 1;

    set[state / 64] |= UINT64_C(1) << state % 64;
}

static void add_state(struct glob_automaton *globs, unsigned first_byte, unsigned last_byte)
{
    globs->states++;
    for (unsigned byte = first_byte; byte <= last_byte && byte <= UINT8_MAX; byte++)
        add_to(globs->taking[byte], globs);
}

static void add_first_state(struct glob_automaton *globs, unsigned byte)
{
    add_state(globs, byte, byte);
    add_to(globs->firsts, globs);
}

/* The size of the class that starts at `glob`, such as [a-z], or else 1. */
static size_t element_size(const char *glob)
{
    const char *members = glob + 1 + (glob[0] == '[' && (glob[1] == '!' || glob[1] == '^'));
    const char *end = glob[0] == '[' && *members ? strchr(members + 1, ']') : NULL;

    return end ? (size_t)(end + 1 - glob) : 1;
}

/* A backslash stands for itself, since units have them in their names. */
static void add_element(struct glob_automaton *globs, const char *element, size_t size)
{
    struct string glob = string_format("%.*s", (int)size, element);

    if (size == 1 && *element != '?') {
        add_state(globs, (unsigned char)*element, (unsigned char)*element);
        return;
    }
    globs->states++;
    for (unsigned byte = 1; byte <= UINT8_MAX; byte++) {
        if (byte != globs->separator &&
            fnmatch(glob.text, (char[]){(char)byte, 0}, FNM_NOESCAPE) == 0)
            add_to(globs->taking[byte], globs);
    }
}

/* Follows a state for the separator, and ends with another. */
static void add_glob(struct glob_automaton *globs, const char *glob)
{
    size_t plain = 0; /* elements before the first star */

    for (size_t size; *glob; glob += size) {
        size = element_size(glob);
        if (*glob == '*') {
            add_to(globs->starred, globs);
            plain = COMM_SIZE;
            continue;
        }
        add_element(globs, glob, size);
        if (++plain == COMM_SIZE - 1)
            add_to(globs->cut_lasts, globs);
    }
    add_state(globs, globs->separator, globs->separator);
    add_to(globs->lasts, globs);
}

static void add_cgroup(struct glob_automaton *globs, const struct cgroup_path *cgroup)
{
    unsigned mark = HIERARCHY_MARK + (unsigned)cgroup->hierarchy;
    bool is_any = cgroup->hierarchy == ANY_HIERARCHY;

    add_first_state(globs, ROOT_MARK);
    add_state(globs, is_any ? HIERARCHY_MARK : mark, is_any ? UINT8_MAX : mark);
    add_glob(globs, cgroup->path.text[1] ? cgroup->path.text : "");
}

/* As systemctl does, it takes a name without a known suffix for a service's. */
static struct string complete_unit(const char *word)
{
    bool is_whole =
        fnmatch("*@(.service|.scope|.slice|.socket|.mount|.swap|[*])", word, FNM_EXTMATCH) == 0;

    return string_format("%s%s", word, is_whole ? "" : ".service");
}

/* Its glob is NULL for lack of memory. */
static struct selector compile(struct glob_automaton *globs, enum selector_kind kind,
                               const char *word)
{
    globs->separator = kind == SELECT_NAME ? 0 : '/';
    if (kind == SELECT_CGROUP) {
        struct cgroup_path cgroup = cgroups_resolve(word);

        add_cgroup(globs, &cgroup);
        return (struct selector){kind, strdup(cgroup.path.text), cgroup.hierarchy};
    }

    struct string glob = kind == SELECT_UNIT ? complete_unit(word) : string_format("%s", word);
    add_first_state(globs, globs->separator);
    add_glob(globs, glob.text);
    return (struct selector){kind, strdup(glob.text), ANY_HIERARCHY};
}

bool selectors_add(struct selectors *selectors, enum selector_kind kind, const char *word)
{
    static const char *const examples[] = {"nginx", "/system.slice/shop.service", "shop.service"};
    struct glob_automaton *globs =
        &selectors->globs[kind == SELECT_NAME ? GLOBS_OF_NAMES : GLOBS_OF_CGROUPS];
    struct string given = string_format("%s", word);
    struct text trimmed = text_trim((struct text){given.text, strcspn(given.text, "\r\n")});

    if (!trimmed.size)
        return log_failure("%s is empty; write such as %s %s", option_names[kind],
                           option_names[kind], examples[kind]);
    if (kind == SELECT_UNIT && strchr(word, '/'))
        return log_failure("--unit: '%s' is a path; give only the unit's name, or use --cgroup",
                           word);
    if (kind == SELECT_NAME && *word == '/')
        return log_failure("--name: '%s' is a path; give only the name, or use -x FILE", word);

    struct selector *added = ARRAY_PUSH(selectors->list, selectors->count);
    if (added)
        *added = compile(globs, kind, string_format("%.*s", (int)trimmed.size, trimmed.data).text);
    if (globs->states > MAX_GLOB_STATES)
        return log_failure("%s: the %s have over %d characters in all; shorten them with a *",
                           option_names[kind], kind == SELECT_NAME ? "names" : "units and cgroups",
                           MAX_GLOB_STATES);
    return (added && added->glob) || log_failure("out of memory");
}

void selectors_free(struct selectors *selectors)
{
    if (!selectors)
        return;
    while (selectors->count)
        free(selectors->list[--selectors->count].glob);
    free(selectors->list);
    free(selectors);
}

struct string selectors_describe(const struct selectors *selectors)
{
    static const char *const nouns[] = {"processes named", "cgroup", "unit"};
    struct string text = {""};

    for (size_t i = 0; i < selectors->count; i++)
        string_append(text.text, "%s%s %s", i ? ", " : "", nouns[selectors->list[i].kind],
                      selectors->list[i].glob);
    return text;
}

/* A look for what one selector matches, among the names that could have been meant. */
struct selector_search {
    const struct selector *selector;
    struct table candidates;
    bool is_found;
};

static void add_candidate(struct selector_search *search, const char *name)
{
    const char *glob = search->selector->glob;
    int flags = FNM_NOESCAPE | (search->selector->kind == SELECT_NAME ? 0 : FNM_PATHNAME);

    search->is_found |= fnmatch(glob, name, flags) == 0;
    table_get(&search->candidates, MAX_CANDIDATES, sizeof(struct table_node), name,
              strlen(name) + 1);
}

static void see_cgroup(void *context, const char *path)
{
    struct selector_search *search = context;

    if (search->selector->kind == SELECT_CGROUP)
        add_candidate(search, path);
    else if (strchr(basename(path), '.'))
        add_candidate(search, basename(path));
}

static void see_process(void *context, pid_t pid)
{
    struct selector_search *search = context;
    struct string file = link_target(proc_path(pid, "exe").text);
    struct process_info info;

    if (!proc_info(pid, &info) || !*file.text)
        return;

    bool is_cut = strlen(info.name) == COMM_SIZE - 1;
    add_candidate(search, info.name);
    if (is_cut && strncmp(basename(file.text), info.name, COMM_SIZE - 1) == 0)
        add_candidate(search, basename(file.text));
    else if (is_cut)
        search->is_found |= strncmp(search->selector->glob, info.name, COMM_SIZE - 1) == 0;
}

static void report_absent(const struct selector_search *search)
{
    const struct selector *selector = search->selector;
    struct nearest nearest = {.wanted = selector->glob};

    TABLE_EACH (&search->candidates, struct table_node, candidate)
        nearest_add(&nearest, table_key(candidate).data);
    log_warn("%s %s%s%s%s; waiting for it",
             selector->kind == SELECT_NAME     ? "no process is named"
             : selector->kind == SELECT_CGROUP ? "there is no cgroup"
                                               : "no unit",
             selector->glob, selector->kind == SELECT_UNIT ? " is running" : "",
             nearest.names[0] ? "; the nearest are " : "", nearest_list(&nearest).text);
}

void selectors_report_absent(const struct selectors *selectors)
{
    for (size_t i = 0; i < selectors->count; i++) {
        struct selector_search search = {.selector = &selectors->list[i]};

        if (search.selector->kind == SELECT_NAME)
            proc_each(see_process, &search);
        else
            cgroups_each(search.selector->hierarchy, see_cgroup, &search);
        if (!search.is_found)
            report_absent(&search);
        table_free(&search.candidates);
    }
}
