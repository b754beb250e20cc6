/* The system calls in which a thread may block. */
#pragma once

#include "bpf/sched_record.h"

#include <stdbool.h>

/* NULL for any other. */
const char *system_call_name(int number);
enum call_kind system_call_kind(int number);
/* Whether it waits for nothing but time. */
bool system_call_sleeps(const struct system_call *call);
