/* The words are those of PostgreSQL's log, so that the two can be searched alike. */
#include "loader/sources/usdt/translate.h"

#include "lib/base/units.h"

#include <stdio.h>

/* After the four numbers of the lock's tag. */
enum {
    FIELD_TAG_TYPE = 4,
    FIELD_MODE
};

static const char *const modes[] = {NULL,
                                    "AccessShareLock",
                                    "RowShareLock",
                                    "RowExclusiveLock",
                                    "ShareUpdateExclusiveLock",
                                    "ShareLock",
                                    "ShareRowExclusiveLock",
                                    "ExclusiveLock",
                                    "AccessExclusiveLock"};

/* By the tag's type, as of version 13. A digit stands for that number of the tag. */
static const char *const objects[] = {
    "relation 2 of database 1",
    "extension of relation 2 of database 1",
    "pg_database.datfrozenxid of database 1",
    "page 3 of relation 2 of database 1",
    "tuple (3,4) of relation 2 of database 1",
    "transaction 1",
    "virtual transaction 1/2",
    "speculative token 2 of transaction 1",
    "object 3 of class 2 of database 1",
    "user lock [1,2,3]",
    "advisory lock [1,2,3,4]",
    "remote transaction 3 of subscription 2 of database 1",
};

void pg_lock_spell(struct probe_value fields[PG_LOCK_FIELDS], char buffer[NAME_MAX_BYTES])
{
    uint64_t type = fields[FIELD_TAG_TYPE].number, mode = fields[FIELD_MODE].number;
    struct string text =
        string_format("%s on ", mode && mode < COUNT_OF(modes) ? modes[mode] : "an unknown lock");

    for (size_t i = 0; i < PG_LOCK_FIELDS; i++)
        fields[0].present &= fields[i].present && fields[i].type == VALUE_INT;
    for (const char *at = type < COUNT_OF(objects) ? objects[type] : "the tag [1,2,3,4]"; *at;
         at++) {
        if (*at >= '1' && *at <= '4')
            string_append(text.text, "%u", (uint32_t)fields[*at - '1'].number);
        else
            string_append(text.text, "%c", *at);
    }
    fields[0].type = VALUE_STRING;
    fields[0].string = text_copy(&buffer, text_of(text.text));
}
