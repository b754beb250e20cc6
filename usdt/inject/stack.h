/* SPDX-License-Identifier: MIT */
/* This thread's pushed ranges. Each domain has a stack of its own. */
#ifndef USDT_INJECT_STACK_H
#define USDT_INJECT_STACK_H

#include "usdt/inject/markers.h"

/* Both return the range's level in its domain, from 0; or -1 if there is none to pop. */
int stack_push(const struct note *note, uint64_t tag);
int stack_pop(const struct domain *domain);

/* Takes up a level, and so a pop, without being shown. */
void stack_push_unseen(const struct domain *domain);

/* Whether the innermost span is this domain's innermost range, and has `tag` unless that is 0. */
bool stack_is_innermost(const struct domain *domain, uint64_t tag);

#endif
