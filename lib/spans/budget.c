/* Bounds what open spans can make us hold, so that one process cannot starve the others. */
#include "lib/spans/parts.h"

#define PROCESS_BUDGET (64 * MIB)
#define TRACE_BUDGET (256 * MIB)
#define FIRST_ITEMS 4

union block_header {
    size_t size;
    max_align_t alignment;
};

bool budget_take(struct process *process, size_t size)
{
    if (process->memory + size > PROCESS_BUDGET || process->builder->memory + size > TRACE_BUDGET)
        return false;
    process->memory += size;
    process->builder->memory += size;
    return true;
}

bool budget_is_short(const struct process *process)
{
    return process->memory > PROCESS_BUDGET - MIB;
}

void budget_return(struct process *process, size_t size)
{
    process->memory -= size;
    process->builder->memory -= size;
}

void *budget_alloc(struct process *process, size_t size)
{
    size += sizeof(union block_header);
    if (!budget_take(process, size))
        return NULL;

    union block_header *header = malloc(size);
    if (!header) {
        budget_return(process, size);
        return NULL;
    }
    header->size = size;
    return header + 1;
}

bool budget_grow(struct process *process, void *array, uint32_t *capacity, size_t item_size)
{
    char **items = array;
    size_t used = *capacity * item_size, size = used ? 2 * used : FIRST_ITEMS * item_size;
    char *grown = budget_alloc(process, size);

    if (!grown)
        return false;
    if (used)
        memcpy(grown, *items, used);
    memset(grown + used, 0, size - used);
    budget_free(process, *items);
    *items = grown;
    *capacity = (uint32_t)(size / item_size);
    return true;
}

void budget_free(struct process *process, void *memory)
{
    if (!memory)
        return;

    union block_header *header = (union block_header *)memory - 1;
    budget_return(process, header->size);
    free(header);
}
