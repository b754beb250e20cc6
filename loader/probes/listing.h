/* How `tracebpf list` shows the probes of other providers. */
#ifndef LOADER_PROBES_LISTING_H
#define LOADER_PROBES_LISTING_H

#include "loader/probes/usdt.h"

#include <stdio.h>

/* Each probe with its arguments, then the pairs and presets that suit them. */
void offers_print(FILE *out, const struct usdt_probes *usdt, const char *indent);
/* A line for each provider, then the presets. */
void offers_print_briefly(FILE *out, const struct usdt_probes *usdt, const char *indent);

/* Whether any is from another provider than the C runtime, which every process would show. */
bool offers_stand_out(const struct usdt_probes *usdt);

#endif
