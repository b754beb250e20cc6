/* How outputs name a process's cgroup. */
#pragma once

#include "lib/base/text.h"

/*
 * The path from its innermost systemd unit on, with a container's id cut as Docker shows it, such
 * as "shop.service" or "docker-3f2a1b9c0d12.scope". Empty for the root.
 */
struct string cgroup_title(struct text path);

/* "shop [shop.service]", or only the name if the cgroup is absent or the root. */
struct string process_title(struct text name, struct text cgroup);
