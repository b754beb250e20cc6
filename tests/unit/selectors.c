/* The automaton that the kernel matches names and cgroups with, fed as bpf/selectors.h feeds it. */
#include "loader/attach/selectors.h"
#include "lib/model/cgroup.h"
#include "loader/probes/registry.h"
#include "tests/unit/support/test.h"

#include <fnmatch.h>

static struct selectors *selectors;

static void select_afresh(void)
{
    selectors_free(selectors);
    selectors = calloc(1, sizeof *selectors);
}

static bool matches(enum glob_subject subject, struct text stream)
{
    struct glob_match match = {0};

    for (size_t i = 0; i < stream.size; i++)
        glob_feed(&selectors->globs[subject], &match, (__u8)stream.data[i]);
    return match.has_matched;
}

static bool matches_name(const char *name)
{
    return matches(GLOBS_OF_NAMES,
                   (struct text){string_format("%c%s", 0, name).text, strlen(name) + 2});
}

static bool matches_cgroup(int hierarchy, const char *path)
{
    return matches(
        GLOBS_OF_CGROUPS,
        text_of(string_format("/%c%c%s/", ROOT_MARK, HIERARCHY_MARK + hierarchy, path).text));
}

static struct string random_word(uint64_t *seed, const char *const *pieces, uint32_t count)
{
    struct string word = {""};

    for (uint32_t left = 1 + random_below(seed, 5); left; left--)
        string_append(word.text, "%s", pieces[random_below(seed, count)]);
    return word;
}

TEST(names_match_as_fnmatch_has_it)
{
    static const char *const pieces[] = {"a", "b", "]", "\\", "*", "?", "[ab]", "[!a]", "[]a-b]"};
    uint64_t seed = 19;

    for (int round = 0; round < 60; round++) {
        /* Enough of them to cross from one word of states into the next. */
        struct string globs[3] = {random_word(&seed, pieces, COUNT_OF(pieces)),
                                  string_format("%0*d", 50 + round % 14, 0),
                                  random_word(&seed, pieces, COUNT_OF(pieces))};

        select_afresh();
        for (size_t i = 0; i < COUNT_OF(globs); i++)
            assert_true(selectors_add(selectors, SELECT_NAME, globs[i].text));
        for (int i = 0; i < 200; i++) {
            struct string name = random_word(&seed, pieces, 4);

            assert_int_equal(matches_name(name.text),
                             !fnmatch(globs[0].text, name.text, FNM_NOESCAPE) ||
                                 !fnmatch(globs[2].text, name.text, FNM_NOESCAPE));
        }
    }
}

TEST(a_cgroup_takes_what_is_below_it_however_it_is_typed)
{
    static const char *const words[] = {"/a/b", "a/b", "/a//b/", " /a/b\r\n", "0::/a/b", "/a/?"};

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        select_afresh();
        assert_true(selectors_add(selectors, SELECT_CGROUP, words[i]));
        assert_true(matches_cgroup(0, "/a/b") && matches_cgroup(0, "/a/b/c"));
        assert_false(matches_cgroup(0, "/a") || matches_cgroup(0, "/a/bc") ||
                     matches_cgroup(0, "/x/a/b"));
        assert_int_equal(matches_cgroup(3, "/a/b"), *words[i] != '0');
    }
    select_afresh();
    assert_true(selectors_add(selectors, SELECT_CGROUP, "/"));
    assert_true(matches_cgroup(0, "") && matches_cgroup(0, "/any"));
}

TEST(a_unit_is_a_whole_part_of_the_path)
{
    select_afresh();
    assert_true(selectors_add(selectors, SELECT_UNIT, "shop"));
    assert_true(selectors_add(selectors, SELECT_UNIT, "a\\x2db@*.service"));
    assert_true(matches_cgroup(0, "/system.slice/shop.service/workers"));
    assert_true(matches_cgroup(0, "/system.slice/system-a.slice/a\\x2db@1.service"));
    assert_false(matches_cgroup(0, "/system.slice/workshop.service") ||
                 matches_cgroup(0, "/a\\x2db@1/x.service"));
    assert_false(selectors_add(selectors, SELECT_UNIT, "/etc/shop.service"));
    assert_false(selectors_add(selectors, SELECT_UNIT, string_format("%0600d", 0).text));
    selectors_free(selectors);
    selectors = NULL;
}

TEST(a_title_names_the_unit_or_the_container)
{
    assert_string_equal(process_title(TEXT("sh"), TEXT("/")).text, "sh");
    assert_string_equal(cgroup_title(TEXT("/a.slice/user@1.service/b.service/c")).text,
                        "b.service/c");
    assert_string_equal(cgroup_title(text_of(string_format("/docker/%064d", 7).text)).text,
                        "/docker/000000000000");
}

TEST(upgrades_never_use_up_ids_or_numbers)
{
    static struct site_registry registry;
    uint16_t lasting = registry_add_module(&registry), old = 0;
    uint32_t first, old_first = 0;

    assert_int_equal(registry_add_specs(&registry, lasting, 1000, &first), 0);
    for (uint64_t time = 1; time < 2 * MAX_MODULES; time++) {
        uint16_t id = registry_add_module(&registry);

        assert_true(id && id != lasting && id != old);
        assert_int_equal(registry_add_specs(&registry, id, 1000, &first), 0);
        assert_true(first > 1000 && later(first, old_first) - earlier(first, old_first) >= 1000);
        registry_retire_module(&registry, id, time);
        registry_free_retired(&registry, time); /* This one's records may be still to come. */
        old = id;
        old_first = first;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_match_as_fnmatch_has_it),
        cmocka_unit_test(a_cgroup_takes_what_is_below_it_however_it_is_typed),
        cmocka_unit_test(a_unit_is_a_whole_part_of_the_path),
        cmocka_unit_test(a_title_names_the_unit_or_the_container),
        cmocka_unit_test(upgrades_never_use_up_ids_or_numbers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
