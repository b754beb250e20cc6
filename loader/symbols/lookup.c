/*
 * Each file is a module by itself, at the addresses that it was linked for, so all processes share
 * it. The helper gives unwind rules rather than walking stacks: the tracer can then cache them, and
 * the helper never sees a target's memory.
 */
#include "loader/symbols/helper.h"

#include "lib/base/table.h"
#include "loader/symbols/image.h"
#include "loader/symbols/symbols.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <libiberty/demangle.h>
#include <stdlib.h>
#include <unistd.h>

#define DWARF_FP (OWN_MACHINE == EM_X86_64 ? 6 : 29)
#define DWARF_SP (OWN_MACHINE == EM_X86_64 ? 7 : 31)
#define NO_DIE UINT64_MAX

struct loaded_file {
    struct table_node node;
    Dwarf_CFI *eh_frame;
    Dwarf *dwarf;
    struct symbols symbols;
};

/* libdwfl would map the file as writable, which counts against the limit on memory. */
static int find_elf(Dwfl_Module *module, void **fd, const char *name, Dwarf_Addr base, char **path,
                    Elf **elf)
{
    (void)module, (void)name, (void)base, (void)path;
    int kept = dup(*(int *)*fd);
    *elf = elf_begin(kept, ELF_C_READ_MMAP, NULL);
    return kept;
}

static int find_no_debuginfo(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                             const char *file, const char *link, GElf_Word crc, char **path)
{
    (void)module, (void)data, (void)name, (void)base, (void)file, (void)link, (void)crc, (void)path;
    return -1;
}

/* Gives NULL if it fails, which the functions of libdwfl and libdw pass on. */
static Dwfl_Module *open_module(int fd)
{
    static const Dwfl_Callbacks callbacks = {.find_elf = find_elf,
                                             .find_debuginfo = find_no_debuginfo};
    Dwfl *dwfl = fd < 0 ? NULL : dwfl_begin(&callbacks);
    Dwfl_Module *module = dwfl ? dwfl_report_module(dwfl, "", 0, 0) : NULL;
    Dwarf_Addr bias;
    void **data;

    if (!module)
        return NULL;
    dwfl_module_info(module, &data, NULL, NULL, NULL, NULL, NULL, NULL);
    *data = &fd;
    return dwfl_module_getelf(module, &bias) ? module : NULL;
}

/* dwfl_module_addrinfo() would go through all symbols for each address. */
static void add_symbols(struct symbols *symbols, Dwfl_Module *module)
{
    for (int i = 1, count = dwfl_module_getsymtab(module); i < count; i++) {
        GElf_Sym symbol;
        GElf_Addr address;
        const char *name = dwfl_module_getsym_info(module, i, &symbol, &address, NULL, NULL, NULL);

        if (name && symbol.st_shndx != SHN_UNDEF &&
            (GELF_ST_TYPE(symbol.st_info) == STT_FUNC ||
             GELF_ST_TYPE(symbol.st_info) == STT_OBJECT))
            symbols_add(symbols, symbol.st_value, symbol.st_size,
                        (struct text){name, strcspn(name, "@")});
    }
}

static void load(struct loaded_file *file, const int fds[HELPER_FDS], bool wants_dwarf)
{
    Dwfl_Module *binary = open_module(fds[FILE_BINARY]);
    Dwfl_Module *debug = wants_dwarf ? open_module(fds[FILE_DEBUG]) : NULL;
    Dwarf_Addr bias;

    file->eh_frame = dwfl_module_eh_cfi(binary, &bias);
    add_symbols(&file->symbols, binary);
    add_symbols(&file->symbols, debug);
    if (wants_dwarf)
        file->dwarf = dwfl_module_getdwarf(debug, &bias) ?: dwfl_module_getdwarf(binary, &bias);
    if (file->dwarf && fds[FILE_SHARED] >= 0)
        dwarf_setalt(file->dwarf, dwarf_begin(dup(fds[FILE_SHARED]), DWARF_C_READ));
}

static uint32_t base_of(uint64_t number)
{
    return number == DWARF_SP ? BASE_SP : number == DWARF_FP ? BASE_FP : BASE_UNKNOWN;
}

/* libdw gives each rule as an expression. These are the forms of calls and of signal frames. */
static struct register_rule rule_of(const Dwarf_Op *ops, size_t count, bool is_stored)
{
    struct register_rule rule = {.is_stored = is_stored};

