/*
 * Follows only the base, the frame pointer and the return address, in fixed memory. libdw does it
 * all, but lets a few bytes of a hostile table make it allocate gigabytes.
 */
#include "loader/symbols/frames.h"

#include "loader/symbols/cursor.h"

#include <stdlib.h>

#if defined(__x86_64__)
enum {
    DWARF_FP = 6,
    DWARF_SP = 7,
    DWARF_RETURN = 16
};
#else
enum {
    DWARF_FP = 29,
    DWARF_RETURN = 30,
    DWARF_SP = 31
};
#endif

#define RELATIVE_32_BITS 0x1b /* the encoding of addresses that linkers use */
#define MAX_ENTRY 65536
#define MAX_AUGMENTATION 8
#define MAX_REMEMBERED 8
#define NOWHERE UINT64_MAX

/* DWARF's call frame instructions. The last three hold an operand in their low six bits. */
enum {
    CFA_NOP = 0x00,
    CFA_ADVANCE_1 = 0x02,
    CFA_ADVANCE_2 = 0x03,
    CFA_ADVANCE_4 = 0x04,
    CFA_OFFSET_EXTENDED = 0x05,
    CFA_RESTORE_EXTENDED = 0x06,
    CFA_UNDEFINED = 0x07,
    CFA_SAME_VALUE = 0x08,
    CFA_REGISTER = 0x09,
    CFA_REMEMBER = 0x0a,
    CFA_RECALL = 0x0b,
    CFA_BASE = 0x0c,
    CFA_BASE_REGISTER = 0x0d,
    CFA_BASE_OFFSET = 0x0e,
    CFA_BASE_EXPRESSION = 0x0f,
    CFA_EXPRESSION = 0x10,
    CFA_OFFSET_SIGNED = 0x11,
    CFA_SIGN_RETURN = 0x2d,
    CFA_ARGUMENTS_SIZE = 0x2e,
    CFA_ADVANCE = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
};

struct function {
    uint64_t start;
    uint32_t size, entry; /* its offset in the section */
};

/* What the entries of many functions have in common. */
struct preamble {
    uint64_t code_unit, data_unit;
    struct cursor program;
};

struct row {
    uint64_t base_register, base_offset, fp_at, return_at;
};

struct machine {
    struct preamble preamble;
    uint64_t place;
    struct row row, initial;
    struct row remembered[MAX_REMEMBERED];
    size_t depth;
};

static uint64_t take_unsigned(struct cursor *cursor)
{
    return cursor_leb(cursor, false);
}

static struct cursor entry_at(const struct frames *frames, uint64_t offset)
{
    struct cursor cursor = {frames->section, false};

    cursor_take(&cursor, offset);
    return cursor_take(&cursor, cursor_fixed(&cursor, 4));
}

/* The letters say what the data holds. */
static bool has_usual_addresses(struct text letters, struct cursor data)
{
    for (size_t i = 1; i < letters.size; i++) {
        uint64_t encoding = cursor_fixed(&data, 1);

        if (letters.data[i] == 'R')
            return encoding == RELATIVE_32_BITS;
        if (letters.data[i] == 'P')
            cursor_encoded(&data, (unsigned)encoding);
    }
    return false;
}

/* Leaves `entry` at the function's address. Fails if it is itself a preamble. */
static bool read_preamble(const struct frames *frames, struct cursor *entry,
                          struct preamble *preamble)
{
    uint64_t here = (uint64_t)(entry->rest.data - frames->section.data);
    uint64_t back = cursor_fixed(entry, 4);
    struct cursor cursor = entry_at(frames, here - back);

    if (!back || cursor.rest.size > MAX_ENTRY || cursor_fixed(&cursor, 4) != 0)
        return false;
    cursor_take(&cursor, 1); /* the version */
    struct text letters = {cursor.rest.data, 0};
    while (letters.size < MAX_AUGMENTATION && cursor_fixed(&cursor, 1))
        letters.size++;
    preamble->code_unit = take_unsigned(&cursor);
    preamble->data_unit = cursor_leb(&cursor, true);
    if (take_unsigned(&cursor) != DWARF_RETURN || !letters.size || *letters.data != 'z')
        return false;
    struct cursor data = cursor_take(&cursor, take_unsigned(&cursor));
    preamble->program = cursor;
    return has_usual_addresses(letters, data);
}

static int compare(const void *left, const void *right)
{
    const struct function *a = left;
    const struct function *b = right;

    return (a->start > b->start) - (a->start < b->start);
}

void frames_index(struct frames *frames, struct text section, uint64_t address)
{
    const size_t smallest_entry = 16;
    struct preamble preamble;

    *frames = (struct frames){
        section, calloc(section.size / smallest_entry + 1, sizeof *frames->functions), 0, 0};
    for (size_t at = 0, next; frames->functions; at = next) {
        struct cursor entry = entry_at(frames, at);

        if (!entry.rest.size)
            break;
        next = at + 4 + entry.rest.size;
        if (entry.rest.size > MAX_ENTRY || !read_preamble(frames, &entry, &preamble))
            continue;
        uint64_t start = address + at + 8 + (uint64_t)(int32_t)cursor_fixed(&entry, 4);
        uint32_t size = (uint32_t)cursor_fixed(&entry, 4);
        if (!entry.failed)
            frames->functions[frames->count++] = (struct function){start, size, (uint32_t)at};
    }
    frames->bytes = section.size + frames->count * sizeof *frames->functions;
    if (frames->functions)
        qsort(frames->functions, frames->count, sizeof *frames->functions, compare);
}

