#include "loader/outputs/room.h"

#include "lib/base/disk.h"
#include "lib/base/units.h"
#include "loader/log.h"

#define EVENTS_A_CHECK 32
#define CHECK_EVERY (64 * KIB)
#define CLOSING_BYTES KIB          /* the completion record, and one more event */
#define CAPTURE_CLOSING_BYTES 2560 /* the same, with the longest strings and two chunk headers */

static struct disk disk_under(const struct output_file *file)
{
    return file->is_regular ? disk_of(file->created.fd) : (struct disk){UINT64_MAX, 0};
}

bool room_to_begin(const struct outputs *outputs, const struct output_file *file, uint64_t size)
{
    struct disk disk = disk_under(file);

    if (outputs->max_size || !format_grows(file->destination.format) || disk.free >= disk.reserve ||
        disk.free + size >= disk.reserve)
        return true;
    log_error("the disk of %s has only %s free, less than the reserve of %s; free some space, "
              "write elsewhere, or set a limit of your own with --max-size",
              file->destination.path, format_size(disk.free).text, format_size(disk.reserve).text);
    return false;
}

static enum room room_in(struct output_file *file, uint64_t max_size, uint64_t backlog)
{
    struct output *output = &file->output;
    /* A capture owes nothing for the spans that are open. */
    uint64_t to_come = file->destination.format == &capture_format
                           ? CAPTURE_CLOSING_BYTES
                           : backlog + output->owed + CLOSING_BYTES;

    if (max_size && output->written + output->used + to_come > max_size) {
        output_flush(output); /* Compression may make room. */
        if (output->written + to_come + (output->gzip ? CLOSING_BYTES : 0) > max_size)
            return ROOM_MAX_SIZE;
    }
    if (!max_size && output->written + output->owed >= file->next_check) {
        file->next_check = output->written + output->owed + CHECK_EVERY;
        struct disk disk = disk_under(file);
        /* What is owed needs room for its sorting too. */
        if (disk.free < disk.reserve + OUTPUT_BATCH + to_come + output->owed)
            return ROOM_RESERVE;
    }
    return ROOM_LEFT;
}

enum room outputs_room(struct outputs *outputs, uint64_t backlog)
{
    enum room room = ROOM_LEFT;

    /* The reserve need not be kept to the byte. */
    if (!outputs->max_size && outputs->unchecked++ % EVENTS_A_CHECK)
        return ROOM_LEFT;
    for (size_t i = 0; room == ROOM_LEFT && i < outputs->count; i++) {
        struct output_file *file = &outputs->files[i];

        if (format_grows(file->destination.format) && !file->sender)
            room = room_in(file, outputs->max_size, backlog);
        if (file->output.error)
            room = ROOM_ERROR;
    }
    return room;
}

const char *room_stop_reason(enum room room)
{
    return room == ROOM_MAX_SIZE  ? "max-size"
           : room == ROOM_RESERVE ? "disk-reserve"
                                  : "write-error";
}

void outputs_explain_room(const struct outputs *outputs, enum room room)
{
    if (room == ROOM_MAX_SIZE)
        log_warn("stopped early, at the --max-size of %s", format_size(outputs->max_size).text);
    else if (room == ROOM_RESERVE)
        log_warn("stopped early, to leave a reserve of free disk space; write elsewhere, or set a "
                 "limit of your own with --max-size");
}
