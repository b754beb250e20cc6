#include "lib/model/call_stack.h"

#include "lib/base/units.h"

static struct text take_line(struct text *frames)
{
    const char *stop = memchr(frames->data, '\n', frames->size);
    struct text line = {frames->data, stop ? (size_t)(stop - frames->data) : frames->size};
    size_t taken = line.size + (stop != NULL);

    *frames = (struct text){frames->data + taken, frames->size - taken};
    return line;
}

/* What the last brackets hold. Takes them off the line. */
static struct text take_file(struct text *line)
{
    const char *open = memrchr(line->data, '(', line->size);

    if (!open || open == line->data || line->data[line->size - 1] != ')')
        return TEXT("");

    struct text file = {open + 1, (size_t)(line->data + line->size - open) - 2};
    line->size = (size_t)(open - line->data) - 1;
    return file;
}

static bool starts_with_any(struct text text, const char *const *prefixes)
{
    for (; *prefixes; prefixes++) {
        if (text.size >= strlen(*prefixes) && memcmp(text.data, *prefixes, strlen(*prefixes)) == 0)
            return true;
    }
    return false;
}

/* A compiler's copies and parts of a function, such as f.isra.0 and f.cold, go by its name. */
static struct text without_clone_suffix(struct text function)
{
    static const char *const suffixes[] = {".constprop.", ".isra.", ".part.", ".lto_priv.",
                                           ".llvm.",      ".cold",  NULL};
    const char *dot = memchr(function.data, '.', function.size);
    size_t size = dot ? (size_t)(dot - function.data) : 0;

    return size && starts_with_any((struct text){dot, function.size - size}, suffixes)
               ? (struct text){function.data, size}
               : function;
}

bool call_stack_next(struct text *frames, struct stack_line *line)
{
    static const char *const runtime_files[] = {"libc.so", "libc-",  "ld-",        "libpthread",
                                                "libm.so", "librt",  "libstdc++.", "libgcc_s.",
                                                "libc++",  "[vdso]", "libc.musl",  NULL};
    /* Of Rust's `core`, only some parts, since programs in C++ have namespaces of that name. */
    static const char *const runtime_functions[] = {
        "std::",  "void std::", "__",       "_start",      "tracebpf_",
        "<std::", "<core::",    "<alloc::", "core::ptr::", "core::ops::function::",
        NULL};

    if (!frames->size)
        return false;
    line->whole = line->function = take_line(frames);

    struct text file = take_file(&line->function);
    const char *plus = memrchr(line->function.data, '+', line->function.size);
    if (!text_equal(file, TEXT("inlined")))
        line->function =
            plus ? (struct text){line->whole.data, (size_t)(plus - line->whole.data)} : line->whole;
    line->has_symbol = plus || text_equal(file, TEXT("inlined"));
    if (plus && !text_equal(file, TEXT("perf map")))
        line->function = without_clone_suffix(line->function);
    /* An inlined function lies in the file of its caller. */
    for (struct text rest = *frames; rest.size && text_equal(file, TEXT("inlined"));)
        file = take_file((struct text[]){take_line(&rest)});
    line->file = file;
    line->is_kernel = text_equal(file, TEXT("kernel"));
    line->is_own = !line->is_kernel && !starts_with_any(file, runtime_files) &&
                   !starts_with_any(line->function, runtime_functions);
    return true;
}

struct text call_stack_own_function(struct text frames)
{
    struct text unnamed = text_of(NULL);

    for (struct stack_line line; call_stack_next(&frames, &line);) {
        if (line.is_own && line.has_symbol)
            return line.function;
        unnamed = line.is_own && !unnamed.data ? line.function : unnamed;
    }
    return unnamed;
}
