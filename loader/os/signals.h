/* Signals to the tracer. The handlers only take note; the main loop acts. */
#pragma once

#include <stdbool.h>

/* With `for_command`, also catches SIGUSR1 and SIGUSR2, to forward to a launched command. */
void signals_catch(bool for_command);

/* Before signals_catch(): SIGUSR1 then asks for a flight recorder's dump, and is not forwarded. */
void signals_want_trigger(void);
/* Whether such a SIGUSR1 has arrived since the last call. */
bool signals_take_trigger(void);

/* Whether SIGINT, SIGTERM, SIGHUP or SIGQUIT has ever arrived. */
bool signals_stop_wanted(void);
unsigned signals_stop_count(void);

/* Returns a signal that has arrived since it was last taken, or 0. */
int signals_take(void);

/* For teardown: stops the timer that interrupts blocked writes, and acts as a stop signal. */
void signals_end_interrupts(void);
