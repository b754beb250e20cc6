#include "lib/base/units.h"
#include "loader/os/system.h"
#include "loader/probes/specs/rules.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_FILE_SIZE MIB
#define SHOWN_BEFORE 100
#define SHOWN 160

#define PRESETS(ROW)                          \
    ROW(postgres, "postgres")                 \
    ROW(postgres_buffers, "postgres-buffers") \
    ROW(python, "python")                     \
    ROW(python_calls, "python-calls")         \
    ROW(hotspot, "hotspot")                   \
    ROW(hotspot_threads, "hotspot-threads")

#define EMBED(symbol, name)                                                                    \
    FROM_ASSEMBLY const char preset_##symbol[];                                                \
    __asm__(".pushsection .rodata\npreset_" #symbol ":\n.incbin \"loader/probes/presets/" name \
            ".spans\"\n.byte 0\n.popsection\n");
#define LIST(symbol, name) {name, preset_##symbol},

PRESETS(EMBED)

const struct preset presets[] = {PRESETS(LIST){NULL, NULL}};

/* Shows the line, with a caret under the fault. */
static void report(const char *file, struct text source, const struct spec_error *error)
{
    size_t line = 1;
    size_t start = 0;
    size_t column = 1;
    char shown[SHOWN + 1];
    size_t size = 0;
    int indent = 0;

    for (size_t i = 0; i < error->offset; i++) {
        bool is_break = source.data[i] == '\n';

        line += is_break;
        start = is_break ? i + 1 : start;
        column = is_break ? 1 : column + ((source.data[i] & 0xc0) != 0x80);
    }
    if (file)
        log_error("%s: line %zu, column %zu: %s", file, line, column, error->message);
    else
        log_error("--span: column %zu: %s", column, error->message);
    start = error->offset - start > SHOWN_BEFORE ? error->offset - SHOWN_BEFORE : start;
    for (size_t i = start; i < source.size && source.data[i] != '\n' && size < SHOWN; i++) {
        shown[size++] = (char)((unsigned char)source.data[i] < ' ' ? ' ' : source.data[i]);
        indent += i < error->offset && (source.data[i] & 0xc0) != 0x80;
    }
    log_always("  %.*s", (int)size, shown);
    log_always("  %*s^", indent, "");
}

static bool add(struct rules **rules, struct text source, const char *preset)
{
    struct spec_error error = {0, "out of memory"};

    *rules = *rules ? *rules : calloc(1, sizeof **rules);
    unsigned before = *rules ? (*rules)->hooks_numbered : 0;
    if (!*rules || !(preset ? rules_add_file : rules_add)(*rules, source, preset, &error)) {
        report(preset, source, &error);
        return false;
    }
    if ((*rules)->hooks_numbered == before)
        log_error("%s holds no spec; write one on each line, as for --span", preset);
    return (*rules)->hooks_numbered > before;
}

bool specs_add_span(struct rules **rules, const char *spec)
{
    return add(rules, text_of(spec), NULL);
}

static bool add_stream(struct rules **rules, FILE *file, const char *path)
{
    char *data = malloc(MAX_FILE_SIZE + 1);
    size_t size = data ? fread(data, 1, MAX_FILE_SIZE + 1, file) : 0;
    bool added = false;

    if (!data || ferror(file))
        log_error("cannot read the preset %s: %s", path, strerror(errno));
    else if (size > MAX_FILE_SIZE)
        log_error("the preset %s is over 1 MiB; give a text file of specs", path);
    else
        added = add(rules, (struct text){data, size}, path);
    free(data);
    return added;
}

static void explain_unknown(const char *name)
{
    struct nearest nearest = {.wanted = name};

    for (const struct preset *preset = presets; preset->name; preset++)
        nearest_add(&nearest, preset->name);
    log_error("no preset or file is named '%s'; the nearest presets are %s", name,
              nearest_list(&nearest).text);
}

bool specs_add_preset(struct rules **rules, const char *name)
{
    for (const struct preset *preset = presets; preset->name; preset++) {
        if (strcmp(preset->name, name) == 0)
            return add(rules, text_of(preset->text), preset->name);
    }
    FILE *file = fopen(name, "re");
    if (!file && errno == ENOENT && !strchr(name, '/'))
        explain_unknown(name);
    else if (!file)
        log_error("cannot read the preset %s: %s", name, strerror(errno));
    bool added = file && add_stream(rules, file, name);
    if (file)
        fclose(file);
    return added;
}
