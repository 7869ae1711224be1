#pragma once

#include <stdint.h>

/* The least CPU quota of the process's cgroups, in whole cores, or UINT32_MAX. It reads /proc and
 * /sys under `root`, which is "" but in tests. */
uint32_t os_core_quota(const char *root);
