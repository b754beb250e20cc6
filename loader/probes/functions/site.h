/* What it means when a thread reaches one of the instructions that --function probes. */
#ifndef LOADER_PROBES_FUNCTIONS_SITE_H
#define LOADER_PROBES_FUNCTIONS_SITE_H

#include <stdint.h>

/* One instruction can be both an entry and any one of the others. */
enum call_role {
    CALL_ENTER = 1,
    CALL_RETURN = 2,
    CALL_LEAVE = 4,  /* jumps to code that has no probes */
    CALL_SWITCH = 8, /* jumps through a pointer, which leaves if it points outside the function */
    CALL_CARRY = 16, /* jumps to an entry, which therefore is not a new call */
};

#define ALWAYS 16 /* beside x86's condition codes */

/* The values in a site's records. */
enum {
    CALL_CALLER,   /* the return address, if the frame is down */
    CALL_DECIDER,  /* the flags of a conditional jump, or the target of a switch */
    CALL_POSITION, /* of a switch, in the process */
};

struct call_site {
    const char *name, *group; /* last for good; NULL for an exit from a function not asked for */
    uint32_t before, after;   /* how far its function reaches on both sides */
    uint8_t roles;            /* 0 for a USDT probe */
    uint8_t condition;
    char first_byte;
};

#endif
