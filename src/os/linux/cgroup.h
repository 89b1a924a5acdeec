/* cgroup.h: the limits of this process's control group, in either version, or UINT64_MAX for none.
 * libuv 1.44 knows neither version 2 nor processor quotas. */
#pragma once

#include <stdint.h>

struct os;

uint64_t cgroup_memory_bytes(struct os *os);
uint64_t cgroup_millicores(struct os *os);
