#include "loader/output/outputs.h"

#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int open_file(void *context)
{
    struct output_file *file = context;

    if (!destination_is_stdout(&file->destination))
        return create_file(&file->created, file->destination.path);
    file->created.fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return file->created.fd < 0 ? -errno : 0;
}

void outputs_explain_error(const char *path, int error, const struct identity *user)
{
    if (error == -ELOOP)
        log_error("cannot write %s: it leads through another user's symbolic link, or a loop; "
                  "give the real path with -o",
                  path);
    else if (error == -EEXIST)
        log_error("cannot write %s: another user made it, in a shared folder; remove it, or choose "
                  "another file with -o",
                  path);
    else if (error == -ETXTBSY)
        log_error("cannot write %s: it is an executable or a library; -o takes the name of the "
                  "output, so choose another, such as trace.json",
                  path);
    else if (error == -EACCES && user->is_other)
        log_error("cannot write %s: %s; under sudo, outputs are opened as you, so choose a place "
                  "that you can write with -o",
                  path, strerror(-error));
    else
        log_error("cannot write %s: %s; choose another file with -o", path, strerror(-error));
}

static bool is_same_file(int fd, int other_fd)
{
    struct stat status, other;

    return fstat(fd, &status) == 0 && fstat(other_fd, &other) == 0 &&
           is_same_inode(&other, &status);
}

static bool claim_file(struct output_file *file, uint64_t size)
{
    struct created *created = &file->created;

    if (!create_lock(created))
        return log_failure(
            "cannot write %s: another tracebpf is writing it; choose another file with -o",
            file->destination.path);
    file->keeps_old = size && (created->holds_capture || file->destination.is_default ||
                               strcmp(created->name, DEFAULT_OUTPUT) == 0);
    return true;
}

static bool check_file(struct outputs *outputs, struct output_file *file)
{
    struct stat status = {0};

    if ((file->destination.format->is_binary || path_is_gzip(file->destination.path)) &&
        isatty(file->created.fd))
        return log_failure(
            "the %s output is binary, and would garble the terminal; redirect it, or name a "
            "file with -o",
            file->destination.format->name);
    fstat(file->created.fd, &status);
    file->is_regular = S_ISREG(status.st_mode);
    file->is_stream =
        S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || isatty(file->created.fd);
    file->device = status.st_dev;
    for (struct output_file *before = outputs->files; before < file; before++) {
        if (file->is_regular && is_same_file(file->created.fd, before->created.fd))
            return log_failure("%s and %s are the same file; give each output its own",
                               before->destination.path, file->destination.path);
    }
    if (file->is_regular && !destination_is_stdout(&file->destination) &&
        !claim_file(file, (uint64_t)status.st_size))
        return false;
    if (!quota_allows_start(file, file->keeps_old ? 0 : (uint64_t)status.st_size))
        outputs->quota = QUOTA_RESERVE;
    return outputs->quota == QUOTA_LEFT;
}

static void add_to_spool(void *recipient, const char *data, size_t size)
{
    struct output_file *file = recipient;

    file->output.error = spool_add(file->spool, (struct text){data, size});
}

static bool open_spool(struct outputs *outputs, struct output_file *file)
{
    for (const struct output_file *before = outputs->files; before < file; before++) {
        if (is_same_file(file->created.fd, before->created.fd))
            file->spool = before->spool;
    }
    file->spool = file->spool ? file->spool : spool_new(file->created.fd);
    file->output.deliver = add_to_spool;
    file->output.recipient = file;
    return file->spool ||
           log_failure("cannot write %s: %s", file->destination.path, strerror(errno));
}

static bool open_url(struct output_file *file, enum pace pace)
{
    file->sender = sender_new(file->destination.path, pace);
    output_init(&file->output, -1, false);
    file->output.deliver = sender_take;
    file->output.recipient = file->sender;
    return file->sender != NULL;
}

static bool open_path(struct outputs *outputs, struct output_file *file,
                      const struct identity *user)
{
    const struct destination *destination = &file->destination;
    int error = identity_act(user, open_file, file);

    if (error) {
        outputs_explain_error(destination->path, error, user);
        return false;
    }
    if (!check_file(outputs, file))
        return false;
    output_init(&file->output, file->created.fd, path_is_gzip(destination->path));
    file->output.rewritable = file->is_regular && !destination_is_stdout(destination);
    file->output.may_write_behind = file->is_regular && outputs->waits && !outputs->max_size;
    return !file->is_stream || outputs->waits || open_spool(outputs, file);
}

