/* The note reader, on a small ELF file that each test forges in its own way. */
#include "loader/probes/probes.h"
#include "loader/symbols/image.h"
#include "tests/unit/support/test.h"

#include <sys/mman.h>
#include <unistd.h>

#define CODE 0x10000
#define DATA 0x20000
#define NOP (OWN_MACHINE == EM_X86_64 ? 0x90 : 0xd503201f)
#define AT(member) offsetof(struct file, member)

struct note {
    Elf64_Nhdr header;
    char owner[8];
    Elf64_Word addresses[6]; /* site, base and semaphore, in halves because notes align to 4 */
    char strings[40];
};

struct file {
    Elf64_Ehdr header;
    Elf64_Phdr segments[2];
    Elf64_Shdr sections[3];
    char names[16];
    struct note notes[2];
    uint32_t code[4];
    uint16_t data[4];
};

static const struct file honest = {
    .header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
               .e_type = ET_DYN,
               .e_machine = OWN_MACHINE,
               .e_version = EV_CURRENT,
               .e_phoff = AT(segments),
               .e_shoff = AT(sections),
               .e_phentsize = sizeof(Elf64_Phdr),
               .e_phnum = 2,
               .e_shentsize = sizeof(Elf64_Shdr),
               .e_shnum = 3,
               .e_shstrndx = 1},
    .segments = {{PT_LOAD, PF_R | PF_X, AT(code), CODE, .p_filesz = 16},
                 {PT_LOAD, PF_R | PF_W, AT(data), DATA, .p_filesz = 8}},
    .sections = {[1] = {0, SHT_STRTAB, .sh_offset = AT(names), .sh_size = 16},
                 [2] = {1, SHT_NOTE, .sh_offset = AT(notes), .sh_size = 2 * sizeof(struct note),
                        .sh_addralign = 4}},
    .names = "\0.note.stapsdt",
    .notes = {{{8, 64, 3}, "stapsdt", {CODE, 0, 0, 0, DATA + 2}, "tracebpf\0begin\0"},
              {{8, 64, 3}, "stapsdt", {CODE + 4}, "tracebpf\0end\0"}},
    .code = {NOP, NOP},
};

static struct probes read_file(const struct file *file, size_t size)
{
    struct probes probes;
    int fd = memfd_create("elf", 0);

    assert_int_equal(write(fd, file, size), size);
    probes_read(&probes, fd, NULL, 0);
    close(fd);
    return probes;
}

static void assert_one_rejected(const struct file *file, const char *reason)
{
    struct probes probes = read_file(file, sizeof *file);

    assert_int_equal(probes.count, 1);
    assert_int_equal(probes.rejected, 1);
    assert_contains(probes.rejection, reason);
    probes_free(&probes);
}

TEST(finds_sites_and_semaphores_by_file_offset)
{
    struct probes probes = read_file(&honest, sizeof honest);

    assert_int_equal(probes.count, 2);
    assert_int_equal(probes.sites[0].offset, AT(code));
    assert_int_equal(probes.sites[0].semaphore, AT(data) + 2);
    assert_int_equal(probes.sites[1].probe, PROBE_END);
    assert_int_equal(probes.nameless, 1);
    probes_free(&probes);
}

TEST(a_site_must_be_a_nop_of_its_own_in_code)
{
    struct file file = honest;

    file.notes[0].addresses[0] = CODE + 8;
    assert_one_rejected(&file, "not a nop");
    file.notes[0].addresses[0] = DATA;
    assert_one_rejected(&file, "outside the file's code");
    file.notes[0].addresses[0] = CODE + 4;
    assert_one_rejected(&file, "shares its site");
}

TEST(a_semaphore_must_be_aligned_writable_and_in_the_file)
{
    struct file file = honest;

    file.notes[0].addresses[4] = DATA + 1;
    assert_one_rejected(&file, "misaligned");
    file.notes[0].addresses[4] = CODE;
    assert_one_rejected(&file, "writable data");
    file.notes[0].addresses[4] = DATA + 4096;
    file.segments[1].p_filesz = 8192;
    assert_one_rejected(&file, "writable data");
}

TEST(a_truncated_file_yields_no_site_past_its_end)
{
    for (size_t size = 0; size <= AT(code); size++) {
        struct probes probes = read_file(&honest, size);

        assert_int_equal(probes.count, 0);
        assert_true(probes.problem || probes.rejected);
        probes_free(&probes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_sites_and_semaphores_by_file_offset),
        cmocka_unit_test(a_site_must_be_a_nop_of_its_own_in_code),
        cmocka_unit_test(a_semaphore_must_be_aligned_writable_and_in_the_file),
        cmocka_unit_test(a_truncated_file_yields_no_site_past_its_end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
