/* tracebpf list: the instrumented files in a file's dependencies, in a process, or everywhere. */
#include "lib/base/units.h"
#include "loader/cli/commands.h"
#include "loader/probes/finder.h"
#include "loader/probes/registry.h"

#include <errno.h>
#include <stdio.h>

struct listed_file {
    struct listed_file *next;
    pid_t shown_for;
    size_t own[PROBE_COUNT], stock[PROBE_COUNT];
    struct source_sites markers;
    struct usdt_probes usdt;
};

struct listing {
    struct finder finder;
    struct listed_file *files;
    pid_t heading; /* the process whose heading was printed last */
    size_t shown, unreadable;
    bool is_brief;
};

static int keep_file(void *context, struct found_file *file, UNUSED const char *path, void **value)
{
    struct listing *listing = context;

    if (listing->is_brief && !file->probes.count && !listing_stands_out(&file->probes.usdt))
        return 0;
    struct listed_file *listed = calloc(1, sizeof *listed);
    if (!listed)
        return -ENOMEM;
    for (size_t i = 0; i < file->probes.count; i++) {
        const struct site *site = &file->probes.sites[i];
        (site->version ? listed->own : listed->stock)[site->probe]++;
    }
    listed->usdt = file->probes.usdt;
    file->probes.usdt = (struct usdt_probes){0};
    listed->markers = file->probes.markers;
    file->probes.markers = (struct source_sites){0};
    listed->next = listing->files;
    *value = listing->files = listed;
    return 0;
}

static void print_sites(const size_t *counts, const char *indent, const char *header)
{
    for (enum probe probe = PROBE_BEGIN; probe < PROBE_FAST; probe++) {
        if (counts[probe])
            printf("%s  tracebpf:%-5s  %zu site%s, from %s\n", indent, probe_names[probe],
                   counts[probe], plural(counts[probe]), header);
    }
}

static void print_file(struct listing *listing, const struct listed_file *file, const char *path)
{
    const char *indent = listing->heading ? "  " : "";

    printf("%s%s\n", indent, printable(text_of(path)).text);
    listing_print_presets(stdout, &file->usdt, indent);
    print_sites(file->own, indent, "tracebpf.h");
    if (!listing->is_brief)
        source_sites_print(stdout, &file->markers, indent);
    print_sites(file->stock, indent, "sys/sdt.h");
    (listing->is_brief ? listing_print_briefly : listing_print)(stdout, &file->usdt, indent);
    listing->shown++;
}

static void list_path(void *context, const char *path)
{
    struct listing *listing = context;
    void *file;

    if (finder_path(&listing->finder, path, path, &file) == 0 && file)
        print_file(listing, file, path);
}

static void list_mapping(void *context, const struct mapping *mapping)
{
    struct listing *listing = context;
    struct process_info info = {.name = "gone"};
    char name[PRINTABLE_SIZE(sizeof info.name)];
    void *value;
    int error = finder_mapping(&listing->finder, mapping, &value);
    struct listed_file *file = value;

    if (error && error != -EALREADY && error != -ENOENT)
        log_warn("cannot read %s of pid %d: %s", mapping->path, mapping->pid, strerror(-error));
    if (!file || file->shown_for == mapping->pid)
        return;
    if (listing->heading != mapping->pid) {
        proc_info(mapping->pid, &info);
        printf("pid %d (%s)\n", mapping->pid,
               text_printable(text_of(info.name), name, sizeof name));
    }
    file->shown_for = listing->heading = mapping->pid;
    print_file(listing, file, mapping->path);
}

static void list_process(void *context, pid_t pid)
{
    struct listing *listing = context;
    int error = proc_each_mapping(pid, list_mapping, listing);

    listing->unreadable += error == -EACCES || error == -EPERM;
}

static int conclude(const struct listing *listing, const struct target *target)
{
    bool is_all = target->kind == TARGET_ALL;

    if (listing->unreadable)
        log_line(is_all ? LEVEL_WARN : LEVEL_ERROR,
                 "may not read the mappings of %zu process%s; run it with sudo",
                 listing->unreadable, listing->unreadable == 1 ? "" : "es");
    else if (!listing->shown && !is_all)
        target_explain_no_markers(target, listing->finder.met_32_bit);
    if (!listing->shown && is_all)
        log_info("No running process has markers.");
    return is_all || (listing->shown && !listing->unreadable) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_command(struct options *options)
{
    struct target *target = &options->target;
    struct listing listing = {.finder = {.keep = keep_file, .context = &listing},
                              .is_brief = target->kind == TARGET_ALL};

    if (target->kind == TARGET_NONE) {
        log_error("nothing to list; give FILE, -p PID or -a");
        return EXIT_USAGE;
    }
    if (!target_check(target))
        return EXIT_FAILURE;
    if (target->kind == TARGET_FILE)
        needed_each(target->file, list_path, &listing);
    if (target->kind == TARGET_ALL)
        proc_each(list_process, &listing);
    for (size_t i = 0; i < target->pid_count; i++)
        list_process(&listing, target->pids[i]);

    finder_clear(&listing.finder);
    for (struct listed_file *next; listing.files; listing.files = next) {
        next = listing.files->next;
        usdt_free(&listing.files->usdt);
        source_sites_free(&listing.files->markers);
        free(listing.files);
    }
    return conclude(&listing, target);
}

const struct command list_command = {
    .name = "list",
    .groups = TAKES_PROCESSES | TAKES_FILE,
    .run = run_command,
    .usage = "  tracebpf list (FILE | -p PID | -a)              what can be traced",
};
