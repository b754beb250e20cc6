#include "lib/formats/common/plain.h"
#include "lib/formats/html/page.h"

#include <inttypes.h>
#include <stdlib.h>

#define TITLE_MARK "@TITLE@"

extern const unsigned char html_page[];

static const char *escape(UNUSED struct text text, UNUSED size_t at, uint32_t character)
{
    return character == '<' ? "&lt;" : character == '&' ? "&amp;" : NULL;
}

void page_begin(struct output *output, const char *title)
{
    const char *page = (const char *)html_page, *mark = strstr(page, TITLE_MARK);

    output_write(output, page, (size_t)(mark - page));
    plain_text(output, "", text_of(title), escape);
    output_string(output, mark + strlen(TITLE_MARK));
    output_string(output, "<script type=\"application/json\" id=\"data\">\n");
}

void page_end(struct output *output)
{
    output_string(output, "\n</script>\n</body>\n</html>\n");
}

/* With no '<', nothing can end the element that holds the JSON. */
static void write_quoted(struct output *output, const char *before, struct text text)
{
    output_printf(output, "%s\"", before);
    for (size_t i = 0; i < text.size; i++) {
        if (strchr("<\"\\\n", text.data[i]))
            output_printf(output, "\\u%04x", text.data[i]);
        else
            output_write(output, text.data + i, 1);
    }
    output_string(output, "\"");
}

void page_string(struct output *output, const char *before, const char *string)
{
    write_quoted(output, before, text_of(string));
}

void page_text(struct output *output, const char *before, struct text text)
{
    page_string(output, before, printable(text).text);
}

void page_number(struct output *output, const char *key, uint64_t number)
{
    output_printf(output, ",\"%s\":%" PRIu64, key, number);
}

void page_prose(struct output *output, const char *key, const struct report *report,
                void (*compose)(struct output *, const struct report *))
{
    struct output prose = {.fd = -1};

    compose(&prose, report);
    output->error = output->error ?: prose.error;
    write_quoted(output, string_format(",\n\"%s\":", key).text,
                 (struct text){prose.data, prose.used});
    free(prose.data);
}

void page_name(struct output *output, const char *before, struct text name, struct text group,
               bool is_async)
{
    output_string(output, before);
    page_text(output, "\"name\":", plain_name(name));
    page_text(output, ",\"group\":", group);
    output_string(output, is_async ? ",\"isAsync\":true" : "");
}
