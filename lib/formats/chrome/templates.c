#include "lib/formats/chrome/templates.h"

__attribute__((flatten)) void templates_expand(void *templates, struct output *file,
                                               const char *data, size_t size)
{
    for (const char *end = data + size; data < end;) {
        struct short_event event;

        if (*data) {
            size_t length = strnlen(data, (size_t)(end - data));

            output_write(file, data, length);
            data += length;
            continue;
        }
        memcpy(&event, data, sizeof event);
        data += sizeof event;

        struct span_template *template = (struct span_template *)templates + event.slot;
        if (event.has_template) {
            memcpy(template, data, sizeof *template);
            data += sizeof *template;
        }

        char *to = output_reserve(file, MAX_TEMPLATE_EVENT);
        if (to)
            file->used = (size_t)(put_event(to, template, &event) - file->data);
        output_boundary(file);
    }
}
