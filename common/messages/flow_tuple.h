// What names one direction of a TCP or UDP connection. The BPF programs use it too.
#pragma once

#include <stdint.h>

#define FLOWS_MAX (1U << 20)

// Addresses and ports are in network order, and IPv4 is in its mapped form.
struct flow_tuple {
    uint32_t source[4], destination[4];
    uint16_t source_port, destination_port;
    uint8_t protocol;
    uint8_t entrance; // 0 for the tunnel, or else a port's number plus one
    uint16_t vlan;
};

// The same connection's other direction, where it has no translation, and with no entrance.
static inline struct flow_tuple flow_reverse(const struct flow_tuple *tuple)
{
    struct flow_tuple reverse = {.source_port = tuple->destination_port,
                                 .destination_port = tuple->source_port,
                                 .protocol = tuple->protocol};

    __builtin_memcpy(reverse.source, tuple->destination, sizeof(reverse.source));
    __builtin_memcpy(reverse.destination, tuple->source, sizeof(reverse.source));
    return reverse;
}
