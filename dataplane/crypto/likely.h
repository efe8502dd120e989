// DPDK's two hints, for the code that does without DPDK. Its header gives way to these.
#pragma once

#ifndef likely
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#endif
