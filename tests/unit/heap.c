#include "lib/base/heap.h"

#include "tests/unit/support/test.h"

#define NODES 50

static struct heap_node nodes[NODES];
static bool is_in[NODES];

static bool comes_first(const void *node, const void *other)
{
    return node < other;
}

/* The least of those in the heap, apart from `except`. */
static const struct heap_node *find_least(const struct heap_node *except)
{
    const struct heap_node *least = NULL;

    for (size_t i = 0; i < NODES; i++) {
        if (is_in[i] && &nodes[i] != except && (!least || nodes[i].key < least->key))
            least = &nodes[i];
    }
    return least;
}

TEST(agrees_with_a_search_as_nodes_come_move_and_go)
{
    struct heap heap = {.wins_tie = comes_first};
    uint64_t seed = 1;
    size_t times_empty = 0;

    for (int step = 0; step < 20000; step++) {
        /* It fills and drains by turns. */
        bool adds = random_below(&seed, 100) < (step / 1000 % 2 ? 2 : 80);
        const struct heap_node *first = heap_first(&heap);
        size_t which =
            first && random_below(&seed, 2) ? (size_t)(first - nodes) : random_below(&seed, NODES);

        if (adds)
            assert_true(heap_set(&heap, &nodes[which], random_below(&seed, 30)));
        else
            heap_remove(&heap, &nodes[which]);
        is_in[which] = adds;

        const struct heap_node *least = find_least(NULL);
        const struct heap_node *second = find_least(least);
        assert_ptr_equal(heap_first(&heap), least);
        assert_int_equal(heap_second_key(&heap), second ? second->key : UINT64_MAX);
        assert_int_equal(nodes[which].index != 0, adds);
        times_empty += !least;
    }
    assert_true(times_empty > 0);
    heap_free(&heap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_a_search_as_nodes_come_move_and_go),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
