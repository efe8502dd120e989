// The UDP sockets that share one address and port, as a reuseport group.
#pragma once

#include "common/messages/counters.h"

// The descriptors belong to struct sockets. While there are none, `data_count` is 0.
struct udp_group {
    int control_fd;
    int probe_fd; // nothing is steered to it
    int family;
    struct endpoint local; // as bound
    unsigned data_count;
    int data_fds[MAX_WORKERS]; // on a server, a peer's packets come to number peer-id % data_count
};
