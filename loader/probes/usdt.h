/* The probes of other providers in one file: all by name, and those that a rule wants by site. */
#pragma once

#include "loader/probes/specs/rules.h"
#include "loader/symbols/image.h"

#include <stdint.h>

/* What it means when a thread reaches one of the instructions that --function probes. */

/* One instruction can be both an entry and any one of the others. */
enum call_role {
    CALL_ENTER = 1,
    CALL_RETURN = 2,
    CALL_LEAVE = 4,  /* jumps to code that has no probes */
    CALL_SWITCH = 8, /* jumps through a pointer, which leaves if it points outside the function */
    CALL_TAIL = 16,  /* jumps to an entry, which therefore is not a new call */
};

#define ALWAYS 16 /* beside x86's condition codes */

/* The values in a site's records. */
enum {
    CALL_CALLER,   /* the return address, if the frame is down */
    CALL_DECIDER,  /* the flags of a conditional jump, or the target of a switch */
    CALL_POSITION, /* of a switch, in the process */
};

struct call_site {
    const char *name, *group; /* last for good; NULL for an exit from a function not asked for */
    uint32_t before, after;   /* how far its function reaches on both sides */
    uint8_t roles;            /* 0 for a USDT probe */
    uint8_t condition;
    char first_byte;
};

/* A probe that the file has. The strings share one allocation, and may hold any bytes. */
struct usdt_probe {
    char *provider;
    const char *name, *arguments; /* the latter as at one of its sites */
    size_t sites;
};

/* What turning a site's records into events takes. */
struct site_meaning {
    const struct hook *hook;
    uint64_t function;       /* the address of the function around it, or 0 if unknown */
    bool framed;             /* that function has both a begin and an end of the rule */
    uint8_t doubles, floats; /* a bit for each field */
    uint8_t lacking;         /* fields that cannot be read here */
    struct call_site call;
    /* These belong to the drain. */
    size_t checked_against; /* how many functions had been given up when it was last looked at */
    bool is_given_up;
    const struct site_meaning *known_begin; /* for an end: the begin that it last closed */
    int64_t least_rise;                     /* of the stack pointer, from that to this */
};

struct usdt_site {
    uint64_t offset, semaphore; /* in the file; sites sort by the first, and the second may be 0 */
    struct site_meaning meaning;
    struct usdt_spec *usdt_spec; /* NULL if there is nothing to read */
    uint32_t usdt_spec_number;   /* in the kernel's map, once it is there */
};

struct usdt_probes {
    struct usdt_probe *probes; /* by provider and name */
    size_t probe_count;
    struct usdt_site *sites; /* probes by rising offset, then functions */
    size_t count;
    const struct rule *refused; /* it would harm this program, so has no sites */
    const char *refusal;
};

/* By their bytes, so each must have been zeroed and then filled in. */
static inline int usdt_specs_compare(const struct usdt_spec *a, const struct usdt_spec *b)
{
    return memcmp((const char *)a, (const char *)b, sizeof *a);
}

bool usdt_has_probe(const struct usdt_probes *usdt, const char *provider, const char *name);

/* Names each value that will be missing. */
void usdt_warn(const struct usdt_probes *usdt, const char *path);
void usdt_free(struct usdt_probes *usdt);

/* --function: probe sites for a file's functions, which need no markers. */

/* Adds to the file's sites, and warns of each match that it refuses. `rules` may be NULL. */
void functions_add_sites(struct usdt_probes *usdt, const struct image *image,
                         const struct rules *rules, pid_t task);
