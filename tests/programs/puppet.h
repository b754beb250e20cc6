/*
 * The program that end-to-end tests trace. It performs one act for each line of its input,
 * "ACT [NUMBER] [TEXT]", and answers each, and its own start, with "PID TID RESULT".
 */
#ifndef TESTS_PROGRAMS_PUPPET_H
#define TESTS_PROGRAMS_PUPPET_H

#include <tracebpf.h>

struct act {
    const char *name;
    long (*perform)(long number, char *text);
};

#define ACT(name) \
    static long name(__attribute__((unused)) long number, __attribute__((unused)) char *text)

extern const struct act marker_acts[], task_acts[], hazard_acts[];

/* Answers, then performs acts until "leave" or the end of the input. */
void obey(void);
/* Fires `count` spans named "work", each with a child "step": four markers each. */
void fire_spans(long count);
long now_ns(void);
__attribute__((noreturn)) void give_up(const char *what);

#define require(condition, what) ((condition) ? (void)0 : give_up(what))

#endif
