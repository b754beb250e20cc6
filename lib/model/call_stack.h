/* Reads the text of a call stack, which has a line such as "work+0x205 (demo)" for each frame. */
#pragma once

#include "lib/base/text.h"

struct stack_line {
    struct text whole;
    struct text function; /* without its offset; the whole line if it has no symbol */
    struct text file;
    bool has_symbol;
    bool is_kernel;
    bool is_own; /* of the program, and not of the kernel or the language's runtime */
};

/* Takes the first line off `frames`. Returns false if there is none. */
bool call_stack_next(struct text *frames, struct stack_line *line);
/* The innermost function of the program's own, with a symbol if any has one; or an absent text. */
struct text call_stack_own_function(struct text frames);
