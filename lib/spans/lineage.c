#include "lib/spans/lineage.h"

#include "lib/spans/state.h"

struct lineage lineage_of(const struct span *span)
{
    struct lineage lineage = {.root = span->begin};

    if (!span->stack)
        return lineage;
    const struct frame *own = &span->stack[span->depth - 1];
    for (const struct frame *frame = span->stack; frame < own; frame++) {
        if (!frame_counts(frame))
            continue;
        lineage.root = lineage.parent ? lineage.root : frame->begin;
        lineage.parent = frame->begin;
    }
    lineage.flows_in = flows_arriving(own);
    lineage.flows_out = own->flow_count - lineage.flows_in;
    return lineage;
}
