/* A sheet as lines of text, which hold nothing that a terminal would act on. */
#ifndef LIB_FORMATS_TEXT_TOP_H
#define LIB_FORMATS_TEXT_TOP_H

#include "lib/stats/board.h"

struct view {
    enum column sort;
    bool by_process, reversed;
    size_t first;  /* the first row to show; drawing keeps it in range */
    size_t height; /* in lines; 0 for no limit */
};

/* As --sort takes them. */
extern const char *const column_names[COLUMN_COUNT];

/* Sorts the sheet, and passes each line on, without a newline. */
void view_draw(struct view *view, struct sheet *sheet,
               void (*show)(void *context, const char *line, bool is_heading), void *context);

#endif