/* The signal that ends a recording must not also cancel its explanation, but a further one may. */
static bool on_rereading(void *context, UNUSED double share)
{
    struct output_file *file = context;

    file->stops = file->is_rereading ? file->stops : signals_stop_count();
    file->is_rereading = true;
    return signals_stop_count() == file->stops;
}

static bool add_file(struct outputs *outputs, const struct destination *destination,
                     const struct identity *user, enum pace pace)
{
    struct sink *sink = &outputs->sinks[outputs->count];
    struct output_file *file = &outputs->files[outputs->count++];

    *file = (struct output_file){.destination = *destination, .created = {.fd = -1, .folder = -1}};
    if (!(destination_is_url(destination) ? open_url(file, pace) : open_path(outputs, file, user)))
        return false;
    *sink = writer_new(destination->format, &file->output);
    if (!sink->state)
        return log_failure("out of memory");
    ((struct writer *)sink->state)->observer =
        (struct observer){.progress = on_rereading, .context = file};
    return true;
}

bool outputs_open(struct outputs *outputs, const struct destination *destinations, size_t count,
                  const struct identity *user)
{
    enum pace pace = !outputs->waits ? PACE_DROPS : count > 1 ? PACE_SPILLS : PACE_WAITS;

    for (size_t i = 0; i < count; i++) {
        if (!add_file(outputs, &destinations[i], user, pace))
            return false;
    }
    return true;
}

bool outputs_spare(const struct outputs *outputs, int input)
{
    for (size_t i = 0; i < outputs->count; i++) {
        const struct output_file *file = &outputs->files[i];

        if (file->is_regular && is_same_file(file->created.fd, input))
            return log_failure("the output %s is the trace being read; choose another file with -o",
                               file->destination.path);
        if (file->keeps_old && create_old_is(&file->created, input))
            return log_failure(
                "the earlier %s would be kept in place of the trace being read; choose "
                "another file with -o",
                file->destination.path);
    }
    return true;
}

void outputs_offer(struct outputs *outputs, struct rereader again)
{
    for (size_t i = 0; i < outputs->count; i++)
        ((struct writer *)outputs->sinks[i].state)->again = again;
}

static int keep_old(void *created)
{
    return create_keep_old(created);
}

static bool begin_file(struct output_file *file, const struct identity *user)
{
    const char *path = file->destination.path;
    int error = file->keeps_old ? identity_act(user, keep_old, &file->created) : 0;

    if (error)
        return log_failure("cannot keep the earlier %s as %s" OLD_SUFFIX
                           ": %s; move it away, or choose "
                           "another file with -o",
                           path, file->created.name, strerror(-error));
    /* Some file systems have no modes. */
    fchmod(file->created.fd, file->destination.format->is_public ? PUBLIC_MODE : 0600);
    /* Truncating even an empty file makes ext4 write all of it out on close. */
    if (!file->created.is_new && ftruncate(file->created.fd, 0))
        return log_failure("cannot empty %s: %s; choose another file with -o", path,
                           strerror(errno));
    repair_start(&file->repair, &file->output);
    return true;
}

bool outputs_begin(struct outputs *outputs, const struct identity *user)
{
    for (size_t i = 0; i < outputs->count; i++) {
        if (outputs->files[i].output.rewritable && !begin_file(&outputs->files[i], user))
            return false;
    }
    outputs->begun = true;
    return true;
}

static struct string title_of(const struct output_file *file)
{
    return url_shown(destination_is_stdout(&file->destination) ? "standard output"
                                                               : file->destination.path);
}

static const char *cause_of(int error)
{
    return error == EINTR     ? "its reader has stopped reading"
           : error == ENOBUFS ? "its reader is too far behind"
                              : strerror(error);
}

void outputs_flush(struct outputs *outputs)
{
    for (size_t i = 0; i < outputs->count; i++) {
        struct output_file *file = &outputs->files[i];

        output_flush(&file->output);
        if (!file->spool || !file->output.error || file->warned_of_failure ||
            outputs_have_failed(outputs))
            continue;
        log_warn("cannot write %s: %s; going on with the other outputs", title_of(file).text,
                 cause_of(file->output.error));
        file->warned_of_failure = true;
    }
}

uint64_t outputs_size(const struct outputs *outputs)
{
    uint64_t size = 0;

    for (size_t i = 0; i < outputs->count; i++)
        size += outputs->files[i].output.written;
    return size;
}

