/* Bounds what open spans can make us hold, so that one process cannot starve the others. */
#include "lib/spans/state.h"

#define PROCESS_BUDGET (48 * MIB)
#define TRACE_BUDGET (256 * MIB)

union header {
    size_t size;
    max_align_t alignment;
};

void *budget_alloc(struct builder *builder, struct process *process, size_t size)
{
    size += sizeof(union header);
    if (process->memory + size > PROCESS_BUDGET || builder->memory + size > TRACE_BUDGET)
        return NULL;
    union header *header = malloc(size);
    if (!header)
        return NULL;
    header->size = size;
    process->memory += size;
    builder->memory += size;
    return header + 1;
}

void budget_free(struct builder *builder, struct process *process, void *memory)
{
    if (!memory)
        return;
    union header *header = (union header *)memory - 1;
    process->memory -= header->size;
    builder->memory -= header->size;
    free(header);
}