static void save(struct machine *machine, uint64_t number, uint64_t at)
{
    if (number == DWARF_FP)
        machine->row.fp_at = at;
    if (number == DWARF_RETURN)
        machine->row.return_at = at;
}

static void restore(struct machine *machine, uint64_t number)
{
    save(machine, number, number == DWARF_FP ? machine->initial.fp_at : machine->initial.return_at);
}

/* For those whose first operand is a register. */
static bool run_on_register(struct machine *machine, unsigned code, uint64_t number,
                            struct cursor *program)
{
    switch (code) {
    case CFA_OFFSET:
    case CFA_OFFSET_EXTENDED:
    case CFA_OFFSET_SIGNED:
        save(machine, number,
             cursor_leb(program, code == CFA_OFFSET_SIGNED) * machine->preamble.data_unit);
        return true;
    case CFA_RESTORE:
    case CFA_RESTORE_EXTENDED:
        restore(machine, number);
        return true;
    case CFA_SAME_VALUE:
        save(machine, number, 0);
        return true;
    case CFA_UNDEFINED:
    case CFA_REGISTER:
    case CFA_EXPRESSION: {
        uint64_t operand = code == CFA_UNDEFINED ? 0 : take_unsigned(program);

        cursor_take(program, code == CFA_EXPRESSION ? operand : 0);
        save(machine, number, NOWHERE);
        return true;
    }
    case CFA_BASE:
    case CFA_BASE_REGISTER:
        machine->row.base_register = number;
        if (code == CFA_BASE)
            machine->row.base_offset = take_unsigned(program);
        return true;
    default:
        return code == CFA_ARGUMENTS_SIZE;
    }
}

static bool run_one(struct machine *machine, unsigned code, struct cursor *program)
{
    switch (code) {
    case CFA_NOP:
    case CFA_SIGN_RETURN:
        return true;
    case CFA_ADVANCE_1:
    case CFA_ADVANCE_2:
    case CFA_ADVANCE_4:
        machine->place += cursor_fixed(program, (size_t)1 << (code - CFA_ADVANCE_1)) *
                          machine->preamble.code_unit;
        return true;
    case CFA_REMEMBER:
        if (machine->depth == MAX_REMEMBERED)
            return false;
        machine->remembered[machine->depth++] = machine->row;
        return true;
    case CFA_RECALL:
        if (machine->depth == 0)
            return false;
        machine->row = machine->remembered[--machine->depth];
        return true;
    case CFA_BASE_OFFSET:
        machine->row.base_offset = take_unsigned(program);
        return true;
    case CFA_BASE_EXPRESSION:
        cursor_take(program, take_unsigned(program));
        machine->row.base_register = NOWHERE;
        return true;
    default:
        return run_on_register(machine, code, take_unsigned(program), program);
    }
}

/* Until the row is that for `place`, which counts from the function's start. */
static bool run(struct machine *machine, struct cursor program, uint64_t place)
{
    bool valid = true;

    while (valid && program.rest.size && machine->place <= place) {
        unsigned code = (unsigned)cursor_fixed(&program, 1);

        if (code >= CFA_OFFSET)
            valid = run_on_register(machine, code & 0xc0, code & 0x3f, &program);
        else if (code >= CFA_ADVANCE)
            machine->place += (code & 0x3f) * machine->preamble.code_unit;
        else
            valid = run_one(machine, code, &program);
    }
    return valid && !program.failed;
}

static int compare_address(const void *key, const void *element)
{
    const struct function *function = element;
    uint64_t address = *(const uint64_t *)key;

    return address < function->start ? -1 : address - function->start >= function->size;
}

bool frames_find(const struct frames *frames, uint64_t address, struct frame_rule *rule)
{
    const struct function *function = frames->count
                                          ? bsearch(&address, frames->functions, frames->count,
                                                    sizeof *frames->functions, compare_address)
                                          : NULL;
    struct machine machine = {.row.base_register = NOWHERE};
    const struct row *row = &machine.row;

    if (!function)
        return false;
    struct cursor entry = entry_at(frames, function->entry);
    if (!read_preamble(frames, &entry, &machine.preamble) ||
        !run(&machine, machine.preamble.program, NOWHERE))
        return false;
    machine.initial = machine.row;
    cursor_take(&entry, 8);
    cursor_take(&entry, take_unsigned(&entry));
    if (!run(&machine, entry, address - function->start))
        return false;
    /* The outermost function has no return address, and no stack holds this offset. */
    *rule = (struct frame_rule){row->base_register == DWARF_FP, row->base_offset, row->fp_at,
                                row->return_at == NOWHERE ? INT64_MAX : row->return_at};
    return (rule->base_from_fp || row->base_register == DWARF_SP) && row->fp_at != NOWHERE;
}

void frames_free(struct frames *frames)
{
    free(frames->functions);
    *frames = (struct frames){0};
}
