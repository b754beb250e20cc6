/* Signals to the tracer. The handlers only take note; the main loop acts. */
#pragma once

#include <stdbool.h>

/* With `for_command`, also catches those that are only passed on. */
void signals_catch(bool for_command);

/* Before signals_catch(): makes SIGUSR1 a trigger, which is not passed on. */
void signals_want_trigger(void);
/* Whether one has arrived since the last call. */
bool signals_take_trigger(void);

/* Whether SIGINT, SIGTERM, SIGHUP or SIGQUIT has ever arrived. */
bool signals_stop_wanted(void);
unsigned signals_stop_count(void);

/* Returns a signal that has arrived since it was last taken, or 0. */
int signals_take(void);

/* A stop signal starts a timer that interrupts blocked writes; this ends it. */
void signals_calm(void);
