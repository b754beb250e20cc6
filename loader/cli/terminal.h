/*
 * The terminal on standard output, as a full screen. It is put back as it was on every way out:
 * terminal_close(), a suspend, or a fatal signal. Messages are held meanwhile, and printed then.
 */
#pragma once

#include "lib/base/text.h"

/* Above the values of bytes. */
enum key {
    KEY_UP = 256,
    KEY_DOWN,
    KEY_RIGHT,
    KEY_LEFT,
    KEY_PAGE_UP,
    KEY_PAGE_DOWN,
    KEY_OTHER,
};

/* Whether there is one. If so, takes the keyboard away from any command launched after this. */
bool terminal_claim(void);

/* Call it after forking, and after signals_catch(). */
void terminal_open(void);
void terminal_close(void);

/* Call it often. Acts on a suspend, and returns whether the screen must be drawn afresh. */
bool terminal_poll(void);

/* Returns the next key, or 0. */
int terminal_key(void);

/* The last message held, or an empty string. */
struct string terminal_message(void);

/* Returns how many lines fit, which is 0 while we are in the background. */
size_t terminal_begin_frame(void);
/* Lines count from 0, and must be free of controls. The rest of the frame is cleared. */
void terminal_line(size_t number, const char *line, bool is_inverse);
void terminal_end_frame(void);
