/* When a run must stop writing: at --max-size, near a full disk, or after an error. */
#ifndef LOADER_OUTPUT_QUOTA_H
#define LOADER_OUTPUT_QUOTA_H

#include "lib/pipeline/pipeline.h"
#include "loader/output/outputs.h"

/* Before the run: says so if the disk is already down to its reserve. `size` will be freed. */
bool quota_allows_start(const struct output_file *file, uint64_t size);

/* Whether errors end the run: that of any file does, but a stream's only if no output is left. */
bool outputs_have_failed(const struct outputs *outputs);

/* Stops a pipeline when the outputs must, and sets their `quota` to the cause. */
struct limit quota_limit(struct outputs *outputs);

/* Warns if the run stopped for a limit. */
void quota_explain(const struct outputs *outputs);

#endif
