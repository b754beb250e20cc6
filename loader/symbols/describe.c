#include "loader/symbols/describe.h"

#include "loader/symbols/unwind.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_FILE_NAME 64

/* Escaped, so that no symbol or file can pass for further frames. */
static const char *printable(const char *string, size_t limit, char *buffer)
{
    char cut[NAME_MAX_BYTES];
    struct text text = text_of(string);

    return text_printable(text.size > limit ? text_cut(text, limit, cut) : text, buffer,
                          PRINTABLE_SIZE(limit));
}

/* "function+0x1f (file)", or the address in place of the function. `path` may be NULL. */
static void add_frame(struct describer *describer, struct symbols *symbols, uint64_t address,
                      const char *path)
{
    char name[PRINTABLE_SIZE(NAME_MAX_BYTES)] = "";
    char file[PRINTABLE_SIZE(MAX_FILE_NAME)] = "no file";
    size_t room = sizeof describer->text - describer->size;
    uint64_t start = 0;
    /* One back, since a call can be a function's last instruction. */
    const char *symbol = symbols ? symbols_find(symbols, address - 1, &start) : NULL;

    if (symbol)
        printable(symbol, NAME_MAX_BYTES, name);
    if (path)
        printable(basename(path), MAX_FILE_NAME, file);
    int size =
        snprintf(describer->text + describer->size, room, "%s%s%s0x%" PRIx64 " (%s)",
                 describer->size ? "\n" : "", name, symbol ? "+" : "", address - start, file);
    if (size > 0 && (size_t)size < room)
        describer->size += (size_t)size;
}

/* The frames up to the scheduler's core are our own, and the same in every stack. */
static size_t count_own_frames(struct symbols *kernel, const __u64 *frames, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t start;
        const char *name = symbols_find(kernel, frames[i] - 1, &start);

        if (name && strcmp(name, "__schedule") == 0)
            return i + 1;
    }
    return 0;
}

static void add_kernel_frames(struct describer *describer, const struct stack_record *stack)
{
    size_t count = stack->kernel_bytes > 0 ? (size_t)stack->kernel_bytes / sizeof(__u64) : 0;

    count = count < MAX_KERNEL_FRAMES ? count : MAX_KERNEL_FRAMES;
    if (count && !describer->has_read_kernel) {
        symbols_read_kernel(&describer->kernel);
        describer->has_read_kernel = true;
    }
    for (size_t i = count_own_frames(&describer->kernel, stack->kernel, count); i < count; i++)
        add_frame(describer, &describer->kernel, stack->kernel[i], "kernel");
}

struct text describe_stack(struct describer *describer, const struct stack_record *stack)
{
    uint64_t addresses[MAX_USER_FRAMES];
    /* First, since it needs the process more urgently than anything needs the kernel's symbols. */
    size_t count = unwind(&describer->spaces, stack, addresses);

    describer->size = 0;
    add_kernel_frames(describer, stack);
    for (size_t i = 0; i < count; i++) {
        struct location at = spaces_locate(&describer->spaces, stack, addresses[i] - 1);

        add_frame(describer, at.binary ? &at.binary->symbols : NULL, at.address + 1, at.path);
    }
    return (struct text){describer->text, describer->size};
}

void describer_free(struct describer *describer)
{
    spaces_free(&describer->spaces);
    symbols_free(&describer->kernel);
}
