// The UDP sockets for control packets: one for each of a server's listeners, or else at most one.
#pragma once

#include "control/core/control.h"

struct control_datagram {
    const uint8_t *data;
    size_t size; // at least 1
    struct endpoint from;
    struct endpoint to; // our address that it was sent to
    bool follows;       // it came merged behind another, so the firewall has not counted it
};

struct udp_ops {
    // `error` is 0, or a negative errno that has been logged. `local` is as bound.
    void (*opened)(void *arg, int error, const struct endpoint *local);
    void (*receive)(void *arg, const struct control_datagram *datagram); // never in static-key mode
};

extern const struct ipc_route udp_routes[]; // their context is the struct control

// Replaces any earlier socket of `open->listener`, the dataplane's too. `open->kind` is filled in
// here. All share the latest `ops` and `arg`.
void udp_open(struct control *control, const struct msg_socket_open *open,
              const struct udp_ops *ops, void *arg);
// For a daemon with one socket. May be called from either callback, or with none open.
void udp_close(struct control *control);
bool udp_is_open(const struct control *control); // all that were asked for
void udp_free(struct control *control);          // when the process ends

// Sends from the address and port `from`, or with NULL from the one that the kernel picks. Returns
// 0 or a negative errno; a packet that the socket has no room for is lost.
int udp_send(struct control *control, const void *data, size_t size, const struct endpoint *to,
             const struct endpoint *from);
