/* The probes of other providers in one file: all by name, and those that a rule wants by site. */
#ifndef LOADER_PROBES_USDT_H
#define LOADER_PROBES_USDT_H

#include "loader/probes/functions/site.h"
#include "loader/probes/specs/rules.h"

/* A probe that the file has. The strings share one allocation, and may hold any bytes. */
struct offer {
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
};

struct usdt_site {
    struct site_meaning meaning;
    uint64_t offset, semaphore;  /* in the file; the latter may be 0 */
    struct usdt_spec *usdt_spec; /* NULL if there is nothing to read */
    uint32_t usdt_spec_number;   /* in the kernel's map, once it is there */
};

struct usdt_probes {
    struct offer *offers; /* by provider and name */
    size_t offer_count;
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

bool usdt_offers(const struct usdt_probes *usdt, const char *provider, const char *name);

/* Names each value that will be missing. */
void usdt_warn(const struct usdt_probes *usdt, const char *path);
void usdt_free(struct usdt_probes *usdt);

#endif
