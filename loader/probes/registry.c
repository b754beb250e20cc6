#include "loader/probes/registry.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_SEEN 16384

struct full_name {
    char text[2 * (MAX_WORD + 1)];
};

static struct full_name full_name(const char *provider, const char *probe)
{
    struct full_name name;

    snprintf(name.text, sizeof name.text, "%s:%s", provider, probe);
    return name;
}

bool book_has_seen(const struct book *book, const char *provider, const char *probe)
{
    struct full_name name = full_name(provider, probe);

    return table_find(&book->seen, name.text, strlen(name.text)) != NULL;
}

static void add_offer(struct book *book, const struct offer *offer)
{
    struct full_name name = full_name(offer->provider, offer->name);
    size_t size = strlen(name.text);
    struct seen_probe *seen = calloc(1, sizeof *seen + size + 1);

    if (seen && !table_add(&book->seen, seen, memcpy(seen->name, name.text, size), size))
        free(seen);
}

void book_add_offers(struct book *book, const struct foreign *foreign)
{
    pthread_mutex_lock(&book->lock);
    for (size_t i = 0; i < foreign->offer_count && table_count(&book->seen) < MAX_SEEN; i++) {
        if (!book_has_seen(book, foreign->offers[i].provider, foreign->offers[i].name))
            add_offer(book, &foreign->offers[i]);
    }
    pthread_mutex_unlock(&book->lock);
}

int book_add_sites(struct book *book, const struct foreign *foreign, uint32_t *first)
{
    *first = book->site_count;
    if (*first + foreign->count > MAX_BOOKED_SITES)
        return -E2BIG;
    /* It never moves, so it needs no lock; pages that stay untouched cost nothing. */
    if (foreign->count && !book->sites &&
        !(book->sites = calloc(MAX_BOOKED_SITES, sizeof *book->sites)))
        return -ENOMEM;
    for (size_t i = 0; i < foreign->count; i++) {
        book->sites[*first + i] = foreign->sites[i].meaning;
        book->found[foreign->sites[i].meaning.hook->number] = true;
    }
    book->site_count += (unsigned)foreign->count;
    return 0;
}

const struct site_meaning *book_site(const struct book *book, uint32_t number)
{
    return number < book->site_count ? &book->sites[number] : NULL;
}

void book_free(struct book *book)
{
    table_free(&book->seen);
    free(book->sites);
    book->sites = NULL;
    book->site_count = 0;
}
