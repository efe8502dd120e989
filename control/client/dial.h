// Opens the way to the one peer: resolves names, and then binds, connects or listens, through a
// proxy if there is one.
#pragma once

#include "control/client/ask.h"
#include "control/client/names.h"
#include "control/client/remotes.h"
#include "control/core/udp.h"

// What one dial leaves for the next.
struct dial_memory {
    struct remotes remotes;
    struct known_names names; // with preresolve
    struct endpoint local;    // for persist-local-ip
    // The address that last led to the peer, for when its name will not resolve: with persist-tun,
    // the way to the name server may lead through the dead tunnel.
    struct endpoint reached;
    unsigned reached_connection;
    struct asked_login proxy_login;
    struct endpoint proxy_login_for;
};

enum dial_failure {
    DIAL_UNRESOLVED,
    DIAL_UNREACHABLE, // also a proxy's refusal, and the end of its relay
    DIAL_FATAL,       // trying again cannot help
};

// Any of them may free the dial, but for `resolved`. Failures have been logged.
struct dial_ops {
    // `remote` is where our packets will go, or NULL if we wait to be called.
    void (*resolved)(void *arg, const struct endpoint *remote);
    void (*bound)(void *arg, const struct endpoint *remote, const struct endpoint *local); // UDP
    void (*receive)(void *arg, const struct control_datagram *datagram);
    void (*connected)(void *arg, int fd); // the descriptor is the callee's
    void (*accepted)(void *arg, int fd);  // likewise; for each caller that `remote` allows
    // Likewise, for UDP through SOCKS: a local stream that stands for these two addresses.
    void (*relayed)(void *arg, int fd, const struct endpoint *remote, const struct endpoint *local);
    void (*failed)(void *arg, enum dial_failure why);
};

struct dial;

// `config` and `memory` must outlive it.
struct dial *dial_new(struct control *control, const struct config *config,
                      struct dial_memory *memory, const struct dial_ops *ops, void *arg);
void dial_free(struct dial *dial); // closes its sockets; accepts NULL

// Callbacks may come before it returns.
void dial_start(struct dial *dial);

// Whether `remote`, `float` and the transport let a peer call from there.
bool dial_allows(const struct dial *dial, const struct endpoint *from);

// The socket that it asked for, and in a new process, the way to get the same one back.
const struct msg_socket_open *dial_socket(const struct dial *dial);
void dial_resume(struct dial *dial, const struct msg_socket_open *socket);
