#include "lib/formats/html/explanation.h"

#include "lib/formats/common/plain.h"

#include <math.h>

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta name=\"color-scheme\" content=\"light dark\">\n<title>tracebpf "
    "explain</title>\n<style>\n"
    "body { max-width: 1100px; margin: 24px auto; padding: 0 24px; font: 14px/1.45 system-ui, "
    "sans-serif; font-variant-numeric: tabular-nums; overflow-wrap: anywhere; }\n"
    "h1 { font-size: 21px; }\nh2 { margin: 26px 0 8px; font-size: 16px; }\n"
    "table { width: 100%; border-collapse: collapse; }\n"
    "td { padding: 4px 10px; border-top: 1px solid #8884; vertical-align: top; }\n"
    ".time { width: 1%; text-align: right; white-space: nowrap; }\n.bar { width: 20%; }\n"
    ".bar div { height: 12px; margin-top: 4px; border-radius: 3px; background: #6b96ea; }\n"
    ".note { opacity: 0.7; }\n"
    "</style>\n<h1>tracebpf explain</h1>\n";

struct explanation_page {
    struct output *output;
    bool is_in_table;
};

static const char *escape(UNUSED struct text text, UNUSED size_t at, uint32_t character)
{
    return character == '<' ? "&lt;" : character == '&' ? "&amp;" : NULL;
}

static void write_element(struct explanation_page *page, const char *tag, const char *text)
{
    output_printf(page->output, "%s<%s>", page->is_in_table ? "</table>\n" : "", tag);
    plain_text(page->output, "", text_of(text), escape);
    output_printf(page->output, "</%s>\n", tag);
    output_boundary(page->output);
    page->is_in_table = false;
}

static void write_heading(void *page, const char *text)
{
    write_element(page, "h2", text);
}

static void write_sentence(void *page, const char *text)
{
    write_element(page, "p", text);
}

static void write_row(void *context, const struct explained_row *row)
{
    struct explanation_page *page = context;
    struct output *output = page->output;

    output_string(output, page->is_in_table ? "<tr>" : "<table>\n<tr>");
    if (row->is_step)
        output_printf(output, "<td class=\"time\">%s", row->start.text);
    output_printf(
        output,
        "<td class=\"time\"><b>%s</b><td class=\"bar\"><div style=\"width: %.0f%%\"></div>"
        "<td style=\"padding-left: %upx\">",
        row->time.text, 100 * fmax(0, fmin(row->share, 1)), 10 + 18 * row->depth);
    plain_text(output, "", text_of(row->place.text), escape);
    plain_text(output, row->is_note ? "<td class=\"note\">" : "<td>", text_of(row->state.text),
               escape);
    output_string(output, "\n");
    page->is_in_table = true;
}

void explanation_write_page(struct output *output, const struct findings *findings)
{
    struct explanation_page page = {.output = output};

    output_string(output, head);
    explanation_tell(findings,
                     &(struct explanation_writer){write_heading, write_sentence, write_row, &page});
    output_string(output, page.is_in_table ? "</table>\n</html>\n" : "</html>\n");
}