/* Returns whether the file is whole, and says why if it is not. */
static bool check_written(const struct output_file *file, bool begun)
{
    const char *remedy = "write elsewhere";
    int error = file->output.error;

    if (error == EPIPE || error == EINTR || error == ENOBUFS)
        remedy = "keep its reader running, or write to a file";
    else if (error == ENOSPC || error == EDQUOT || error == EFBIG)
        remedy = "free some space, or use --max-size or a .tbpf or .json.gz file";
    if (error && begun)
        log_error("cannot write %s: %s. The first %s were kept; %s", title_of(file).text,
                  cause_of(error), format_size(file->output.written).text, remedy);
    return !error;
}

static void close_file(struct output_file *file, struct writer *writer, bool begun)
{
    if (!begun)
        file->output.error = ECANCELED;
    int error = output_finish(&file->output);

    repair_dismiss(&file->repair);
    int close_error = create_close(&file->created, !begun);
    if (writer && writer->warning[0])
        log_warn("%s: %s", url_shown(file->destination.path).text, writer->warning);
    writer_free(writer);
    file->output.error = -(error ? error : close_error);
    if (file->sender)
        sender_close(file->sender);
}

static void await_spool(struct outputs *outputs, struct spool *spool)
{
    struct spooled result = spool_finish(spool, outputs->has_deadline);

    for (struct output_file *file = outputs->files; file < outputs->files + outputs->count;
         file++) {
        if (file->spool != spool)
            continue;
        file->spool = NULL;
        if (result.error) {
            file->output.error = result.error;
            file->output.written = result.written;
        }
    }
}

/* A receiver fails a live trace only if nothing at all is left of that trace. */
static bool await_sender(const struct outputs *outputs, struct output_file *file)
{
    file->delivery = sender_finish(file->sender);
    file->sender = NULL;
    return !file->delivery.unsent ||
           (!outputs->waits && (outputs->count > 1 || file->delivery.accepted));
}

/* Every file is safe before any reader or receiver is waited for. */
bool outputs_close(struct outputs *outputs)
{
    bool all_written = true;

    for (size_t i = 0; i < outputs->count; i++) {
        if (!outputs->files[i].sender)
            close_file(&outputs->files[i], outputs->sinks[i].state, outputs->begun);
    }
    for (size_t i = 0; i < outputs->count; i++) {
        if (outputs->files[i].sender)
            close_file(&outputs->files[i], outputs->sinks[i].state, outputs->begun);
    }
    for (size_t i = 0; i < outputs->count; i++) {
        struct output_file *file = &outputs->files[i];

        if (file->spool)
            await_spool(outputs, file->spool);
        all_written &= check_written(file, outputs->begun);
        if (file->sender)
            all_written &= await_sender(outputs, file);
    }
    return all_written;
}

void outputs_list(const struct outputs *outputs)
{
    for (size_t i = 0; i < outputs->count; i++) {
        const struct output_file *file = &outputs->files[i];
        const struct destination *destination = &file->destination;
        const char *advice = destination->format->advice;
        uint64_t sent = file->delivery.accepted;

        if (destination_is_url(destination) && (sent || !file->delivery.unsent))
            log_info("Sent %s span%s to %s.", format_count(sent).text, plural(sent),
                     url_shown(destination->path).text);
        if (file->keeps_old && file->created.is_new)
            log_info("Kept the earlier %s as %s" OLD_SUFFIX ".", destination->path,
                     file->created.name);
        if (!file->output.error && !destination_is_stdout(destination) &&
            !destination_is_url(destination))
            log_info("Wrote %s (%s)%s%s", destination->path, format_size(file->output.written).text,
                     advice ? "; " : ".", advice ? advice : "");
    }
}

bool outputs_print(const struct outputs *outputs, const struct format *format)
{
    for (size_t i = 0; i < outputs->count; i++) {
        const struct destination *destination = &outputs->files[i].destination;
        if (destination->format == format && destination_is_stdout(destination))
            return true;
    }
    return false;
}

bool outputs_leave_status_line(const struct outputs *outputs)
{
    const char *terminal = getenv("TERM");

    for (size_t i = 0; i < outputs->count; i++) {
        const struct output_file *file = &outputs->files[i];
        if (file->destination.format->is_timeline && isatty(file->created.fd))
            return false;
    }
    return log_enabled(LEVEL_INFO) && isatty(STDERR_FILENO) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}
