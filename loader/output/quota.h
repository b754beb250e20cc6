/* When a run must stop writing: at --max-size, near a full disk, or after an error. */
#ifndef LOADER_OUTPUT_QUOTA_H
#define LOADER_OUTPUT_QUOTA_H

#include "loader/output/outputs.h"

enum room {
    ROOM_LEFT,
    ROOM_MAX_SIZE,
    ROOM_RESERVE,
    ROOM_ERROR,
};

/* Before the run: says so if the disk is already down to its reserve. `size` will be freed. */
bool room_to_begin(const struct output_file *file, uint64_t size);

/* Whether errors end the run: that of any file does, but a stream's only if no output is left. */
bool outputs_have_failed(const struct outputs *outputs);

/*
 * Call it for each event, or every few while `outputs->has_ample_room`. `backlog` is what
 * finishing will still add.
 */
enum room outputs_room(struct outputs *outputs, uint64_t backlog);

/* For the completion record. */
const char *room_stop_reason(enum room room);
/* Warns if the run stopped for a limit. */
void outputs_explain_room(const struct outputs *outputs, enum room room);

#endif
