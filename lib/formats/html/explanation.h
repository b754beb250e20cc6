#pragma once

#include "lib/formats/text/explanation.h"

/* The findings of `explain` as a page with no script. */
void explanation_write_page(struct output *output, const struct findings *findings);
