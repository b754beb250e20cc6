/* The files of one run: opened before tracing, but emptied only once it has begun. */
#pragma once

#include "lib/base/output.h"
#include "lib/pipeline/pipeline.h"
#include "loader/os/identity.h"
#include "loader/output/create.h"
#include "loader/output/destination.h"
#include "loader/output/otlp/sender.h"
#include "loader/output/spool.h"

#include <sys/types.h>

/*
 * json_repair.c: SIGKILL can cut a write short, and leave a file that no viewer opens. A helper
 * process outlives the tracer just long enough to cut the file back to its last whole flush.
 */
/* Starts zeroed. */
struct repair {
    pid_t pid;
    int pipe;
    volatile uint64_t *whole_to;
};

/* Does nothing for an output that it could not mend. */
void repair_start(struct repair *repair, struct output *output);
void repair_dismiss(struct repair *repair);

#define PUBLIC_MODE 0644

struct output_file {
    struct destination destination;
    struct created created;
    struct output output;
    struct repair repair;
    struct sender *sender;    /* for a URL, which has no descriptor */
    struct delivery delivery; /* set once the sender has finished */
    struct spool *spool;      /* for a stream in a live trace; outputs to one stream share it */
    bool is_regular;
    bool is_stream; /* a pipe, a socket or a terminal, whose failure leaves the others running */
    bool keeps_old; /* the file that is there becomes NAME.old */
    bool warned_of_failure;
    bool is_rereading;
    unsigned stops; /* signals to stop, when that began */
    dev_t device;
    uint64_t checked_size; /* its likely final size at the last look at the disks */
};

enum quota {
    QUOTA_LEFT,
    QUOTA_MAX_SIZE,
    QUOTA_RESERVE,
    QUOTA_ERROR
};

/* Starts zeroed. */
struct outputs {
    struct output_file files[MAX_OUTPUTS];
    struct sink sinks[MAX_OUTPUTS + 1]; /* one for each file, and a place for the caller's */
    size_t count;
    uint64_t max_size;    /* of any one timeline, or 0 */
    bool has_ample_space; /* so the quota need not be checked for each event */
    enum quota quota;     /* why the run has had to stop, if it has */
    bool knows_disks;     /* it has looked at them at least once */
    bool waits;           /* for a slow receiver, where a live trace must drop spans instead */
    bool has_deadline;    /* so a reader that has stopped is not waited for */
    bool begun;
};

/* These say why if they fail. */
bool outputs_open(struct outputs *outputs, const struct destination *destinations, size_t count,
                  const struct identity *user);
/* Fails if an output is the file behind `input`. */
bool outputs_spare(const struct outputs *outputs, int input);
/* Spares the formats that read their trace again a copy of it. */
void outputs_offer(struct outputs *outputs, struct rereader again);
bool outputs_begin(struct outputs *outputs, const struct identity *user);
/* If the run never began, leaves earlier files as they were and removes new ones. */
bool outputs_close(struct outputs *outputs);

/* For a negative errno of create_file(). */
void outputs_explain_error(const char *path, int error, const struct identity *user);

void outputs_flush(struct outputs *outputs);
uint64_t outputs_size(const struct outputs *outputs);

/* Says which files were written, and what to do with them. */
void outputs_list(const struct outputs *outputs);
/* Whether that format goes to standard output. */
bool outputs_print(const struct outputs *outputs, const struct format *format);
/* Whether standard error is a terminal that can show a status line, with no output in its way. */
bool outputs_leave_status_line(const struct outputs *outputs);

/* quota.c: when a run must stop writing: at --max-size, near a full disk, or after an error. */
/* Before the run: says so if the disk is already down to its reserve. `size` will be freed. */
bool quota_allows_start(const struct output_file *file, uint64_t size);

/* Whether errors end the run: that of any file does, but a stream's only if no output is left. */
bool outputs_have_failed(const struct outputs *outputs);

/* Stops a pipeline when the outputs must, and sets their `quota` to the cause. */
struct limit quota_limit(struct outputs *outputs);

/* Warns if the run stopped for a limit. */
void quota_explain(const struct outputs *outputs);