    for (size_t i = 0; i < count; i++) {
        const Dwarf_Op *op = &ops[i];

        if (op->atom == DW_OP_call_frame_cfa)
            rule.base = BASE_CFA;
        else if (op->atom == DW_OP_bregx)
            rule = (struct register_rule){base_of(op->number), is_stored, op->number2};
        else if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
            rule = (struct register_rule){base_of(op->atom - DW_OP_breg0), is_stored, op->number};
        else if (op->atom == DW_OP_plus_uconst)
            rule.offset += op->number;
        else if (op->atom == DW_OP_deref && !is_stored && i + 1 == count)
            rule.is_stored = true;
        else
            return (struct register_rule){0};
    }
    return rule;
}

static struct register_rule register_rule_of(Dwarf_Frame *frame, int number, uint32_t if_unchanged)
{
    Dwarf_Op storage[3];
    Dwarf_Op *ops;
    size_t count;

    if (dwarf_frame_register(frame, number, storage, &ops, &count))
        return (struct register_rule){0};
    return ops ? rule_of(ops, count, true) : (struct register_rule){.base = if_unchanged};
}

static void find_rules(const struct loaded_file *file, uint64_t address, struct lookup_reply *reply)
{
    Dwarf_Frame *frame;
    Dwarf_Op *ops;
    size_t count;
    bool is_signal;

    if (dwarf_cfi_addrframe(file->eh_frame, address, &frame) &&
        dwarf_cfi_addrframe(dwarf_getcfi(file->dwarf), address, &frame))
        return;
    if (dwarf_frame_cfa(frame, &ops, &count) == 0)
        reply->cfa = rule_of(ops, count, false);
    reply->fp = register_rule_of(frame, DWARF_FP, BASE_FP);
    reply->pc = register_rule_of(frame, dwarf_frame_info(frame, NULL, NULL, &is_signal), BASE_LINK);
    reply->is_signal = is_signal;
    free(frame);
}

static int note_function(Dwarf_Die *die, void *symbols)
{
    Dwarf_Addr base, start, end;

    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
        struct symbol *symbol = symbols_find(symbols, start);

        if (symbol && symbol->start == start)
            symbol->die = dwarf_dieoffset(die);
    }
    return DWARF_CB_OK;
}

/* Indexes a whole unit at once. dwarf_addrdie() needs .debug_aranges, which clang leaves out. */
static bool find_die(struct loaded_file *file, struct symbol *symbol, Dwarf_Die *die)
{
    for (Dwarf_CU *unit = NULL;
         !symbol->die && !dwarf_get_units(file->dwarf, unit, &unit, NULL, NULL, die, NULL);) {
        if (dwarf_haspc(die, symbol->start) > 0)
            dwarf_getfuncs(die, note_function, &file->symbols, 0);
    }
    symbol->die = symbol->die ?: NO_DIE;
    return symbol->die != NO_DIE && dwarf_offdie(file->dwarf, symbol->die, die);
}

static void write_name(FILE *reply, const char *symbol)
{
    char *demangled = cplus_demangle(symbol, DMGL_AUTO);

    fprintf(reply, "%.*s%c", TEXT_MAX_BYTES, demangled ?: symbol, 0);
    free(demangled);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void write_inlined(FILE *reply, Dwarf_Die *scope, uint64_t address)
{
    Dwarf_Attribute attribute;
    Dwarf_Die child;
    int status = dwarf_child(scope, &child);

    while (status == 0 && dwarf_haspc(&child, address) <= 0)
        status = dwarf_siblingof(&child, &child);
    if (status)
        return;
    write_inlined(reply, &child, address);
    const char *name =
        dwarf_formstring(dwarf_attr_integrate(&child, DW_AT_linkage_name, &attribute))
            ?: dwarf_diename(&child);
    if (name && dwarf_tag(&child) == DW_TAG_inlined_subroutine)
        write_name(reply, name);
}

void lookup_address(struct text bytes, const int fds[HELPER_FDS], FILE *reply)
{
    static struct table files;
    const struct lookup_request *request = (const void *)bytes.data;
    struct loaded_file *file = table_find(&files, &request->binary, sizeof request->binary);
    Dwarf_Die die;

    if (!file &&
        (file = table_add_new(&files, sizeof *file, &request->binary, sizeof request->binary)))
        load(file, fds, request->wants_dwarf);
    if (!file)
        _exit(EXIT_FAILURE);
    struct symbol *symbol = symbols_find(&file->symbols, request->address);
    struct lookup_reply head = {.start = symbol ? symbol->start : 0,
                                .size = symbol ? symbol->size : 0};
    find_rules(file, request->address, &head);
    fwrite(&head, sizeof head, 1, reply);
    if (symbol && find_die(file, symbol, &die))
        write_inlined(reply, &die, request->address);
    write_name(reply, symbol ? symbol->name : "");
}
