/* What the page of one trace and each side of a comparison have in common. */
#include "lib/formats/html/page.h"

void page_on_event(void *state, const struct event *event)
{
    paths_on_event(state, event);
    origin_add_event(&((struct page *)state)->origin, event);
}

void page_on_measure(void *state, const struct span *span, bool counts)
{
    paths_on_measure(state, span, counts);
    if (counts)
        origin_add_span(&((struct page *)state)->origin, span);
}

void page_release(void *state)
{
    paths_release(state);
    origin_free(&((struct page *)state)->origin);
}

void page_summary(struct page *page, const struct report *report, const struct page_extras *extras)
{
    struct output *output = page->paths.writer.output;

    page_string(output, "{\"title\":", origin_title(&page->origin).text);
    page_string(output, ",\"date\":", origin_date(&page->origin, report).text);
    page_statistics(output, report, extras);
    page_frames(output, &page->paths);
}
