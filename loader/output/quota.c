#include "loader/output/outputs.h"

#include "lib/base/disk.h"
#include "lib/base/units.h"
#include "loader/os/log.h"

#define EVENTS_A_CHECK 256         /* while there is ample space */
#define AMPLE (128 * MIB)          /* more than all outputs can grow in that many events */
#define CHECK_EVERY (64 * KIB)     /* of a file's growth, between looks at the disks */
#define LONGEST_EVENT (16 * KIB)   /* with all its strings escaped, and a part of a block */
#define CLOSING_BYTES KIB          /* the completion record, and one more event */
#define CAPTURE_CLOSING_BYTES 2560 /* the same, with the longest strings and two chunk headers */

/* What is known to be coming, in bytes. */
struct backlog {
    uint64_t spans; /* that are open */
    uint64_t stack; /* in the next event */
};

static struct disk disk_under(const struct output_file *file)
{
    return file->is_regular ? disk_of(file->created.fd) : (struct disk){UINT64_MAX, 0};
}

bool quota_allows_start(const struct output_file *file, uint64_t size)
{
    struct disk disk = disk_under(file);

    if (!format_grows(file->destination.format) || disk.free >= disk.reserve ||
        disk.free + size >= disk.reserve)
        return true;
    return log_failure(
        "the disk of %s has only %s free, less than the reserve of %s; free some space, "
        "or write elsewhere",
        file->destination.path, format_size(disk.free).text, format_size(disk.reserve).text);
}

static bool is_limited(const struct output_file *file)
{
    return format_grows(file->destination.format) && !file->sender && !file->output.error;
}

static uint64_t to_come(const struct output_file *file, struct backlog backlog)
{
    /* A capture owes nothing for the spans that are open. */
    return file->destination.format == &capture_format
               ? backlog.stack + CAPTURE_CLOSING_BYTES
               : backlog.spans + backlog.stack + file->output.deferred + CLOSING_BYTES;
}

static bool fits_max_size(struct output_file *file, uint64_t max_size, struct backlog backlog)
{
    struct output *output = &file->output;
    uint64_t rest = to_come(file, backlog);

    if (output->written + output->used + rest <= max_size)
        return true;
    output_flush(output); /* Compression may free some of the quota. */
    return output->written + rest + (output->gzip ? CLOSING_BYTES : 0) <= max_size;
}

/* What stopping now would still take of the disk. Deferred bytes count twice, for sorting. */
static uint64_t unwritten(const struct output_file *file, struct backlog backlog)
{
    return file->output.used + to_come(file, backlog) + file->output.deferred;
}

/* Compression and closed spans make the estimate fall as well. */
static bool has_outrun_check(const struct output_file *file, struct backlog backlog)
{
    uint64_t size = file->output.written + unwritten(file, backlog);

    return size >= file->checked_size + CHECK_EVERY || size + CHECK_EVERY <= file->checked_size;
}

/* The most that the files on one disk can take of it, if the next check stops them. */
static uint64_t claims_on(const struct outputs *outputs, dev_t device, struct backlog backlog)
{
    uint64_t claims = 0;

    for (size_t i = 0; i < outputs->count; i++) {
        const struct output_file *file = &outputs->files[i];

        if (is_limited(file) && file->is_regular && file->device == device)
            claims += unwritten(file, backlog) + CHECK_EVERY + LONGEST_EVENT;
    }
    return claims;
}

static enum quota check_disks(struct outputs *outputs, struct backlog backlog)
{
    outputs->knows_disks = true;
    outputs->has_ample_space = !outputs->max_size;
    for (size_t i = 0; i < outputs->count; i++) {
        struct output_file *file = &outputs->files[i];

        if (!is_limited(file))
            continue;
        struct disk disk = disk_under(file);
        uint64_t needed = disk.reserve + claims_on(outputs, file->device, backlog);
        outputs->has_ample_space &= disk.free >= needed + AMPLE;
        if (disk.free < needed)
            return QUOTA_RESERVE;
        file->checked_size = file->output.written + unwritten(file, backlog);
    }
    return QUOTA_LEFT;
}

bool outputs_have_failed(const struct outputs *outputs)
{
    size_t failed = 0;

    for (size_t i = 0; i < outputs->count; i++) {
        if (outputs->files[i].output.error && !outputs->files[i].is_stream)
            return true;
        failed += outputs->files[i].output.error != 0;
    }
    return failed && failed == outputs->count;
}

static enum quota check_files(struct outputs *outputs, struct backlog backlog)
{
    bool is_due = !outputs->knows_disks;
    bool fits = true;
    for (size_t i = 0; i < outputs->count; i++) {
        struct output_file *file = &outputs->files[i];

        if (!is_limited(file))
            continue;
        fits &= !outputs->max_size || fits_max_size(file, outputs->max_size, backlog);
        is_due |= has_outrun_check(file, backlog);
    }
    if (outputs_have_failed(outputs))
        return QUOTA_ERROR;
    if (!fits)
        return QUOTA_MAX_SIZE;
    return is_due ? check_disks(outputs, backlog) : QUOTA_LEFT;
}

static const char *check(void *context, uint64_t backlog, size_t stack_size, size_t *allowance)
{
    static const char *const reasons[] = {[QUOTA_MAX_SIZE] = "max-size",
                                          [QUOTA_RESERVE] = "disk-reserve",
                                          [QUOTA_ERROR] = "write-error"};
    struct outputs *outputs = context;

    outputs->quota = check_files(outputs, (struct backlog){backlog, stack_size});
    if (outputs->has_ample_space)
        *allowance = EVENTS_A_CHECK;
    return reasons[outputs->quota];
}

struct limit quota_limit(struct outputs *outputs)
{
    return (struct limit){check, outputs};
}

void quota_explain(const struct outputs *outputs)
{
    if (outputs->quota == QUOTA_MAX_SIZE)
        log_warn("stopped early, at the --max-size of %s", format_size(outputs->max_size).text);
    else if (outputs->quota == QUOTA_RESERVE)
        log_warn("stopped early, to leave a reserve of free disk space; free some space, or "
                 "write elsewhere");
}
