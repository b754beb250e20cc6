/* What --span and --preset ask for: how other providers' probes become spans. */
#pragma once

#include "bpf/usdt_record.h"
#include "lib/base/nearest.h"
#include "lib/base/table.h"
#include "lib/base/text.h"
#include "loader/os/log.h"

#include <pthread.h>
#include <stdatomic.h>

#define MAX_WORD 127
#define MAX_RULE_HOOKS 8
#define MAX_HOOKS 4096
#define MAX_PROBE_ARGUMENTS 12
#define PG_LOCK_FIELDS 6

enum field_type {
    FIELD_INTEGER, /* or floating, if the note says so */
    FIELD_POINTER,
    FIELD_STRING,
    FIELD_COUNTED,
    FIELD_LITERAL,
};

/* One KEY=VALUE between a probe's parentheses. */
struct binding {
    char key[MAX_WORD + 1];
    enum field_type type;
    uint8_t argument, length; /* numbers of the probe's arguments */
    bool is_sql;              /* a string whose literals are replaced */
    bool is_pg_lock;          /* it and the next ones are the PG_LOCK_FIELDS numbers of a lock */
    bool in_template;         /* so not repeated as an argument of the span */
    char literal[MAX_WORD + 1];
};

/* In the order of attaching, so that no begin is seen whose end would not be. */
enum role {
    ROLE_SILENT, /* with=: only its semaphore is wanted */
    ROLE_END,
    ROLE_INSTANT,
    ROLE_BEGIN,
    ROLE_COUNT,
};

/* One probe, as a rule uses it. */
struct hook {
    const struct rule *rule;
    char probe[MAX_WORD + 1];
    enum role role;
    unsigned number; /* unique, and below MAX_HOOKS */
    size_t column;
    bool names; /* it binds all that the name needs */
    struct binding bindings[MAX_FIELDS];
    size_t binding_count;
};

struct rule {
    struct rule *next;
    char provider[MAX_WORD + 1];
    char name[MAX_WORD + 1], key[MAX_WORD + 1]; /* templates; no key means a stack span */
    char group[MAX_WORD + 1];
    char inner[MAX_WORD + 1];    /* the name of a span inside another of this rule, or empty */
    char symbol[MAX_WORD + 1];   /* that a file must define for the rule to apply, or empty */
    char function[MAX_WORD + 1]; /* whose calls are the spans, in place of probes, or empty */
    const char *preset;          /* where it came from, or NULL for --span */
    bool hot;                    /* gets links for each process, unless the target is -x or -a */
    bool nested;                 /* the stack pointer says nothing about missing ends */
    bool for_next;
    bool is_shared; /* its keys hold across processes */
    struct hook hooks[MAX_RULE_HOOKS];
    size_t hook_count;
};

/* Starts zeroed. */
struct rules {
    struct rule *first;
    struct rule *calls; /* those with a function */
    unsigned hooks_numbered;
    bool is_past_start;         /* only running processes will get the probes */
    struct patterns *functions; /* from --function, or NULL */
};

struct spec_error {
    size_t offset;
    char message[256];
};

/* parse.c: fills a zeroed rule. */
bool rule_parse(struct rule *rule, struct text spec, struct spec_error *error);

/*
 * A rule replaces an earlier one that starts with the same probe; one with if= does so only in the
 * files that it applies to. `preset` is borrowed.
 */
bool rules_add(struct rules *rules, struct text spec, const char *preset, struct spec_error *error);
/* A file of specs: `#` starts a comment line, and an indented line continues a spec. */
bool rules_add_file(struct rules *rules, struct text file, const char *preset,
                    struct spec_error *error);
void rules_free(struct rules *rules);

/* NULL if the rule has no such probe. */
const struct hook *rule_hook(const struct rule *rule, const char *provider, const char *probe);
/* The first with that probe. `rules` may be NULL. */
const struct hook *rules_find(const struct rules *rules, const char *provider, const char *probe);
const struct binding *hook_binding(const struct hook *hook, struct text key);

/* Takes the next piece off a template: plain text, or the key between a pair of braces. */
struct text template_next(const char **cursor, bool *is_key);

#define EACH_HOOK(rules, hook)                                                                \
    for (const struct rule *rule_ = (rules)->first; rule_; rule_ = rule_->next)               \
        for (const struct hook *hook = rule_->hooks; hook < rule_->hooks + rule_->hook_count; \
             hook++)

/* patterns.c: the values of --function, and what has come of each. Any thread may use them. */
#define MAX_PATTERNS 64
#define CLUE_SIZE 64

struct pattern {
    const char *text, *glob;
    char file[MAX_WORD + 1]; /* a glob too */
    char clue[CLUE_SIZE];    /* a word that any matching symbol has even while mangled, or empty */
    atomic_bool saw_file, matched, traced;
    struct nearest nearest;
};

struct patterns {
    struct pattern items[MAX_PATTERNS];
    size_t count;
    struct rule rule; /* its two hooks stand for all exits and all entries */
    pthread_mutex_t lock;
    struct table names;
};

/* Makes `*rules` if it is NULL, and says what is wrong if it fails. `text` is borrowed. */
bool patterns_add(struct rules **rules, const char *text);

/* The one lasting copy of a name, or NULL. */
const char *patterns_keep(struct patterns *patterns, const char *name);

/* Adds to a pattern's nearest names those of one file, which are copied. */
void patterns_add_nearest(struct patterns *patterns, struct pattern *pattern,
                          const struct nearest *found);

/* Says why for each pattern that traces nothing, and returns whether there is none. */
bool patterns_diagnose(struct patterns *patterns, enum log_level level);

/* presets.c: the options --span and --preset, and the presets that are built in. */
struct preset {
    const char *name;
    const char *text; /* its first line is a comment that describes it */
};

/* Ends with a NULL name. */
extern const struct preset presets[];

/*
 * Both make `*rules` if it is NULL, and say what is wrong if they fail. The rules are never freed,
 * as a thread that is stuck on a slow file may outlive the trace.
 */
bool specs_add_span(struct rules **rules, const char *spec);
/* Takes the name of a preset, or the path of a file; either must outlive the rules. */
bool specs_add_preset(struct rules **rules, const char *name);
