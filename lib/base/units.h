/* Times, sizes, counts and other values, as people write and read them. */
#pragma once

#include "lib/base/text.h"

#include <sys/wait.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* "500ms", "1.5h". The unit is required. */
bool parse_time(const char *string, uint64_t *ns);
/* "4096", "64K", "1.5G", in powers of 1024. */
bool parse_size(const char *string, uint64_t *bytes);
/* "10%", "2.5%". The sign is required, since 0.1 could mean either. */
bool parse_percent(const char *string, double *percent);
/* "99.9", "p99.9" or "99.9%", in millionths. Gives 0 for anything else. */
uint32_t parse_percentile(struct text item);
/* Decimal digits only. */
bool parse_count(const char *string, uint64_t max, uint64_t *count);

/* Returned by value, so that `.text` can be passed straight to printf. */
struct figure {
    char text[32];
};

struct figure format_time(uint64_t ns);
/* "?" for UINT64_MAX. */
struct figure format_known_time(uint64_t ns);
struct figure format_size(uint64_t bytes);
struct figure format_count(uint64_t count);
/* Such as "p99.9". */
struct figure format_percentile(uint32_t millionths);

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* The levels of TRACEBPF_LOG_LEVEL, which both the tracer and the library honour. */
#define LOG_LEVEL_VARIABLE "TRACEBPF_LOG_LEVEL"
#define LOG_LEVEL_UNKNOWN LOG_LEVEL_VARIABLE " is '%s'; use error, warn, info or debug"

/* In the order of the bits of enum tracebpf_message_kind. */
enum log_level {
    LEVEL_ERROR,
    LEVEL_WARN,
    LEVEL_INFO,
    LEVEL_DEBUG
};

/* Takes a name in any case. Leaves `level` alone if it fails. */
bool log_level_parse(const char *name, enum log_level *level);

/* How a process ended, in words. */
/* "was killed by SIGSEGV (core dumped)", or "exited with status 3". */
struct string wait_status_describe(int status);
