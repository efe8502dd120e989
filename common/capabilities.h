// The calling thread's capabilities, as sets of 1 << CAP_NAME.
#pragma once

#include <linux/capability.h>
#include <stdint.h>

struct capabilities {
    uint64_t effective, permitted, inheritable;
};

// Each returns 0 or a negative errno, and is safe in a signal handler.
int capabilities_get(struct capabilities *held);
int capabilities_set(const struct capabilities *wanted);
