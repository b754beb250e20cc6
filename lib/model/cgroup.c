#include "lib/model/cgroup.h"

#include <fnmatch.h>

#define LEAST_ID_DIGITS 32
#define SHOWN_ID_DIGITS 12

struct string cgroup_title(struct text path)
{
    struct string whole = string_format("%.*s", (int)path.size, path.size ? path.data : "");
    struct string title = {""};
    const char *from = strcmp(whole.text, "/") == 0 ? "" : whole.text;

    for (const char *slash = whole.text; (slash = strchr(slash, '/')); slash++) {
        if (fnmatch("*.service", slash + 1, FNM_PATHNAME | FNM_LEADING_DIR) == 0 ||
            fnmatch("*.scope", slash + 1, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
            from = slash + 1;
    }
    for (char *to = title.text; *from;) {
        size_t digits = strspn(from, "0123456789abcdef");

        to = mempcpy(to, from, digits >= LEAST_ID_DIGITS ? SHOWN_ID_DIGITS : digits ?: 1);
        from += digits ?: 1;
    }
    return title;
}

struct string process_title(struct text name, struct text cgroup)
{
    struct string title = cgroup_title(cgroup);

    return string_format("%.*s%s%.*s%s", (int)name.size, name.size ? name.data : "",
                         *title.text ? " [" : "", NAME_MAX_BYTES, title.text,
                         *title.text ? "]" : "");
}
